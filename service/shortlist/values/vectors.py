"""Vectors are float32 and compared by cosine."""

import math

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float32]
Matrix = NDArray[np.float32]


def unit_length(vector: Vector) -> Vector | None:
    """None when it is zero or not finite, and so has no direction."""
    # In float64, where the square of no float32 overflows or vanishes.
    wide = vector.astype(np.float64)
    length = math.sqrt(wide.dot(wide))
    if not 0 < length < math.inf:
        return None
    # One that has unit length already is left alone, so that a restored export is the same to the last bit.
    return vector if abs(length - 1) < 1e-6 else (wide / length).astype(np.float32)
