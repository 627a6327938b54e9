"""torch's storages: their element types and sizes, from the references that a pickle makes to them."""

from functools import lru_cache

from tensorloupe.engine.core.dtypes import DTYPES, item_size
from tensorloupe.engine.readers.common.damage import Unsupported
from tensorloupe.engine.readers.pickles.nodes import Persistent

_CLASSIC = {"Double": "float64", "Float": "float32", "Half": "float16", "Long": "int64", "Int": "int32"}
_CLASSIC |= {"Short": "int16", "Char": "int8", "Byte": "uint8", "Untyped": "uint8", "_Untyped": "uint8"}
_CLASSIC |= {"ComplexFloat": "complex64", "ComplexDouble": "complex128", "ComplexHalf": "complex32"}
PAIRED_FLOAT4 = "float4_e2m1fn_x2"  # torch counts bytes where everyone else counts values


@lru_cache(maxsize=256)
def storage_dtype(class_name: str) -> str:
    """torch goes by the class name alone, whatever the module."""
    stem = class_name.removesuffix("Storage").removesuffix("Tensor")
    return known_dtype(_CLASSIC.get(stem, stem.lower()))


def storage_bytes(reference: Persistent) -> tuple[str, int]:
    """The key and size of the storage that a reference names."""
    _, kind, key, _, count = reference.id[:5]
    if type(count) is not int or count < 0 or not isinstance(key, str | int):
        raise ValueError("its storage is malformed")
    return str(key), count * stored_size(storage_dtype(kind.attribute))


def known_dtype(dtype: str) -> str:
    if dtype != PAIRED_FLOAT4 and not (dtype in DTYPES and DTYPES[dtype].bits):
        raise Unsupported(f"its element type {dtype}")
    return dtype


@lru_cache(maxsize=256)
def stored_size(dtype: str) -> int:
    return 1 if dtype == PAIRED_FLOAT4 else max(1, item_size(dtype))
