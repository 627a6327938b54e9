"""Lazy operations on tensors. Each returns a description; nothing is read until its values are.

A `ValueError` says that the shapes do not allow an operation. The caller knows which file or rule to blame.
"""

import cmath
import math
from collections.abc import Callable, Hashable, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from msgspec import structs

from tensorloupe.engine.core.dtypes import DTYPES, item_size, numpy_dtype
from tensorloupe.engine.core.sources.base import Memory, Source
from tensorloupe.engine.core.sources.derived import Computed, Joined, Operand, Strided
from tensorloupe.engine.core.tensor import Shape, Tensor
from tensorloupe.engine.support.text import shape_text

if TYPE_CHECKING:
    from numpy.typing import NDArray


def row_major(shape: Shape) -> Shape:
    """Return the strides, in elements, of a row-major tensor of this shape."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def is_row_major(shape: Shape, strides: Shape) -> bool:
    """Return whether strides describe row-major order without gaps. An axis of length 1 may have any stride."""
    axes = zip(shape, strides, row_major(shape), strict=True)
    return 0 in shape or all(length == 1 or stride == expected for length, stride, expected in axes)


def view(tensor: Tensor, first: int, shape: Shape, strides: Shape) -> Tensor:
    """Return a view of a tensor's stored elements from element `first` on, as torch's `as_strided` does."""
    item = item_size(tensor.dtype)
    start = tensor.offset + first * item
    if is_row_major(shape, strides):
        return structs.replace(tensor, shape=shape, offset=start)
    kept = [axis for axis, length in enumerate(shape) if length > 1]
    source = Strided(tensor.source, start, item, tuple(shape[k] for k in kept), tuple(strides[k] for k in kept))
    return structs.replace(tensor, shape=shape, source=source, offset=0)


def reshape(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    """Return the same values in another shape, in which one length may be -1."""
    known = math.prod(length for length in shape if length != -1)
    full = tuple(tensor.count // max(known, 1) if length == -1 else length for length in shape)
    if math.prod(full) != tensor.count or min(full, default=0) < 0 or list(shape).count(-1) > 1:
        raise ValueError(f"{shape_text(tensor.shape)} cannot be reshaped to {shape_text(tuple(shape))}")
    return structs.replace(tensor.values, shape=full)


def permute(tensor: Tensor, axes: Sequence[int]) -> Tensor:
    """Return a tensor with its axes in another order."""
    order = [_axis(tensor, axis) for axis in axes]
    if sorted(order) != list(range(len(tensor.shape))):
        raise ValueError(f"{list(axes)} is not an order of the axes of {shape_text(tensor.shape)}")
    strides = row_major(tensor.shape)
    return view(tensor.values, 0, tuple(tensor.shape[k] for k in order), tuple(strides[k] for k in order))


def box(tensor: Tensor, ranges: Sequence[range]) -> Tensor:
    """Return the part of a tensor that lies within an ascending range on each axis."""
    strides = row_major(tensor.shape)
    first = sum(indexes.start * stride for indexes, stride in zip(ranges, strides, strict=True))
    steps = tuple(indexes.step * stride for indexes, stride in zip(ranges, strides, strict=True))
    return view(tensor.values, first, tuple(map(len, ranges)), steps)


def split(tensor: Tensor, axis: int, sizes: Sequence[int]) -> list[Tensor]:
    """Cut a tensor along an axis into parts of these lengths."""
    axis = _axis(tensor, axis)
    if sum(sizes) != tensor.shape[axis] or min(sizes) < 0:
        raise ValueError(f"axis {axis} of {shape_text(tensor.shape)} cannot be cut into {list(sizes)}")
    whole = [range(length) for length in tensor.shape]
    parts = (range(end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True))
    return [box(tensor, [*whole[:axis], part, *whole[axis + 1 :]]) for part in parts]


def concat(tensors: Sequence[Tensor], axis: int) -> Tensor:
    """Join tensors of one dtype along an axis."""
    parts = [tensor.values for tensor in tensors]
    first, axis = parts[0], _axis(parts[0], axis)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    if len({(part.dtype, len(part.shape), part.shape[:axis], part.shape[axis + 1 :]) for part in parts}) > 1:
        described = ", ".join(f"{part.dtype} {shape_text(part.shape)}" for part in parts)
        raise ValueError(f"{described} cannot be joined on axis {axis}")
    parts = [part for part in parts if part.shape[axis]] or [first]
    widths = tuple(math.prod(part.shape[axis:]) * item_size(part.dtype) for part in parts)
    source = Joined(tuple(part.source for part in parts), tuple(part.offset for part in parts), widths)
    shape = (*before, sum(part.shape[axis] for part in parts), *after)
    return structs.replace(first, shape=shape, source=source, offset=0)


def swap_row_groups(tensor: Tensor, groups: Sequence[int], order: Sequence[int]) -> Tensor:
    """Reorder the rows: see them as nested `groups` (one may be -1) and put those in another `order`."""
    rows = tensor.shape[0] if tensor.shape else 0
    known = math.prod(length for length in groups if length != -1)
    if not rows or known < 1 or rows % known:
        raise ValueError(f"the {rows} rows of {shape_text(tensor.shape)} do not divide into {known} equal groups")
    grouped = reshape(tensor, (*groups, math.prod(tensor.shape[1:])))
    return reshape(permute(grouped, (*order, len(groups))), tensor.shape)


def filled(shape: Shape, value: float, dtype: str) -> Tensor:
    """Return a tensor that has one value throughout. A float dtype rounds the value; any other must hold it exactly."""
    one = Tensor("", dtype, (), Memory(_stored(value, dtype)))
    return view(one, 0, shape, (0,) * len(shape))


def _stored(value: float, dtype: str) -> bytes:
    """Return the bytes of one value in a dtype."""
    import numpy as np

    cannot = ValueError(f"{dtype} cannot hold {value}")
    try:
        with np.errstate(all="ignore"):
            stored = np.array(value).astype(numpy_dtype(dtype))
    except (OverflowError, TypeError) as error:
        raise cannot from error
    held = stored.item()
    if DTYPES[dtype].kind in ("float", "complex") and math.isfinite(value):
        is_faithful = cmath.isfinite(held) and bool(held) == bool(value)
    else:
        is_faithful = held == value or (cmath.isnan(held) and math.isnan(value))
    if not is_faithful:
        raise cannot
    return stored.tobytes()


def elementwise(
    kernel: Callable[..., "NDArray[Any]"], tensors: Sequence[Tensor], dtype: str, *arguments: Hashable
) -> Tensor:
    """Return the `dtype` tensor that `kernel(*arrays, *arguments)` computes from tensors of one shape."""
    parts = [tensor.values for tensor in tensors]
    operands = tuple([Operand(part.source, part.offset, part.dtype) for part in parts])
    source: Source = Computed(kernel, operands, arguments, item_size(dtype))
    return structs.replace(tensors[0], dtype=dtype, source=source, offset=0, decoded=None)


def _axis(tensor: Tensor, axis: int) -> int:
    """Return an axis counted from the start, where a negative one counts from the end."""
    if not -len(tensor.shape) <= axis < len(tensor.shape):
        raise ValueError(f"{shape_text(tensor.shape)} has no axis {axis}")
    return axis % len(tensor.shape)
