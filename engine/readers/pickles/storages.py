"""torch's storages: their element types and sizes, from the references that a pickle makes to them."""

from functools import lru_cache
from typing import Any

from msgspec import Struct

from tensorloupe.engine.core.dtypes import DTYPES, item_size
from tensorloupe.engine.readers.common.damage import Unsupported
from tensorloupe.engine.readers.pickles.nodes import Persistent

_DTYPES_BY_CLASS = {"Double": "float64", "Float": "float32", "Half": "float16", "Long": "int64", "Int": "int32"}
_DTYPES_BY_CLASS |= {"Short": "int16", "Char": "int8", "Byte": "uint8", "Untyped": "uint8", "_Untyped": "uint8"}
_DTYPES_BY_CLASS |= {"ComplexFloat": "complex64", "ComplexDouble": "complex128", "ComplexHalf": "complex32"}
PAIRED_FLOAT4 = "float4_e2m1fn_x2"  # torch counts bytes in its shape, where other formats count values.


class Storage(Struct, gc=False):
    """A flat array in a torch file, of which tensors are views."""

    key: str
    dtype: str
    count: int  # It has this many elements.
    size: int  # It has this many bytes.
    view: Any  # If the reference is to a part of the array, this is that part's key, first element and length.


@lru_cache(maxsize=256)
def storage_dtype(class_name: str) -> str:
    """Return the dtype of a class such as `FloatStorage`. Like torch, this goes by the name and ignores the module."""
    stem = class_name.removesuffix("Storage").removesuffix("Tensor")
    return known_dtype(_DTYPES_BY_CLASS.get(stem, stem.lower()))


def is_storage(reference: Persistent) -> bool:
    """Return whether a reference is to a storage. Old files also refer to classes that were saved with their source."""
    return type(reference.id) is tuple and reference.id[:1] == ("storage",)


def storage_of(reference: Persistent) -> Storage:
    """Return the storage that a reference describes as `("storage", class, key, device, count)`.

    Before torch 1.6 a sixth item follows, which is the storage's `view`.
    """
    description = reference.id
    _, storage_class, key, _, count = description[:5]
    if type(count) is not int or count < 0 or not isinstance(key, str | int):
        raise ValueError("its storage is malformed")
    dtype = storage_dtype(storage_class.attribute)
    view = description[5] if len(description) > 5 else None
    return Storage(str(key), dtype, count, count * stored_size(dtype), view)


def reference_to(storage_class: Any, key: Any, count: int) -> Persistent:
    """Return the reference that a pickle would make to a storage, for the formats that describe one in another way."""
    return Persistent(("storage", storage_class, key, "cpu", count))


def view_of(root: Persistent, key: Any, offset: Any, length: Any) -> Persistent:
    """Return the reference to `length` elements of another storage, from `offset` on."""
    return Persistent((*root.id[:5], (key, offset, length)))


def known_dtype(dtype: str) -> str:
    """Return the dtype unchanged, or raise `Unsupported` if the size of its elements is not known."""
    if dtype != PAIRED_FLOAT4 and not (dtype in DTYPES and DTYPES[dtype].bits):
        raise Unsupported(f"its element type {dtype}")
    return dtype


@lru_cache(maxsize=256)
def stored_size(dtype: str) -> int:
    """Return the number of bytes that torch counts for one element of a dtype."""
    return 1 if dtype == PAIRED_FLOAT4 else max(1, item_size(dtype))
