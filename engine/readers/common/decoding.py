"""Lazy decoding of the stored forms that are not plain little-endian numbers."""

from typing import TYPE_CHECKING, Any

from msgspec import structs

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.dtypes import DTYPES, item_size
from tensorloupe.engine.core.sources.derived import Computed, Operand
from tensorloupe.engine.core.tensor import Tensor

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]


def from_big_endian(tensor: Tensor) -> Tensor:
    """Return a tensor whose stored big-endian elements are read as little-endian ones."""
    word_size = item_size(tensor.dtype)
    if DTYPES[tensor.dtype].kind == "complex":  # The real and the imaginary part are swapped separately.
        word_size //= 2
    if word_size < 2:
        return tensor
    words = Operand(tensor.source, tensor.offset, f"uint{word_size * 8}")
    return structs.replace(tensor, source=Computed(_swapped, (words,), (), word_size), offset=0)


def with_decoding(tensor: Tensor) -> Tensor:
    """Return a tensor with `decoded` values, if NumPy cannot hold its elements as they are stored."""
    if tensor.dtype == "complex32":
        halves = Operand(tensor.source, tensor.offset, "float16", 2)
        decoded = Tensor("", "complex64", tensor.shape, Computed(_as_float32, (halves,), ("float16",), 8))
        return structs.replace(tensor, decoded=decoded)
    if 0 < DTYPES[tensor.dtype].bits < 8:
        return structs.replace(tensor, decoded=_unpacked_values(tensor))
    return tensor


def _unpacked_values(tensor: Tensor) -> Tensor:
    """Return the values of a tensor whose elements are narrower than a byte."""
    from tensorloupe.engine.kernels import packed

    dtype = DTYPES[tensor.dtype]
    codes = packed.unpacked(tensor, dtype.bits, (tensor.count,))
    if dtype.kind == "float":
        codes = ops.elementwise(_as_float32, [codes], "float32", tensor.dtype)
    elif tensor.dtype.startswith("int"):
        codes = ops.elementwise(_sign_extended, [codes], "int8", dtype.bits)
    return Tensor("", codes.dtype, tensor.shape, codes.source)


def signed(tensor: Tensor, conjugate: bool, negate: bool) -> Tensor:
    """Apply torch's lazy conj and neg bits."""
    if not (conjugate or negate):
        return tensor
    return ops.elementwise(_signed, [tensor], tensor.values.dtype, conjugate, negate)


def quantised(tensor: Tensor, scale: Tensor, zero_point: Tensor, axis: int | None) -> Tensor:
    """Return a tensor of one of torch's quantised dtypes, with the values `(stored - zero_point) * scale`.

    Args:
        tensor: The stored integers.
        scale: One number for the whole tensor, or one for each index on `axis`.
        zero_point: As many numbers as `scale` has.
        axis: The axis of the channels, or None if the tensor is quantised as a whole.
    """
    channels = 1 if axis is None else tensor.shape[axis]
    if scale.count != channels or zero_point.count != channels:
        raise ValueError("its scales do not fit its shape")
    if item_size(tensor.dtype) > 0:
        integers = structs.replace(tensor, dtype=tensor.dtype.removeprefix("q"))
    else:
        integers = with_decoding(tensor).values
    strides = tuple(1 if number == axis else 0 for number in range(len(tensor.shape)))
    broadcast = [ops.view(parameter, 0, tensor.shape, strides) for parameter in (scale, zero_point)]
    decoded = ops.elementwise(_dequantised, [integers, *broadcast], "float32", axis is None)
    return structs.replace(tensor, decoded=decoded)


def _swapped(words: "Array") -> "Array":
    return words.byteswap()


def _as_float32(codes: "Array", dtype: str) -> "Array":
    from tensorloupe.engine.kernels import numbers

    return numbers.decoded(codes, dtype)


def _sign_extended(codes: "Array", bits: int) -> "Array":
    values: Array = (codes << (8 - bits)).view("int8") >> (8 - bits)
    return values


def _signed(values: "Array", conjugate: bool, negate: bool) -> "Array":
    values = values.conj() if conjugate else values
    return -values if negate else values


def _dequantised(integers: "Array", scale: "Array", zero_point: "Array", per_tensor: bool) -> "Array":
    # torch narrows a tensor's one scale to float32 first, and uses a channel's scale as it is stored.
    precision = "float32" if per_tensor else scale.dtype
    result: Array = (integers.astype("float32") - zero_point.astype("float32")) * scale.astype(precision)
    return result.astype("float32")
