"""Finding the reshape and permute that turn one tensor into another, by reading a few of their values.

After any reshape and permute, each axis of the target walks through the source's flat values at a constant stride.
So the axes can be found one at a time, from the innermost: the first value that the known axes do not reach shows the
stride of the next, and random probes show how long that axis is.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from itertools import pairwise
from random import Random
from typing import NamedTuple

import numpy as np

from tensorloupe.engine.analysis.chunks import CHUNK
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.support import jobs

PROBES = 24
MOST_PARTIAL_ANSWERS = 60  # Only values that are nearly all equal give many.


class Shuffle(NamedTuple):
    """A rearrangement of values: a reshape to `lengths`, followed by a permute to `order`."""

    lengths: tuple[int, ...]
    order: tuple[int, ...]

    @property
    def keeps_order(self) -> bool:
        """Whether no value moves. Axes that stay together are found as one, so there is then at most one."""
        return len(self.order) < 2


class _Axis(NamedTuple):
    """An axis of the target, with its stride in the source."""

    length: int
    stride: int


_Axes = tuple[_Axis, ...]  # innermost first


@lru_cache(maxsize=256)
def divisors(number: int) -> list[int]:
    """Return all the divisors of a number in ascending order, from 1 to itself."""
    small = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    return sorted({*small, *(number // n for n in small)})


def value_reader(tensor: Tensor) -> Callable[[int], bytes]:
    """Return a function that reads, and remembers, the bytes of the value at a flat index."""
    values = tensor.values
    item_size = values.nbytes // values.count
    return cache(lambda index: bytes(values.source.read(values.offset + index * item_size, item_size)))


def seem_equal(a: Tensor, b: Tensor) -> bool:
    """Return whether two tensors have one shape, and equal values at a few random places."""
    if a.shape != b.shape:
        return False
    if not a.count:
        return True
    read_a, read_b, random = value_reader(a), value_reader(b), Random(0)
    places = (random.randrange(a.count) for _ in range(PROBES))
    return all(read_a(index) == read_b(index) for index in places)


def find_shuffle(source: Tensor, target: Tensor) -> Shuffle | None:
    """Return the shuffle that seems to turn a tensor into another with as many values, or None if none is found."""
    axes = _AxisSearch(source, target).run()
    if axes is None:
        return None
    as_stored = sorted(axes, key=lambda axis: -axis.stride)
    return Shuffle(tuple(axis.length for axis in as_stored), tuple(as_stored.index(axis) for axis in reversed(axes)))


class _AxisSearch:
    """A depth-first search for the axes of a target."""

    def __init__(self, source: Tensor, target: Tensor) -> None:
        self.count = source.count
        self.read_source, self.read_target = value_reader(source), value_reader(target)
        self.rare_places = _rare_places(target)
        self.random = Random(0)
        self.tries_left = MOST_PARTIAL_ANSWERS

    def run(self) -> _Axes | None:
        if self.read_source(0) != self.read_target(0):  # No shuffle moves the first value.
            return None
        return self._complete(())

    def _complete(self, axes: _Axes) -> _Axes | None:
        """Return these axes followed by the outer ones that account for the rest of the target, if there are such."""
        if _size(axes) == self.count:
            return axes
        if not self.tries_left:
            return None
        self.tries_left -= 1
        # A short axis may hold by chance, so the longest go first.
        for axis in sorted(self._next_axes(axes), key=lambda axis: -axis.length):
            if (completed := self._complete((*axes, axis))) is not None:
                return completed
        return None

    def _next_axes(self, axes: _Axes) -> Iterator[_Axis]:
        """Yield each axis that could come next, outside the known ones."""
        done = _size(axes)
        for stride in divisors(self.count)[:-1]:
            only_lengthens_last = bool(axes) and stride == axes[-1].length * axes[-1].stride
            if self.read_target(done) != self.read_source(stride) or only_lengthens_last:
                continue
            for length in divisors(math.gcd(self.count // done, self.count // stride))[1:]:
                jobs.breathe()
                axis = _Axis(length, stride)
                if _fit_one_shape((*axes, axis)) and self._agrees((*axes, axis)):
                    yield axis

    def _agrees(self, axes: _Axes) -> bool:
        """Return whether the part of the target that these axes cover matches the source at every probe."""
        size = _size(axes)
        count = 4 * PROBES if size == self.count else PROBES
        probes = [size - 1, *(self.random.randrange(size) for _ in range(count - 1))]
        if covered := bisect_left(self.rare_places, size):
            probes = [self.rare_places[self.random.randrange(covered)] for _ in range(PROBES)] + probes
        return all(self.read_target(index) == self.read_source(_source_index(index, axes)) for index in probes)


def _size(axes: _Axes) -> int:
    return math.prod(axis.length for axis in axes)


def _rare_places(tensor: Tensor) -> list[int]:
    """Return indexes of unusual values if a tensor is mostly one value, as a pruned one is. Only those are evidence."""
    read, random = value_reader(tensor), Random(0)
    ((usual, times),) = Counter(read(random.randrange(tensor.count)) for _ in range(PROBES)).most_common(1)
    if times < PROBES // 2:
        return []
    value_bytes = tensor.flat(0, min(tensor.count, CHUNK)).view(np.uint8).reshape(-1, len(usual))
    is_unusual = (value_bytes != np.frombuffer(usual, np.uint8)).any(axis=1)
    return list(map(int, np.flatnonzero(is_unusual)))


def _source_index(target_index: int, axes: _Axes) -> int:
    index = 0
    for length, stride in axes:
        target_index, position = divmod(target_index, length)
        index += position * stride
    return index


def _fit_one_shape(axes: _Axes) -> bool:
    """Return whether these can all be axes of one row-major shape, with each stride a multiple of the span inside."""
    ordered = sorted(axes, key=lambda axis: axis.stride)
    return all(outer.stride % (inner.length * inner.stride) == 0 for inner, outer in pairwise(ordered))
