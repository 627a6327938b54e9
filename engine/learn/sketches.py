"""Sketches: hashes of a tensor that survive any rearrangement of its values.

Each value is hashed alone, and the hashes are summed modulo 2**64. So the total ignores order, and the total of a join
is the sum of its parts' totals. The same sums over single slices, such as rows, show that a tensor lies inside another.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from msgspec import Struct

from tensorloupe.engine.analysis.chunks import CHUNK
from tensorloupe.engine.core.sources.blob import many_reads
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.kernels.widening import Array
from tensorloupe.engine.support import jobs

MODULUS = 1 << 64
ANCHORS = 32  # slices of each axis that a sketch keeps
MOST_SLICES = 1 << 20  # An axis with more is not followed.


class Sketch(Struct, frozen=True):
    """The hashes of one tensor.

    Attributes:
        total: The sum of the hashes of all its values.
        is_constant: Whether its values are all equal.
        anchors: For each way to slice it, the smallest few sums of its slices. The first way is as a single slice.
    """

    total: int
    is_constant: bool
    anchors: list[Array]


def sketch(tensor: Tensor) -> Sketch:
    """Read a tensor, and return its sketch."""
    total, slice_sums = _sums(tensor)
    if not tensor.count or total == int(_hashed(tensor.flat(0, 1))[0]) * tensor.count % MODULUS:
        return Sketch(total, is_constant=True, anchors=[])
    anchors = [np.unique(sums)[:ANCHORS].copy() for sums in slice_sums]
    return Sketch(total, is_constant=False, anchors=[np.array([total], np.uint64), *anchors])


def joint_total(parts: Iterable[Sketch]) -> int:
    """Return the total that any join of some tensors has."""
    return sum(part.total for part in parts) % MODULUS


class PartIndex:
    """An index of tensors by their anchors, for finding them inside larger tensors."""

    def __init__(self, sketches: Mapping[str, Sketch]) -> None:
        self.by_first_anchor: dict[int, list[tuple[str, Array]]] = defaultdict(list)
        for name, part in jobs.paced(sketches.items()):
            for anchors in part.anchors:
                self.by_first_anchor[int(anchors[0])].append((name, anchors))

    def inside(self, whole: Tensor) -> dict[str, float]:
        """Return the names of the tensors whose slices `whole` seems to hold, each with roughly where."""
        if not self.by_first_anchor:
            return {}
        parts: dict[str, float] = {}
        _, slice_sums = _sums(whole)
        for sums in slice_sums:
            places = {slice_sum: place for place, slice_sum in jobs.paced(enumerate(sums.tolist()))}
            for first in jobs.paced(places.keys() & self.by_first_anchor.keys()):
                for name, anchors in self.by_first_anchor[first]:
                    if all(anchor in places for anchor in anchors.tolist()):
                        parts.setdefault(name, float(np.median([places[anchor] for anchor in anchors.tolist()])))
        return parts


def _hashed(values: Array) -> Array:
    """Return a 64-bit hash of the bits of each value."""
    bits = values.view(f"u{min(values.itemsize, 8)}").astype(np.uint64)
    bits += np.uint64(0x632BE59BD9B4E019)  # Otherwise a zero would hash to 0, and leave no trace in a sum.
    for _ in range(2):
        bits *= np.uint64(0x9E3779B97F4A7C15)
        bits ^= bits >> np.uint64(32)
    if len(bits) == len(values):
        return bits
    halves_summed: Array = bits[::2] + bits[1::2]  # A complex128 has two words.
    return halves_summed


def _sums(tensor: Tensor) -> tuple[int, list[Array]]:
    """Return the sum of all a tensor's hashes, and for each axis the sum of each slice along it.

    With more than two axes, the sums of the rows follow, by which the matrices in a stack are found.
    """
    if not tensor.count:
        return 0, []
    shape = tuple(length for length in tensor.shape if length != 1) or (1,)
    by_axis = {axis: np.zeros(length, np.uint64) for axis, length in enumerate(shape) if length <= MOST_SLICES}
    has_rows = len(shape) > 2 and tensor.count // shape[-1] <= MOST_SLICES
    rows = np.zeros(shape[:-1], np.uint64) if has_rows else None
    total = 0
    with many_reads():
        for box, hashes in _hashed_blocks(tensor, shape):
            total += int(hashes.sum())
            for axis, sums in by_axis.items():
                sums[box[axis]] += hashes.sum(tuple(other for other in range(len(shape)) if other != axis))
            if rows is not None:
                rows[box[:-1]] += hashes.sum(-1)
    slice_sums: list[Array] = list(by_axis.values())
    if rows is not None:
        slice_sums.append(rows.reshape(-1))
    return total % MODULUS, slice_sums


def _hashed_blocks(tensor: Tensor, shape: tuple[int, ...]) -> Iterator[tuple[tuple[slice, ...], Array]]:
    """Yield a tensor, seen as having `shape`, in contiguous blocks: each one's slice of every axis, and its hashes."""
    # Blocks are cut along the first axis whose slices fit in a chunk, and have one index of each axis before that.
    cut = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= CHUNK)
    inner = shape[cut + 1 :]
    slice_size = math.prod(inner)
    slices_per_block = max(CHUNK, min(tensor.source.least_read() // 8, 8 * CHUNK)) // slice_size
    whole_axes = [slice(None)] * len(inner)
    block_shape = (*[1] * cut, -1, *inner)
    start = 0
    for outer in np.ndindex(shape[:cut]):
        for first in range(0, shape[cut], slices_per_block):
            count = min(slices_per_block, shape[cut] - first) * slice_size
            box = (*(slice(index, index + 1) for index in outer), slice(first, first + slices_per_block), *whole_axes)
            yield box, _hashed(tensor.flat(start, start + count)).reshape(block_shape)
            start += count
            jobs.advance(count)
