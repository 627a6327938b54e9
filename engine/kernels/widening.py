"""Narrow floats and booleans in types that NumPy computes with quickly."""

import numpy as np

from tensorloupe.engine.core.dtypes import DTYPES, item_size
from tensorloupe.engine.kernels import numbers
from tensorloupe.engine.kernels.numbers import Array as Array


def computable(array: Array) -> Array:
    """Return an array with narrow floats as float32, and booleans as 0 and 1."""
    flat = np.ascontiguousarray(array).reshape(-1)
    return widened(flat, array.dtype.name).reshape(array.shape)


def widened(stored: Array, dtype: str, wide: Array | None = None) -> Array:
    """Return the values whose bytes are in a flat array, as `computable` does. Narrow floats go to `wide`, if given."""
    raw = stored.view(np.uint8)
    if DTYPES[dtype].kind == "float" and item_size(dtype) < 4:
        return numbers.decoded(raw, dtype, wide)
    return np.minimum(raw, 1) if dtype == "bool" else raw.view(dtype)
