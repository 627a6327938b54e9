"""Small tensors of one dtype and size, taken together as a pack: the rows of one array.

Taken singly, each would cost more than its values do.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import TypeVar

import numpy as np

from tensorloupe.engine.core.dtypes import item_size
from tensorloupe.engine.core.sources.blob import many_reads
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.kernels.widening import Array, widened
from tensorloupe.engine.support import jobs

T = TypeVar("T")
R = TypeVar("R")

SMALL = 2048  # A tensor with more values is taken alone.
ROWS = 512
LEAST_ROWS = 8
SAMPLE = 64

_FLOATS = ("float32", "bfloat16", "float16")  # Their squares fit in float64.


def kind(tensor: Tensor) -> Hashable:
    """Return a key that is equal for tensors that can share a pack, or None for one that is better taken alone."""
    return (tensor.dtype, count) if tensor.dtype in _FLOATS and 0 < (count := tensor.count) <= SMALL else None


def gathered(kinds: Iterable[Hashable], least: int = LEAST_ROWS) -> Iterator[list[int]]:
    """Yield the positions of equal kinds, a pack at a time. A kind that occurs under `least` times makes no pack."""
    alike = defaultdict(list)
    for number, each in enumerate(jobs.paced(kinds)):
        alike[each].append(number)
    for each, numbers in alike.items():
        if each is not None and len(numbers) >= least:
            for start in range(0, len(numbers), ROWS):
                yield numbers[start : start + ROWS]
                jobs.breathe()


def results(
    items: Sequence[T],
    kinds: Iterable[Hashable],
    of_pack: Callable[[list[T]], list[R | None]],
    one_by_one: Callable[[list[T]], list[R]],
) -> list[R]:
    """Return a result for each item. `one_by_one` gets those in no pack, and those for which `of_pack` gave None."""
    found: dict[int, R] = {}
    for numbers in gathered(kinds):
        found |= {n: result for n, result in zip(numbers, of_pack([items[n] for n in numbers]), strict=True) if result}
    rest = iter(one_by_one([item for number, item in enumerate(items) if number not in found]))
    return [found.get(number) or next(rest) for number in range(len(items))]


def floats(tensors: Sequence[Tensor]) -> Array:
    """Read tensors of one kind into the rows of a float64 array."""
    dtype = tensors[0].dtype
    bits = _stacked(tensors, 0, tensors[0].count).view(f"u{item_size(dtype)}")
    return widened(bits.reshape(-1), dtype).astype(np.float64).reshape(len(tensors), -1)


def samples(tensors: Sequence[Tensor]) -> list[bytes]:
    """Return the bytes of a few values from the middle of each tensor."""
    plain, found = [tensor.values for tensor in jobs.paced(tensors)], [b""] * len(tensors)
    for numbers in gathered(((t.dtype, t.count) if t.count else None for t in plain), least=1):
        count = plain[numbers[0]].count
        rows = _stacked([plain[number] for number in numbers], max(0, count // 2 - SAMPLE), min(count, SAMPLE))
        for number, row in zip(numbers, rows.view(f"V{rows.shape[1]}").reshape(-1).tolist(), strict=True):
            found[number] = row
    return found


def _stacked(tensors: Sequence[Tensor], start: int, count: int) -> Array:
    """Read `count` values from `start` on out of each tensor, into one row of bytes each."""
    item = item_size(tensors[0].dtype)
    rows, filled = np.empty((len(tensors), count * item), np.uint8), 0
    with many_reads():
        for source, own in groupby(tensors, lambda tensor: tensor.source):
            offsets = [tensor.offset + start * item for tensor in own]
            source.read_runs(rows[filled : filled + len(offsets)].reshape(-1).data, offsets, count * item)
            filled += len(offsets)
    return rows
