"""Protobuf to values and back, for fronts and clients alike."""
