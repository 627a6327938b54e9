"""Reading part of a strided view with few reads and a small buffer."""

import math
import threading
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorloupe.engine.core.sources.base import Source
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.arithmetic import ceil_div

TILE = 1 << 20
CHEAP_GAP = 8 << 10  # Reading over a gap this wide costs less than a second read.
CACHE_LINE = 64

Shape = tuple[int, ...]

# Two threads that both make many short reads spend their time passing the interpreter back and forth.
_scattered = threading.Lock()


def gather(out: memoryview, first: int, base: Source, start: int, item: int, shape: Shape, strides: Shape) -> None:
    """Fill `out` with the view's elements in row-major order, from element `first` on."""
    target = np.frombuffer(out, {1: "u1", 2: "u2", 4: "u4", 8: "u8"}.get(item, f"V{item}"))
    steps = tuple(stride * item for stride in strides)
    for corner, extent in _boxes(shape, first, first + len(target)):
        count = math.prod(extent)
        at = start + sum(index * step for index, step in zip(corner, steps, strict=True))
        _fill(target[:count].reshape(extent), base, at, steps)
        target = target[count:]


def _boxes(shape: Shape, begin: int, end: int) -> Iterator[tuple[Shape, Shape]]:
    """Yield the corner and the extent of each of the boxes that make up a row-major range of elements."""
    sizes = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    while begin < end:
        corner = tuple(begin // size % length for size, length in zip(sizes, shape, strict=True))
        axis = next(axis for axis, size in enumerate(sizes) if begin % size == 0 and size <= end - begin)
        count = min(shape[axis] - corner[axis], (end - begin) // sizes[axis])
        yield corner, (1,) * axis + (count, *shape[axis + 1 :])
        begin += count * sizes[axis]


def _fill(box: NDArray[Any], base: Source, start: int, steps: Shape) -> None:
    """Fill a box from `base`, where its first element is at `start` and `steps` are its strides in bytes."""
    axes = sorted((axis for axis in range(box.ndim) if box.shape[axis] > 1), key=steps.__getitem__)
    # The innermost axes are read as one run of bytes, gaps and all. Each index on the outer axes takes its own read.
    run, outer = box.itemsize, list(axes)
    while outer and steps[outer[0]] - run <= CHEAP_GAP:
        axis = outer.pop(0)
        run += (box.shape[axis] - 1) * steps[axis]
    size = run * math.prod(box.shape[axis] for axis in outer)
    if axes and size > max(TILE, base.least_read()):  # The buffer would be too large, so the box is halved.
        widest, half = axes[-1], box.shape[axes[-1]] // 2
        low, high = np.split(box, [half], widest)
        _fill(low, base, start, steps)
        _fill(high, base, start + half * steps[widest], steps)
        return
    offsets, packed = [start], list(steps)
    for axis in outer:
        packed[axis] = run * len(offsets)
        offsets = [offset + index * steps[axis] for index in range(box.shape[axis]) for offset in offsets]
    buffer = np.empty(size, np.uint8)
    with _scattered if isinstance(base, Blob) and len(offsets) > 64 else nullcontext():
        base.read_runs(buffer.data, offsets, run)
    box[...] = _staggered(np.ndarray(box.shape, box.dtype, buffer, strides=packed))
    jobs.breathe()


def _staggered(view: NDArray[Any]) -> NDArray[Any]:
    """Return a view, or a copy of it that is several times quicker to read in row-major order.

    Elements that are a large power of two apart, as in a column of most weights, compete for the same few places in
    the processor's cache. In the copy, they are an odd number of cache lines apart.
    """
    stride, length = view.strides[-1], view.shape[-1]
    row_size = view.size // length
    if not stride or stride % (4 * CACHE_LINE) or min(length, row_size) < 32:
        return view
    lines = ceil_div(row_size * view.itemsize, CACHE_LINE) | 1
    padded = np.empty((length, ceil_div(lines * CACHE_LINE, view.itemsize)), view.dtype)
    copy = np.moveaxis(padded[:, :row_size].reshape(length, *view.shape[:-1]), 0, -1)
    copy[...] = view
    return copy
