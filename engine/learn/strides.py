"""The reshape and permute that turn one tensor into another, found by reading a few of their values."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from itertools import pairwise
from random import Random

import numpy as np

from tensorloupe.engine.analysis.chunks import CHUNK
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.support import jobs

PROBES = 24
PATIENCE = 60  # partial answers; only values that are nearly all equal give many

Axes = tuple[tuple[int, int], ...]  # of the target, innermost first: each one's length, and its stride in the source
Shuffle = tuple[tuple[int, ...], tuple[int, ...]]  # a shape to see the source as, and the new order of its axes


@lru_cache(maxsize=256)
def divisors(number: int) -> list[int]:
    small = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    return sorted({*small, *(number // n for n in small)})


def reader(tensor: Tensor) -> Callable[[int], bytes]:
    values = tensor.values
    item = values.nbytes // values.count
    return cache(lambda index: bytes(values.source.read(values.offset + index * item, item)))


def seem_equal(a: Tensor, b: Tensor) -> bool:
    if a.shape != b.shape or not a.count:
        return a.shape == b.shape
    x, y, random = reader(a), reader(b), Random(0)
    return all(x(index) == y(index) for index in (random.randrange(a.count) for _ in range(PROBES)))


def find_shuffle(source: Tensor, target: Tensor) -> Shuffle | None:
    """Each axis of the target walks through the source at one stride, so they can be found one at a time."""
    count, old, new, random = source.count, reader(source), reader(target), Random(0)
    patience, rare = iter(range(PATIENCE)), _rare_places(target)

    def holds(axes: Axes) -> bool:
        size = math.prod(length for length, _ in axes)
        probes = [random.randrange(size) if n else size - 1 for n in range(PROBES * (4 if size == count else 1))]
        if within := bisect_left(rare, size):
            probes[:0] = [rare[random.randrange(within)] for _ in range(PROBES)]
        return all(new(index) == old(_place(index, axes)) for index in probes)

    def extended(axes: Axes, done: int) -> Iterator[Axes]:
        for stride in divisors(count)[:-1]:
            if new(done) == old(stride) and not (axes and stride == math.prod(axes[-1])):
                for length in divisors(math.gcd(count // done, count // stride))[1:]:
                    jobs.breathe()
                    if _nest(longer := (*axes, (length, stride))) and holds(longer):
                        yield longer

    def completed(axes: Axes) -> Iterator[Axes]:
        done = math.prod(length for length, _ in axes)
        if done == count:
            yield axes
        elif next(patience, None) is not None:
            # A short axis may hold by chance, so the longest go first.
            for longer in sorted(extended(axes, done), key=lambda longer: -longer[-1][0]):
                yield from completed(longer)

    found = next(completed(()), None) if old(0) == new(0) else None
    if found is None:
        return None
    as_stored = sorted(found, key=lambda axis: -axis[1])
    return tuple(length for length, _ in as_stored), tuple(as_stored.index(axis) for axis in reversed(found))


def _rare_places(tensor: Tensor) -> list[int]:
    """In a tensor that is mostly one value, as a pruned one is, some places that hold another."""
    read, random = reader(tensor), Random(0)
    ((usual, times),) = Counter(read(random.randrange(tensor.count)) for _ in range(PROBES)).most_common(1)
    if times < PROBES // 2:
        return []
    raw = tensor.flat(0, min(tensor.count, CHUNK)).view(np.uint8).reshape(-1, len(usual))
    return list(map(int, np.flatnonzero((raw != np.frombuffer(usual, np.uint8)).any(1))))


def _place(index: int, axes: Axes) -> int:
    place = 0
    for length, stride in axes:
        index, step = divmod(index, length)
        place += step * stride
    return place


def _nest(axes: Axes) -> bool:
    """Whether they can all be axes of one shape."""
    ordered = sorted(axes, key=lambda axis: axis[1])
    return all(outer % (length * stride) == 0 for (length, stride), (_, outer) in pairwise(ordered))
