"""Element types. A dtype is known everywhere by its name, which is torch's or ml_dtypes' where they have one."""

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

if TYPE_CHECKING:
    import numpy as np


class DType(Struct, frozen=True):
    """How the values of one dtype are stored.

    Attributes:
        bits: The size of one block, or 0 if that is not fixed.
        code: The dtype's name in safetensors, if it has one.
        block: The number of values in a block. It is 1 except in GGUF's quantised dtypes.
    """

    name: str
    bits: int
    kind: Literal["float", "int", "bool", "complex", "quantised", "opaque"]
    code: str | None = None
    block: int = 1


# GGUF's quantised dtypes are grouped by the number of values in a block. Each has the bytes that a block takes.
_BLOCKS = {
    32: {"Q4_0": 18, "Q4_1": 20, "Q5_0": 22, "Q5_1": 24, "Q8_0": 34, "Q8_1": 36, "IQ4_NL": 18, "MXFP4": 17},
    64: {"NVFP4": 36},
    128: {"Q1_0": 18},
    256: {"Q2_K": 84, "Q3_K": 110, "Q4_K": 144, "Q5_K": 176, "Q6_K": 210, "Q8_K": 292, "TQ1_0": 54, "TQ2_0": 66}
    | {"IQ1_S": 50, "IQ1_M": 56, "IQ2_XXS": 66, "IQ2_XS": 74, "IQ2_S": 82, "IQ3_XXS": 98, "IQ3_S": 110, "IQ4_XS": 136},
}

_GGUF_DTYPES = [
    DType(name, 8 * size, "quantised", block=block) for block, sizes in _BLOCKS.items() for name, size in sizes.items()
]

# The dtypes that safetensors has come in the order in which its writer lays them out.
DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("uint64", 64, "int", "U64"),
        DType("int64", 64, "int", "I64"),
        DType("float64", 64, "float", "F64"),
        DType("complex64", 64, "complex", "C64"),
        DType("float32", 32, "float", "F32"),
        DType("uint32", 32, "int", "U32"),
        DType("int32", 32, "int", "I32"),
        DType("bfloat16", 16, "float", "BF16"),
        DType("float16", 16, "float", "F16"),
        DType("uint16", 16, "int", "U16"),
        DType("int16", 16, "int", "I16"),
        DType("float8_e5m2fnuz", 8, "float", "F8_E5M2FNUZ"),
        DType("float8_e4m3fnuz", 8, "float", "F8_E4M3FNUZ"),
        DType("float8_e8m0fnu", 8, "float", "F8_E8M0"),
        DType("float8_e4m3fn", 8, "float", "F8_E4M3"),
        DType("float8_e5m2", 8, "float", "F8_E5M2"),
        DType("int8", 8, "int", "I8"),
        DType("uint8", 8, "int", "U8"),
        DType("float6_e3m2fn", 6, "float", "F6_E3M2"),
        DType("float6_e2m3fn", 6, "float", "F6_E2M3"),
        DType("float4_e2m1fn", 4, "float", "F4"),
        DType("bool", 8, "bool", "BOOL"),
        DType("complex128", 128, "complex"),
        DType("complex32", 32, "complex"),
        DType("int4", 4, "int"),
        DType("uint4", 4, "int"),
        DType("int2", 2, "int"),
        DType("uint2", 2, "int"),
        *(DType(f"uint{bits}", bits, "int") for bits in (1, 3, 5, 6, 7)),
        DType("qint8", 8, "quantised"),
        DType("quint8", 8, "quantised"),
        DType("qint32", 32, "quantised"),
        DType("quint4x2", 4, "quantised"),
        DType("quint2x4", 2, "quantised"),
        *_GGUF_DTYPES,
        DType("bits16", 16, "opaque"),
        *(DType(name, 8, "opaque") for name in ("bits8", "bits1x8", "bits2x4", "bits4x2")),
        *(DType(name, 0, "opaque") for name in ("string", "structured", "object", "unknown")),
    )
}
# In these dtypes, each stored element is one plain number.
NUMBERS = {name for name, dtype in DTYPES.items() if dtype.kind not in ("opaque", "quantised") and dtype.bits >= 8}
# Any quantisation scheme, known or not, stores its codes in one of these dtypes.
CODES = {name for name, dtype in DTYPES.items() if dtype.kind == "int" and dtype.bits <= 32}
CODES |= {name for name, dtype in DTYPES.items() if dtype.kind == "float" and dtype.bits <= 8}
BY_CODE = {dtype.code: dtype for dtype in DTYPES.values() if dtype.code}
LARGEST_ROUNDING = 0.25  # A cast whose error is above this share of a tensor's norm has lost the tensor.


def byte_count(dtype: str, count: int) -> int:
    """Return the number of bytes that `count` values take."""
    described = DTYPES[dtype]
    return (count // described.block * described.bits + 7) // 8


def item_size(dtype: str) -> int:
    """Return the number of bytes in one stored element."""
    return DTYPES[dtype].bits // 8


@cache
def numpy_dtype(dtype: str) -> "np.dtype[Any]":
    """Return NumPy's type for a dtype. ml_dtypes is imported only for those that NumPy lacks."""
    import numpy as np

    library = np if hasattr(np, dtype) else import_module("ml_dtypes")
    result: np.dtype[Any] = np.dtype(getattr(library, dtype))
    return result
