"""Scaling codes by block, on any axes, and telling the size of the blocks from the shape of the scales."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from msgspec import structs

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.ops import Shape
from tensorloupe.engine.core.sources.packing import Assumption
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.kernels.packed import dequantised
from tensorloupe.engine.support.arithmetic import ceil_div
from tensorloupe.engine.support.text import shape_text
from tensorloupe.engine.weights.schemes.layout import whole_number

if TYPE_CHECKING:
    from numpy.typing import NDArray

_MOST_SLICES = 4096


def affine(codes: Tensor, scales: Tensor, block: Shape, zeros: Tensor | float = 0.0) -> Tensor:
    """Return `(code - zero) * scale` as a lazy float32 tensor.

    Args:
        codes: Integers or floats, in the shape of the result.
        scales: One for each block, in row-major order and in any shape.
        block: The length of a block on each axis of the codes. The last block on an axis may be short.
        zeros: One for each block, or one for all.

    Raises:
        ValueError: The shapes do not fit.
    """
    shape = codes.shape
    if len(block) != len(shape) or min(block, default=1) < 1 or not codes.count:
        raise ValueError(f"{shape_text(shape)} cannot be cut into blocks of {shape_text(block)}")
    grid = tuple(map(ceil_div, shape, block))
    if isinstance(zeros, Tensor) and zeros.count == 1 < scales.count:
        zeros = ops.view(zeros.values, 0, grid, (0,) * len(grid))
    if len(shape) == 2:
        return dequantised(codes, scales, (block[0], block[1]), zeros=zeros)
    as_matrix: tuple[Shape, Shape]
    if len(shape) < 2:
        as_matrix = (1, codes.count), (1, math.prod(block))
    elif grid[-2:] == (1, 1):
        merged = shape[-2] * shape[-1]
        as_matrix = (*shape[:-2], merged), (*block[:-2], merged)
    elif grid[:2] == (1, 1):
        merged = shape[0] * shape[1]
        as_matrix = (merged, *shape[2:]), (merged, *block[2:])
    elif block[0] == 1 and shape[1] % block[1] == 0:
        as_matrix = (shape[0] * shape[1], *shape[2:]), block[1:]
    else:
        return _slice_by_slice(codes, ops.reshape(scales, grid), block, zeros)
    fewer_axes, their_block = as_matrix
    return ops.reshape(affine(ops.reshape(codes, fewer_axes), scales, their_block, zeros), shape)


def _slice_by_slice(codes: Tensor, scales: Tensor, block: Shape, zeros: Tensor | float) -> Tensor:
    """Return `affine` of codes whose first two axes cannot be merged, such as experts with ragged blocks."""
    if len(codes) > _MOST_SLICES:
        raise ValueError(f"{shape_text(codes.shape)} has too many slices with blocks of their own")
    slices = []
    for index in range(len(codes)):
        row = index // block[0]
        own_zeros = _slice(ops.reshape(zeros, scales.shape), row) if isinstance(zeros, Tensor) else zeros
        slices.append(affine(_slice(codes, index), _slice(scales, row), block[1:], own_zeros))
    return ops.reshape(ops.concat(slices, 0), codes.shape)


def _slice(tensor: Tensor, index: int) -> Tensor:
    shape = tensor.shape[1:]
    return ops.view(tensor.values, index * math.prod(shape), shape, ops.row_major(shape))


def along(axis: int, shape: Shape, scales: Tensor) -> Shape:
    """Return the block of scales that follow one axis, or of a single scale."""
    if scales.count == 1:
        return shape
    if not -len(shape) <= axis < len(shape):
        raise ValueError(f"{shape_text(shape)} has no axis {axis}")
    return tuple(1 if number == axis % len(shape) else length for number, length in enumerate(shape))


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
