"""A two-dimensional slice of a tensor of any rank, for a grid or a map."""

import math

from msgspec import Struct

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.tensor import Tensor


class Plane(Struct, frozen=True):
    tensor: Tensor
    axes: tuple[int, ...]  # down, then across; fewer for a vector or a scalar
    fixed: tuple[int, ...]  # an index on every axis, of which those on `axes` are not used

    @classmethod
    def of(cls, tensor: Tensor) -> "Plane":
        """The last two axes that have more than one index."""
        long = [axis for axis, length in enumerate(tensor.shape) if length != 1]
        if len(long) > 2 and math.prod(tensor.shape[axis] for axis in long[-2:]) < 100:
            long = long[:2]  # a kernel is too small to be the picture
        return cls(tensor, tuple(long[-2:]), (0,) * len(tensor.shape))

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns, *_ = (*(self.tensor.shape[axis] for axis in self.axes), 1, 1)
        return (rows, columns) if self.tensor.count else (0, 0)

    def index(self, row: int, column: int) -> tuple[int, ...]:
        chosen = dict(zip(self.axes, (row, column), strict=False))
        return tuple(chosen.get(axis, index) for axis, index in enumerate(self.fixed))

    def cell(self, index: tuple[int, ...]) -> tuple[int, int]:
        row, column, *_ = (*(index[axis] for axis in self.axes), 0, 0)
        return row, column

    def part(self, rows: range, columns: range) -> Tensor:
        """A lazy matrix."""
        strides = ops.row_major(self.tensor.shape)
        first = sum(i * stride for i, stride in zip(self.index(rows.start, columns.start), strides, strict=True))
        down, across, *_ = (*(strides[axis] for axis in self.axes), 0, 0)
        return ops.view(self.tensor.values, first, (len(rows), len(columns)), (down, across))
