"""Running a kernel over many tensors, on several threads.

The unit of work is a batch: a span of one large tensor, or the whole of many small tensors of one dtype and size,
each of which would cost more alone than its values do. Either way, a kernel sees the rows of a matrix of bytes.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple, TypeVar

import numpy as np

from tensorloupe.engine.analysis import chunks
from tensorloupe.engine.core.dtypes import item_size
from tensorloupe.engine.core.sources.blob import many_reads
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.kernels.numbers import Array
from tensorloupe.engine.support import jobs

T = TypeVar("T")

SMALL = 2048  # A tensor with more values has batches of its own.
ROWS = 512  # At most this many small tensors share a batch.
SAMPLE = 64
KERNEL_CHUNK = 2 * chunks.CHUNK  # A kernel makes no temporaries, so more values fit the processor's cache.


# Tensors share a batch only if they have the same dtypes and the same number of values.
Kind = tuple[Hashable, int]


class Batch(NamedTuple):
    """The same span of the values of some tensors, which are given by their places in a list."""

    numbers: list[int]
    span: range


def totals(
    kinds: Sequence[Kind], look: Callable[[Batch], Iterable[list[T]]], merged: Callable[[T, T], T], empty: T
) -> list[T]:
    """Return one result for each tensor, or pair of tensors.

    Args:
        kinds: The kind of each.
        look: For each chunk of a batch, it yields a result for each of the batch's tensors. Several threads call it.
        merged: It combines the results of two parts of a tensor.
        empty: The result for a tensor with no values.
    """

    def look_at(share: list[Batch]) -> list[tuple[Batch, list[T]]]:
        results = []
        with many_reads(), np.errstate(all="ignore"):
            for batch in share:
                by_chunk = iter(look(batch))
                so_far = next(by_chunk)
                for more in by_chunk:
                    so_far = list(map(merged, so_far, more))
                results.append((batch, so_far))
        return results

    by_tensor = [empty] * len(kinds)
    for share in jobs.parallel(look_at, _shares(_batches(kinds))):
        for batch, results in share:
            for number, result in zip(batch.numbers, results, strict=True):
                by_tensor[number] = merged(by_tensor[number], result) if batch.span.start else result
            jobs.breathe()
    return by_tensor


def rows(tensors: Sequence[Tensor], batch: Batch) -> Iterator[tuple[int, Array]]:
    """Yield the start of each chunk of a batch, and its bytes with a row for each tensor."""
    if len(batch.numbers) == 1:
        for start, data in chunks.stored(tensors[batch.numbers[0]], batch.span, KERNEL_CHUNK):
            yield start, data.reshape(1, -1)
    else:
        yield batch.span.start, _stacked([tensors[number] for number in batch.numbers], batch.span)
        jobs.advance(len(batch.numbers) * len(batch.span))


def samples(tensors: Sequence[Tensor]) -> list[bytes]:
    """Return the bytes of a few values from the middle of each tensor."""
    plain = [tensor.values for tensor in jobs.paced(tensors)]
    sampled = [b""] * len(tensors)
    for length, numbers in _alike([(tensor.dtype, tensor.count) for tensor in jobs.paced(plain)], None):
        start = max(0, length // 2 - SAMPLE)
        data = _stacked([plain[number] for number in numbers], range(start, start + min(length, SAMPLE)))
        for number, row in zip(numbers, data.view(f"V{data.shape[1]}").reshape(-1).tolist(), strict=True):
            sampled[number] = row
    return sampled


def _batches(kinds: Sequence[Kind]) -> Iterator[Batch]:
    """Yield batches that cover every value once. The large tensors keep their order, which is usually the file's."""
    for length, numbers in _alike(kinds, SMALL):
        yield Batch(numbers, range(length))
    for number, (_, length) in enumerate(jobs.paced(kinds)):
        if length > SMALL:
            for span in chunks.spans(length):
                yield Batch([number], span)


def _alike(kinds: Sequence[Kind], longest: int | None) -> Iterator[tuple[int, list[int]]]:
    """Yield the length of each kind that has from 1 to `longest` values, with up to `ROWS` of its places at a time."""
    places = defaultdict(list)
    for number, kind in enumerate(jobs.paced(kinds)):
        places[kind].append(number)
    for (_, length), numbers in places.items():
        if length and (longest is None or length <= longest):
            for start in range(0, len(numbers), ROWS):
                yield length, numbers[start : start + ROWS]
                jobs.breathe()


def _shares(batches: Iterable[Batch]) -> list[list[Batch]]:
    """Gather batches into the shares that threads take, so that small ones do not each pay for opening the file."""
    shares: list[list[Batch]] = []
    filled = chunks.SPAN
    for batch in batches:
        if filled >= chunks.SPAN // 2:
            shares.append([])
            filled = 0
        shares[-1].append(batch)
        filled += len(batch.span) * len(batch.numbers)
    return shares


def _stacked(tensors: Sequence[Tensor], span: range) -> Array:
    """Read a span of the values of each tensor into one row of bytes."""
    item = item_size(tensors[0].dtype)
    width = len(span) * item
    data, filled = np.empty((len(tensors), width), np.uint8), 0
    with many_reads():
        for source, neighbours in groupby(tensors, attrgetter("source")):
            offsets = [tensor.offset + span.start * item for tensor in neighbours]
            out = data[filled : filled + len(offsets)].reshape(-1).data
            if offsets == list(range(offsets[0], offsets[0] + len(out), width)):
                source.read_into(out, offsets[0])
            else:
                source.read_runs(out, offsets, width)
            filled += len(offsets)
    return data
