"""Vectors for tests."""

import numpy as np


def unit_rows(vectors):
    """Scales a vector, or each row of a matrix, to length 1."""
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)
