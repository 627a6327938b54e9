"""NumPy's type strings, such as `<f4`, and arrays in NumPy's memory layouts."""

import math

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.dtypes import DTYPES, byte_count
from tensorloupe.engine.core.sources.base import Memory, Source
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import decoding, limits

_NUMBER_KINDS = {"f": "float", "i": "int", "u": "uint", "c": "complex"}
_OTHER_KINDS = {"S": "string", "a": "string", "U": "string", "T": "string", "O": "object", "V": "structured"}


def dtype_name(code: str) -> str:
    """Return the dtype that a NumPy type string stands for, or `unknown`."""
    code = code.lstrip("<>|=")
    kind, size = code[:1], code[1:]
    if kind == "b":
        return "bool"
    if kind in ("M", "m") and size.startswith("8"):  # Dates and durations are stored as counts.
        return "int64"
    if kind in _NUMBER_KINDS and size.isdecimal() and (name := f"{_NUMBER_KINDS[kind]}{int(size) * 8}") in DTYPES:
        return name
    if kind == "V" and size in ("1", "2"):  # MLX and JAX save bfloat16, and the 8-bit floats, as raw bytes.
        return "bfloat16" if size == "2" else "bits8"
    return _OTHER_KINDS.get(kind, "unknown")


def array(
    dtype: str, big_endian: bool, fortran_order: bool, shape: tuple[int, ...], source: Source, start: int
) -> Tensor:
    """Return a nameless tensor for the NumPy array whose bytes are at `start` in `source`."""
    if not DTYPES[dtype].bits:
        return Tensor("", dtype, shape, Memory(b""))
    tensor = Tensor("", dtype, shape, source, start)
    if big_endian:
        tensor = decoding.from_big_endian(tensor)
    if fortran_order and DTYPES[dtype].bits >= 8:
        column_major_strides = ops.row_major(shape[::-1])[::-1]
        tensor = ops.view(tensor, 0, shape, column_major_strides)
    return tensor


def array_bytes(dtype: str, shape: tuple[int, ...]) -> int:
    """Return the size of an array in bytes. Raises `ValueError` if the shape is past the limit."""
    limits.check_elements(shape)
    return byte_count(dtype, math.prod(shape))
