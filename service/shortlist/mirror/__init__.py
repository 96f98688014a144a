"""`shortlist ingest`: walk a drive, plan the difference from the server's records, and apply that."""
