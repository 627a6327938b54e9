"""A two-dimensional slice of a tensor of any rank, for a grid or a map."""

import math

from msgspec import Struct

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.tensor import Tensor


class Plane(Struct, frozen=True):
    """A slice of a tensor that has rows and columns.

    Attributes:
        axes: The axis that runs down, then the one that runs across. A vector has one, and a scalar none.
        fixed: An index on every axis. Those on `axes` are not used.
    """

    tensor: Tensor
    axes: tuple[int, ...]
    fixed: tuple[int, ...]

    @classmethod
    def of(cls, tensor: Tensor) -> "Plane":
        """Return the plane to show first, which is usually that of the last two axes that are longer than 1."""
        long = [axis for axis, length in enumerate(tensor.shape) if length != 1]
        if len(long) > 2 and math.prod(tensor.shape[axis] for axis in long[-2:]) < 100:
            long = long[:2]  # A convolution's kernel is too small to be the picture.
        return cls(tensor, tuple(long[-2:]), (0,) * len(tensor.shape))

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return self._down_and_across(self.tensor.shape, default=1) if self.tensor.count else (0, 0)

    def index(self, row: int, column: int) -> tuple[int, ...]:
        """Return the tensor's index for a cell."""
        chosen = dict(zip(self.axes, (row, column), strict=False))
        return tuple(chosen.get(axis, index) for axis, index in enumerate(self.fixed))

    def cell(self, index: tuple[int, ...]) -> tuple[int, int]:
        """Return the row and the column for an index of the tensor."""
        return self._down_and_across(index, default=0)

    def part(self, rows: range, columns: range) -> Tensor:
        """Return some neighbouring rows and columns as a lazy matrix."""
        strides = ops.row_major(self.tensor.shape)
        corner = self.index(rows.start, columns.start)
        first = sum(index * stride for index, stride in zip(corner, strides, strict=True))
        steps = self._down_and_across(strides, default=0)
        return ops.view(self.tensor.values, first, (len(rows), len(columns)), steps)

    def _down_and_across(self, by_axis: tuple[int, ...], default: int) -> tuple[int, int]:
        """Return the numbers for the plane's two axes, with `default` for an axis that it lacks."""
        down = by_axis[self.axes[0]] if self.axes else default
        across = by_axis[self.axes[1]] if len(self.axes) > 1 else default
        return down, across
