"""Writes, listings and reindexing."""
