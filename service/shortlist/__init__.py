"""Shortlist turns a question into the few passages an LLM should read."""
