"""Measures retrieval quality through the service, as a client of it."""
