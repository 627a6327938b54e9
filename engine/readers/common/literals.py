"""A graph's literals: the small constants that are settings, such as an axis or an epsilon, and not weights."""

import struct
from typing import Any

from tensorloupe.engine.core.sources.base import Memory
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.tensor import Tensor

LONGEST = 16
_CODES = {"int64": "q", "int32": "i", "bool": "?", "float32": "f", "float64": "d", "float16": "e"}


def may_be_one(tensor: Tensor) -> bool:
    """Return whether a constant is a few plain numbers that are at hand."""
    is_small = tensor.dtype in _CODES and tensor.count <= LONGEST
    return is_small and isinstance(tensor.source, Blob | Memory) and not tensor.decoded


def is_integers(tensor: Tensor) -> bool:
    """Return whether a constant is a few plain integers, such as a shape, which are never learnt."""
    return may_be_one(tensor) and not tensor.dtype.startswith("float")


def value_of(tensor: Tensor) -> Any:
    """Read a constant for which `may_be_one` holds, as a number or a list."""
    data = tensor.source.read(tensor.offset, tensor.nbytes)
    values = struct.unpack(f"<{tensor.count}{_CODES[tensor.dtype]}", data)
    return list(values) if tensor.shape else values[0]
