"""Narrow floats and booleans in types that NumPy computes with quickly."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorloupe.engine.core.dtypes import DTYPES, item_size, numpy_dtype

Array = NDArray[Any]


def computable(array: Array) -> Array:
    """Narrow floats as float32; booleans as 0 and 1."""
    flat = np.ascontiguousarray(array).reshape(-1)
    return widened(flat, array.dtype.name).reshape(array.shape)


def widened(bits: Array, dtype: str, wide: Array | None = None) -> Array:
    raw, wide = bits.view(np.uint8), np.empty(len(bits), np.uint32) if wide is None else wide
    if dtype == "bfloat16":
        wide[:] = raw.view(np.uint16)
        wide <<= 16
        return wide.view(np.float32)
    if DTYPES[dtype].kind == "float" and (item := item_size(dtype)) < 4:
        # A table of every bit pattern is several times faster than NumPy's own conversion.
        return np.take(_table(dtype), raw.view(f"u{item}"), out=wide.view(np.float32), mode="wrap")
    return np.minimum(raw, 1) if dtype == "bool" else raw.view(dtype)


@cache
def _table(dtype: str) -> Array:
    patterns = np.arange(1 << DTYPES[dtype].bits).astype(f"u{item_size(dtype)}")
    with np.errstate(invalid="ignore"):
        return patterns.view(numpy_dtype(dtype)).astype(np.float32)
