"""Read-only collections over indexes that something else fills."""
