"""Scaling codes by block, on any axes."""

import math

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.tensor import Shape, Tensor
from tensorloupe.engine.kernels.packed import dequantised
from tensorloupe.engine.support.arithmetic import ceil_div
from tensorloupe.engine.support.text import shape_text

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
