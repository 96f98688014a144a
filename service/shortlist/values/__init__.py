"""Plain values that every layer shares. This package imports no other part of Shortlist."""
