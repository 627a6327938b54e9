"""NumPy's type strings (`<f4`), and an array laid out by one."""

import math

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.dtypes import DTYPES, byte_count
from tensorloupe.engine.core.sources.base import Memory, Source
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import decoding, limits

_NUMBERS = {"f": "float", "i": "int", "u": "uint", "c": "complex"}
_OTHERS = {"S": "string", "a": "string", "U": "string", "T": "string", "O": "object", "V": "structured"}


def dtype_name(code: str) -> str:
    kind, size = code.lstrip("<>|=")[:1], code.lstrip("<>|=")[1:]
    if kind == "b":
        return "bool"
    if kind in ("M", "m") and size.startswith("8"):  # dates and durations are counts
        return "int64"
    if kind in _NUMBERS and size.isdecimal() and (name := f"{_NUMBERS[kind]}{int(size) * 8}") in DTYPES:
        return name
    if kind == "V" and size in ("1", "2"):  # all that is left of bfloat16 and its kin
        return "bits16" if size == "2" else "bits8"
    return _OTHERS.get(kind, "unknown")


def array(dtype: str, big_endian: bool, fortran: bool, shape: tuple[int, ...], source: Source, start: int) -> Tensor:
    if not DTYPES[dtype].bits:
        return Tensor("", dtype, shape, Memory(b""))
    tensor = Tensor("", dtype, shape, source, start)
    if big_endian:
        tensor = decoding.from_big_endian(tensor)
    if fortran and DTYPES[dtype].bits >= 8:
        tensor = ops.view(tensor, 0, shape, ops.row_major(shape[::-1])[::-1])
    return tensor


def array_bytes(dtype: str, shape: tuple[int, ...]) -> int:
    if math.prod(max(length, 1) for length in shape) > limits.ELEMENTS:
        raise ValueError(limits.exceeded("shape", limits.ELEMENTS, "elements"))
    return byte_count(dtype, math.prod(shape))
