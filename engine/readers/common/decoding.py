"""Stored forms that are not plain little-endian numbers, resolved lazily."""

import math
from typing import TYPE_CHECKING, Any

from msgspec import structs

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.dtypes import DTYPES, item_size, numpy_dtype
from tensorloupe.engine.core.sources.base import Memory
from tensorloupe.engine.core.sources.derived import Computed, Joined, Operand
from tensorloupe.engine.core.tensor import Tensor

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]


def from_big_endian(tensor: Tensor) -> Tensor:
    word = item_size(tensor.dtype) // (2 if DTYPES[tensor.dtype].kind == "complex" else 1)
    if word < 2:
        return tensor
    source = Computed(_swapped, (Operand(tensor.source, tensor.offset, f"uint{word * 8}"),), (), word)
    return structs.replace(tensor, source=source, offset=0)


def with_decoding(tensor: Tensor) -> Tensor:
    """Give values to a tensor whose elements NumPy cannot hold as they are stored."""
    dtype = DTYPES[tensor.dtype]
    if tensor.dtype == "complex32":
        halves = Operand(tensor.source, tensor.offset, "float16", 2)
        return structs.replace(tensor, decoded=Tensor("", "complex64", tensor.shape, Computed(_wide, (halves,), (), 8)))
    if not 0 < dtype.bits < 8:
        return tensor
    plain = "float32" if dtype.kind == "float" else "int8" if tensor.dtype.startswith("int") else "uint8"
    unit = math.lcm(dtype.bits, 8)
    packed = Operand(tensor.source, tensor.offset, "uint8", unit // 8)
    if lacking := -tensor.nbytes % packed.count:  # the last group of 6-bit values may be a part one
        padded = Joined((tensor.source, Memory(bytes(lacking))), (tensor.offset, 0), (tensor.nbytes, lacking))
        packed = structs.replace(packed, source=padded, start=0)
    narrow = f"uint{dtype.bits}" if dtype.kind == "quantised" else tensor.dtype
    source = Computed(_unpacked, (packed,), (dtype.bits, narrow, plain), unit // dtype.bits * item_size(plain))
    return structs.replace(tensor, decoded=Tensor("", plain, tensor.shape, source))


def signed(tensor: Tensor, conjugate: bool, negate: bool) -> Tensor:
    """Apply torch's lazy conj and neg bits."""
    if not (conjugate or negate):
        return tensor
    return ops.elementwise(_signed, [tensor], tensor.values.dtype, conjugate, negate)


def quantised(tensor: Tensor, scale: Tensor, zero_point: Tensor, axis: int | None) -> Tensor:
    """Values are `(stored - zero_point) * scale`, with one of each for the tensor or for each index on `axis`."""
    if any(part.count != (1 if axis is None else tensor.shape[axis]) for part in (scale, zero_point)):
        raise ValueError("its scales do not fit its shape")
    whole = item_size(tensor.dtype) > 0
    integers = structs.replace(tensor, dtype=tensor.dtype[1:]) if whole else with_decoding(tensor).values
    strides = tuple(int(k == axis) for k in range(len(tensor.shape)))
    spread = [ops.view(part, 0, tensor.shape, strides) for part in (scale, zero_point)]
    return structs.replace(tensor, decoded=ops.elementwise(_dequantised, [integers, *spread], "float32", axis is None))


def _swapped(words: "Array") -> "Array":
    return words.byteswap()


def _wide(halves: "Array") -> "Array":
    return halves.astype("float32")


def _unpacked(packed: "Array", bits: int, narrow: str, plain: str) -> "Array":
    import numpy as np

    codes = np.unpackbits(packed, bitorder="little").reshape(-1, bits)
    return np.packbits(codes, axis=1, bitorder="little").view(numpy_dtype(narrow)).astype(plain)


def _signed(values: "Array", conjugate: bool, negate: bool) -> "Array":
    values = values.conj() if conjugate else values
    return -values if negate else values


def _dequantised(integers: "Array", scale: "Array", zero_point: "Array", per_tensor: bool) -> "Array":
    # As torch rounds: one scale is narrowed to float32 first, and a channel's is used as it is stored.
    precision = "float32" if per_tensor else scale.dtype
    result: Array = (integers.astype("float32") - zero_point.astype("float32")) * scale.astype(precision)
    return result.astype("float32")
