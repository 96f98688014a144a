"""Bytes to passages. It knows nothing of stores."""
