"""Qdrant 1.18 or later."""
