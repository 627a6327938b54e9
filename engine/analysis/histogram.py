"""Exact histograms, in which every finite value is counted."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from tensorloupe.engine.analysis import chunks
from tensorloupe.engine.analysis.statistics import Stats, measure_all
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.kernels import numbers
from tensorloupe.engine.kernels.bins import count_into_bins
from tensorloupe.engine.kernels.widening import Array
from tensorloupe.engine.support import jobs

FINE_BINS = 4096  # The search for a robust range uses this many bins.
TAIL = 0.001  # A robust range leaves out this share of the values at either end.


class Histogram(Struct, frozen=True, eq=False):
    """The counts in equal bins from `low` to `high`, both included, and of the values `below` and `above` those."""

    low: float
    high: float
    counts: Array
    below: int = 0
    above: int = 0

    @property
    def edges(self) -> Array:
        share = np.linspace(0, 1, len(self.counts) + 1)
        return self.low * (1 - share) + self.high * share


def histogram(tensor: Tensor, stats: Stats, bins: int = 128, robust: bool = False) -> Histogram | None:
    """Return a tensor's histogram, or None if it has no finite value.

    Args:
        tensor: The tensor.
        stats: Its statistics, which give the range.
        bins: The most bins to use, except that a narrow range of integers gets a bin for each.
        robust: Whether to leave out the outliers that would squeeze the rest together.
    """
    if stats.min is None or stats.max is None:
        return None
    low, high = _robust_range(tensor, stats.min, stats.max) if robust else (stats.min, stats.max)
    if isinstance(stats.min, int) and high - low < 4 * bins and abs(high) < 1 << 50:
        low, high = math.floor(low), math.ceil(high)
        return counted(tensor, low - 0.5, high + 0.5, high - low + 1)
    if float(low) == float(high):
        return counted(tensor, *_around(low), 33)
    return counted(tensor, float(low), float(high), min(bins, max(8, 2 * math.isqrt(stats.count))))


def on_one_range(tensors: Sequence[Tensor | None], bins: int = 96) -> list[Histogram | None]:
    """Return histograms with the same bins, so that they can be overlaid. An absent or empty tensor gives None."""
    measured = measure_all([tensor for tensor in tensors if tensor])
    bounds = [float(bound) for stats in measured for bound in (stats.min, stats.max) if bound is not None]
    low, high = min(bounds, default=0), max(bounds, default=0)
    if low == high:
        low, high = _around(low)
    return [counted(tensor, low, high, bins) if tensor and tensor.count else None for tensor in tensors]


def _around(value: float) -> tuple[float, float]:
    """Return a small range with a value in its middle, for a tensor that has only that value."""
    margin = abs(value) / 100 or 0.5
    return value - margin, value + margin


def counted(tensor: Tensor, low: float, high: float, bins: int) -> Histogram:
    """Count a tensor's finite values into equal bins from `low` to `high`."""

    values = chunks.real_values(tensor)

    def count(span: range) -> Array:
        counts, places = np.zeros(bins + 3, np.int64), np.empty(numbers.TILE, np.uint32)
        for _, data in chunks.stored(values, span, chunks.CHUNK // 4):
            wide = numbers.as_float64(*numbers.for_kernels(data, values.dtype))
            count_into_bins(wide.view(np.float64), low, high, places, counts)
        return counts

    below, *in_bins, above, _not_finite = np.sum(jobs.parallel(count, chunks.spans(tensor.count)), axis=0).tolist()
    return Histogram(low, high, np.array(in_bins, np.int64), below, above)


def _robust_range(tensor: Tensor, low: float, high: float) -> tuple[float, float]:
    """Return the range between the tails. Each round counts into finer bins, until the range is well resolved."""
    if float(low) == float(high):
        return low, high
    for _ in range(4):
        fine = counted(tensor, float(low), float(high), FINE_BINS)
        reached = fine.below + np.cumsum(fine.counts)
        total = reached[-1] + fine.above
        first, last = np.minimum(np.searchsorted(reached, [total * TAIL, total * (1 - TAIL)]), FINE_BINS - 1)
        low, high = float(fine.edges[first]), float(fine.edges[last + 1])
        if last - first > FINE_BINS // 64 or low >= high:
            break
    return low, high
