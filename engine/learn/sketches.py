"""Hashes that survive any rearrangement: sums of the hashes of single values, over a tensor and over its slices."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
from msgspec import Struct

from tensorloupe.engine.analysis.chunks import CHUNK
from tensorloupe.engine.core.sources.blob import many_reads
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.kernels.widening import Array
from tensorloupe.engine.support import jobs

MODULUS = 1 << 64
ANCHORS = 32
LONGEST = 1 << 20  # an axis with more slices than this is not followed


class Sketch(Struct, frozen=True):
    total: int  # that of a join is the sum of its parts'
    is_constant: bool
    anchors: list[Array]  # for each axis, the hashes of a few slices, by which it is found inside a larger tensor


def sketch(tensor: Tensor) -> Sketch:
    total, slices = _sums(tensor)
    if not tensor.count or total == int(_hashed(tensor.flat(0, 1))[0]) * tensor.count % MODULUS:
        return Sketch(total, True, [])
    return Sketch(total, False, [np.array([total], np.uint64), *(np.unique(s)[:ANCHORS].copy() for s in slices)])


class Parts:
    """Tensors to look for inside larger ones."""

    def __init__(self, sketches: Mapping[str, Sketch]) -> None:
        self.by_first: dict[int, list[tuple[str, Array]]] = defaultdict(list)
        for name, each in jobs.paced(sketches.items()):
            for anchors in each.anchors:
                self.by_first[int(anchors[0])].append((name, anchors))

    def inside(self, whole: Tensor) -> dict[str, float]:
        """Those whose slices it seems to hold, each with about where."""
        found: dict[str, float] = {}
        for sums in _sums(whole)[1] if self.by_first else []:
            places = {mark: place for place, mark in jobs.paced(enumerate(sums.tolist()))}
            for first in jobs.paced(places.keys() & self.by_first.keys()):
                for name, anchors in self.by_first[first]:
                    if all(mark in places for mark in anchors.tolist()):
                        found.setdefault(name, float(np.median([places[mark] for mark in anchors.tolist()])))
        return found


def _hashed(values: Array) -> Array:
    bits = values.view(f"u{min(values.itemsize, 8)}").astype(np.uint64)
    bits += np.uint64(0x632BE59BD9B4E019)
    for _ in range(2):
        bits *= np.uint64(0x9E3779B97F4A7C15)
        bits ^= bits >> np.uint64(32)
    return bits if len(bits) == len(values) else bits[::2] + bits[1::2]


def _sums(tensor: Tensor) -> tuple[int, list[Array]]:
    """Over everything; over each slice along each axis; and over each row, as of a stack of matrices."""
    shape = tuple(length for length in tensor.shape if length != 1) or (1,)
    if not tensor.count:
        return 0, []
    slices = {axis: np.zeros(length, np.uint64) for axis, length in enumerate(shape) if length <= LONGEST}
    has_rows = len(shape) > 2 and tensor.count // shape[-1] <= LONGEST
    total, rows = 0, np.zeros(shape[:-1] if has_rows else 0, np.uint64)
    with many_reads():
        for box, block in _blocks(tensor, shape):
            total += int(block.sum())
            for axis, sums in slices.items():
                sums[box[axis]] += block.sum(tuple(other for other in range(len(shape)) if other != axis))
            if has_rows:
                rows[box[:-1]] += block.sum(-1)
    return total % MODULUS, [*slices.values(), *[rows.reshape(-1)] * has_rows]


def _blocks(tensor: Tensor, shape: tuple[int, ...]) -> Iterator[tuple[tuple[slice, ...], Array]]:
    """The hashed values, in boxes that each lie in one run."""
    cut = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= CHUNK)
    inner, start = shape[cut + 1 :], 0
    step = max(CHUNK, min(tensor.source.least_read() // 8, 8 * CHUNK)) // math.prod(inner)
    for outer in np.ndindex(shape[:cut]):
        for first in range(0, shape[cut], step):
            count = min(step, shape[cut] - first) * math.prod(inner)
            box = (*(slice(n, n + 1) for n in outer), slice(first, first + step), *[slice(None)] * len(inner))
            yield box, _hashed(tensor.flat(start, start + count)).reshape(*[1] * cut, -1, *inner)
            start += count
            jobs.advance(count)
