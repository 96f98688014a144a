"""Search engines and databases outside this process, as stores of our own or as indexes that others fill."""
