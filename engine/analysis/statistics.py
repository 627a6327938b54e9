"""Exact statistics of a tensor, in one pass. They agree with float64 arithmetic, and are never sampled."""

import math
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np
from msgspec import Struct

from tensorloupe.engine.analysis import chunks, small_tensors
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.kernels import vector_sums
from tensorloupe.engine.kernels.widening import Array, widened
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.text import number_text

BULK = 1 << 24  # From this many values on, the vector loop repays the time that it takes to load.


class Stats(Struct, frozen=True, gc=False):
    """A tensor's statistics. `min`, `max`, `mean`, `std` and `norm` are of its finite values, or None with none."""

    HEADER: ClassVar[tuple[str, ...]] = ("Tensor", "Min", "Max", "Mean", "Std", "Norm", "Zeros", "NaN", "Inf")

    name: str
    count: int
    nan: int = 0
    inf: int = 0
    zeros: int = 0
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    std: float | None = None
    norm: float | None = None
    first_bad: tuple[int, ...] | None = None

    @property
    def largest(self) -> float:
        """The largest finite magnitude."""
        return max(abs(self.min or 0), abs(self.max or 0))

    def cells(self) -> list[str]:
        """Return the texts of a table's row, in the order of `HEADER`."""
        numbers = self.min, self.max, self.mean, self.std, self.norm, self.zeros, self.nan, self.inf
        return [self.name, *map(number_text, numbers)]


class Part(Struct, gc=False):
    """The statistics of one chunk."""

    finite: int
    low: float
    high: float
    mean: float
    std: float
    zeros: int
    nan: int = 0
    inf: int = 0
    first_bad: int | None = None


def measure(tensor: Tensor) -> Stats:
    """Read every value of a tensor, and return its statistics.

    Args:
        tensor: The tensor. Complex values count by their magnitude.

    Returns:
        The statistics, in which `first_bad` is the index of the first NaN or Inf.
    """
    return measure_all([tensor])[0]


def measure_checkpoint(checkpoint: Checkpoint, known: dict[str, Stats] | None = None) -> dict[str, Stats]:
    """Return the statistics of each readable tensor. Those in `known` are not measured again; it gains the rest."""
    known = {} if known is None else known
    readable = [tensor for tensor in jobs.paced(checkpoint.tensors.values()) if chunks.is_readable(tensor)]
    wanted = [tensor for tensor in readable if tensor.name not in known]
    jobs.begin_phase("Measuring", sum(tensor.count for tensor in wanted))
    known |= {stats.name: stats for stats in measure_all(wanted)}
    return {tensor.name: known[tensor.name] for tensor in readable}


def measure_all(tensors: Sequence[Tensor]) -> list[Stats]:
    """Return the statistics of each tensor, in order."""
    return small_tensors.results(tensors, map(small_tensors.kind, tensors), _of_pack, _one_by_one)


def _of_pack(tensors: Sequence[Tensor]) -> list[Stats | None]:
    """Measure small tensors of one kind together. One that holds a NaN or Inf gives None."""
    with np.errstate(all="ignore"):
        rows = small_tensors.floats(tensors)
        low, high, count = rows.min(1), rows.max(1), rows.shape[1]
        mean = np.where(low == high, low, rows.mean(1))
        std = np.sqrt(np.square(rows - mean[:, None]).mean(1))
        numbers = np.stack([low, high, mean, std, np.hypot(mean, std) * math.sqrt(count)], 1).tolist()
    measured = [
        Stats(tensor.name, count, 0, 0, zeros, *own) if math.isfinite(own[-1]) else None
        for tensor, zeros, own in zip(tensors, (rows == 0).sum(1).tolist(), numbers, strict=True)
    ]
    jobs.advance(count * sum(map(bool, measured)))
    return measured


def _one_by_one(tensors: Sequence[Tensor]) -> list[Stats]:
    """Measure tensors of any size and dtype, a chunk at a time."""
    counts = [tensor.count for tensor in jobs.paced(tensors) if tensor.count]
    in_bulk = len(counts) > 10_000 or sum(counts) >= BULK
    parts: list[list[Part]] = [[] for _ in tensors]
    for number, result in chunks.over_spans(tensors, lambda n, span: list(_parts(tensors[n], span, in_bulk))):
        parts[number] += result
    return [_merged(tensor, own) for tensor, own in jobs.paced(zip(tensors, parts, strict=True))]


def _parts(tensor: Tensor, span: range, in_bulk: bool) -> Iterator[Part]:
    """Yield the statistics of each chunk of a span. `in_bulk` allows the vector loop."""
    dtype = tensor.values.dtype
    for start, bits in chunks.stored(tensor, span):
        if in_bulk and (sums := vector_sums.moments(bits, dtype)):
            square, mean, low, high, zeros = sums[0] / len(bits), sums[1] / len(bits), *sums[2:]
            if low == high or square - mean * mean > square * 1e-4:  # Otherwise too many digits cancel out.
                mean, std = (low, 0.0) if low == high else (mean, math.sqrt(square - mean * mean))
                yield Part(len(bits), low, high, mean, std, int(zeros))
                continue
        yield _part(start, widened(bits, dtype))


def _part(start: int, values: Array) -> Part:
    """Measure one chunk with NumPy. It begins at value number `start` of its tensor."""
    values = chunks.real(values)
    low, high = values.min().item(), values.max().item()
    if math.isfinite(low) and math.isfinite(high):  # A NaN or Inf would show in one of them.
        zeros = int(np.count_nonzero(values == 0)) if low <= 0 <= high else 0
        return Part(len(values), low, high, *_moments(values, low, high), zeros)
    good = np.isfinite(values)
    part = _part(start, values[good]) if good.any() else Part(0, math.inf, -math.inf, 0, 0, 0)
    part.nan = int(np.count_nonzero(np.isnan(values)))
    part.inf, part.first_bad = len(values) - part.finite - part.nan, start + int(good.argmin())
    return part


def _moments(values: Array, low: float, high: float) -> tuple[float, float]:
    """Return the mean and the standard deviation of finite values whose extremes are known."""
    if low == high:
        return float(low), 0.0
    largest = max(-low, high)
    # Integers go down by their minimum first, which is exact; floats by a power of two, so that squares fit.
    origin, exponent = (low, 0) if values.dtype.kind in "iu" else (0, math.frexp(largest)[1])
    shifted = (values - origin).view(f"u{values.itemsize}") if origin else values
    wide = shifted.astype(np.float64)
    if abs(exponent) > 400:
        np.ldexp(wide, -exponent, out=wide)
    else:
        exponent = 0
    mean = float(wide.sum()) / len(wide)
    wide -= mean
    return origin + math.ldexp(mean, exponent), math.ldexp(math.sqrt(float(wide @ wide) / len(wide)), exponent)


def _merged(tensor: Tensor, parts: list[Part]) -> Stats:
    """Combine the statistics of a tensor's chunks."""
    finite = nan = inf = zeros = 0
    for part in parts:
        finite, nan, inf, zeros = finite + part.finite, nan + part.nan, inf + part.inf, zeros + part.zeros
    bad = min(part.first_bad for part in parts if part.first_bad is not None) if nan or inf else None
    first_bad = None if bad is None else chunks.position(bad, tensor.shape)
    if not finite:
        return Stats(tensor.name, tensor.count, nan, inf, first_bad=first_bad)
    low, high, mean, std = parts[0].low, parts[0].high, parts[0].mean, parts[0].std
    if len(parts) > 1:
        low, high = min(part.low for part in parts), max(part.high for part in parts)
        mean = float(low) if low == high else math.fsum(part.mean * (part.finite / finite) for part in parts)
        halves = (
            math.hypot(part.std / 2, part.mean / 2 - mean / 2) * math.sqrt(part.finite / finite) for part in parts
        )
        std = 2 * math.hypot(*halves)
    norm = math.hypot(mean, std) * math.sqrt(finite)
    return Stats(tensor.name, tensor.count, nan, inf, zeros, low, high, mean, std, norm, first_bad)
