"""Sources made of other sources: a strided view, a join and a computation. Every tensor operation is built of these."""

import math
from bisect import bisect_right
from collections.abc import Callable, Hashable
from itertools import accumulate
from typing import Any

from msgspec import Struct

from tensorloupe.engine.core.dtypes import item_size, numpy_dtype
from tensorloupe.engine.core.sources.base import Source
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.arithmetic import ceil_div

CACHED = 1 << 20  # This many bytes stay in the processor's cache between steps.
TRANSPOSED = (160 << 20) // max(2, jobs.THREADS)  # A thread builds this many bytes of a transpose at once.


class Strided(Source, frozen=True, gc=False):
    """A strided view. Its element at index `i` is at byte `start + item * sum(i[k] * strides[k])` of `base`."""

    base: Source
    start: int
    item: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def inputs(self) -> tuple[Source, ...]:
        return (self.base,)

    def least_read(self) -> int:
        # Any piece of a transpose touches every row of its base, so fewer, larger pieces mean fewer reads.
        if not any(0 < stride < self.strides[-1] for stride in self.strides):
            return self.base.least_read()
        # Part of a row costs as many reads as a whole piece does, so pieces end between rows.
        rows = (self.item * math.prod(self.shape[axis:]) for axis in range(len(self.shape) + 1))
        row = next(size for size in rows if size <= TRANSPOSED)
        return max(self.base.least_read(), TRANSPOSED // row * row)

    def read_into(self, out: memoryview, offset: int) -> None:
        from tensorloupe.engine.core.sources.gather import gather

        gather(out, offset // self.item, self.base, self.start, self.item, self.shape, self.strides)


class Joined(Source, frozen=True, gc=False):
    """A concatenation. Each of its rows is made of the next `widths[k]` bytes of every part in turn."""

    parts: tuple[Source, ...]
    starts: tuple[int, ...]
    widths: tuple[int, ...]

    def inputs(self) -> tuple[Source, ...]:
        return self.parts

    def read_into(self, out: memoryview, offset: int) -> None:
        edges = [0, *accumulate(self.widths)]
        while len(out):
            row, column = divmod(offset, edges[-1])
            rows = min(len(out), max(CACHED, self.least_read())) // edges[-1]
            if column == 0 and rows > 1:
                length = rows * edges[-1]
                self._read_rows(out[:length], row, rows, edges)
            else:
                k = bisect_right(edges, column) - 1
                length = min(len(out), edges[k + 1] - column)
                self.parts[k].read_into(out[:length], self.starts[k] + row * self.widths[k] + column - edges[k])
            out, offset = out[length:], offset + length

    def _read_rows(self, out: memoryview, first: int, rows: int, edges: list[int]) -> None:
        """Fill `out` with whole rows, with one read of each part. `edges` are where the parts start in a row."""
        import numpy as np

        table = np.frombuffer(out, np.uint8).reshape(rows, -1)
        for part, start, width, edge in zip(self.parts, self.starts, self.widths, edges, strict=False):
            data = part.read(start + first * width, rows * width)
            table[:, edge : edge + width] = np.frombuffer(data, np.uint8).reshape(rows, width)


class Operand(Struct, frozen=True, gc=False):
    """One input of a computation. `count` of its elements go into each unit of the result."""

    source: Source
    start: int
    dtype: str
    count: int = 1


class Computed(Source, frozen=True, gc=False):
    """The result of `kernel(*operands, *arguments)`, where the operands are flat arrays.

    It is computed in whole units of `unit` bytes: one value for a cast, say, or one block for a dequantisation.
    """

    kernel: Callable[..., Any]
    operands: tuple[Operand, ...]
    arguments: tuple[Hashable, ...]
    unit: int

    def inputs(self) -> tuple[Source, ...]:
        return tuple(operand.source for operand in self.operands)

    def read_into(self, out: memoryview, offset: int) -> None:
        import numpy as np

        target = np.frombuffer(out, np.uint8)
        widths = [operand.count * item_size(operand.dtype) for operand in self.operands]
        widest = max(self.unit, *widths)
        first, last = offset // self.unit, ceil_div(offset + len(out), self.unit)
        per_step = per_read = max(1, CACHED // widest)
        if last - first > per_step:
            per_read = max(per_step, self.least_read() // widest)
        buffers = [np.empty((min(per_read, last - first), width), np.uint8) for width in widths]
        types = [numpy_dtype(operand.dtype) for operand in self.operands]
        for begin in range(first, last, per_read):
            units = min(per_read, last - begin)
            for operand, width, buffer in zip(self.operands, widths, buffers, strict=True):
                operand.source.read_into(buffer[:units].reshape(-1).data, operand.start + begin * width)
            for step in range(0, units, per_step):
                end = min(step + per_step, units)
                arrays = [buffer[step:end].reshape(-1).view(type) for buffer, type in zip(buffers, types, strict=True)]
                with np.errstate(all="ignore"):
                    result = self.kernel(*arrays, *self.arguments).reshape(-1).view(np.uint8)
                # The first and the last unit may reach beyond the bytes that were asked for.
                at = (begin + step) * self.unit - offset
                wanted = result[max(0, -at) : len(target) - at]
                target[max(0, at) : max(0, at) + len(wanted)] = wanted
