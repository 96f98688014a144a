"""Vectors are float32 and compared by cosine."""

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float32]
Matrix = NDArray[np.float32]


def has_direction(vector: Vector) -> bool:
    return bool(np.isfinite(vector).all() and vector.any())


def unit_length(vectors: Matrix) -> Matrix:
    """Scales a vector, or each row of a matrix, to length 1."""
    # In float64, where the square of no float32 overflows or vanishes.
    wide = vectors.astype(np.float64)
    lengths = np.sqrt((wide * wide).sum(axis=-1, keepdims=True))
    # One that has unit length already is left alone, so that a restored export is the same to the last bit.
    unit: Matrix = (wide / np.where(abs(lengths - 1) < 1e-6, 1, lengths)).astype(np.float32)
    return unit
