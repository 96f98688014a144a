"""The `shortlist` command, a gRPC client of the service."""
