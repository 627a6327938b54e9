"""Telling the size of blocks from the shape of their scales, and adjusting those scales."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from msgspec import structs

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.sources.packing import Assumption
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.support.arithmetic import ceil_div
from tensorloupe.engine.weights.schemes.layout import whole_number

if TYPE_CHECKING:
    from numpy.typing import NDArray


def block_length(length: int, blocks: int, stated: Sequence[object], field: str) -> tuple[int, Assumption | None]:
    """Return the length of the blocks on one axis, and the assumption if it is a guess.

    Division alone cannot tell it: 160 rows with two scales may be split as 80 + 80 or as 128 + 32.

    Args:
        length: The length of the axis.
        blocks: The number of scales along it.
        stated: The lengths that the config gives, of which the first that fits is taken.
        field: The config's field for them.
    """
    if not 0 < blocks <= length:
        raise ValueError(f"{blocks} scales do not fit a length of {length}")
    if blocks in (1, length):
        return length // blocks, None
    for size in map(whole_number, stated):
        if size and ceil_div(length, size) == blocks:
            return size, None
    even = ceil_div(length, blocks)
    power_of_two = 1 << (even - 1).bit_length()
    if power_of_two * blocks == length:
        return power_of_two, None
    fitting = [size for size in dict.fromkeys((power_of_two, even)) if ceil_div(length, size) == blocks]
    if not fitting:
        raise ValueError(f"{blocks} scales do not fit a length of {length}")
    return fitting[0], Assumption(field, tuple(map(str, fitting)))


def exponents(scales: Tensor) -> Tensor:
    """Return scales as numbers. One that is stored as a plain byte is a power of two."""
    return structs.replace(scales, dtype="float8_e8m0fnu") if scales.dtype == "uint8" else scales


def rescaled(scales: Tensor, factor: Tensor | float, *, divide: bool = False) -> Tensor:
    """Return scales multiplied or divided by one number, in float32."""
    if not isinstance(factor, Tensor):
        return ops.elementwise(_rescaled, [scales], "float32", factor, divide)
    if factor.count != 1:
        raise ValueError(f"{factor.name} is not one number")
    everywhere = ops.view(factor.values, 0, scales.shape, (0,) * len(scales.shape))
    return ops.elementwise(_rescaled, [scales, everywhere], "float32", divide)


def _rescaled(scales: "NDArray[Any]", factor: Any, divide: bool) -> "NDArray[Any]":
    import numpy as np

    scales, factor = scales.astype(np.float32), np.asarray(factor, np.float32)
    result: NDArray[Any] = scales / factor if divide else scales * factor
    return result


def shifted(tensor: Tensor, offset: float) -> Tensor:
    """Return a tensor with one number added to every value, in float32."""
    return ops.elementwise(_shifted, [tensor], "float32", offset)


def _shifted(values: "NDArray[Any]", offset: float) -> "NDArray[Any]":
    result: NDArray[Any] = values.astype("float32") + offset
    return result


def transposed(matrix: Tensor) -> Tensor:
    """Return a tensor with its last two axes exchanged."""
    rank = len(matrix.shape)
    return ops.permute(matrix, (*range(rank - 2), rank - 1, rank - 2))
