"""Exact histograms: every finite value is counted."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from tensorloupe.engine.analysis import chunks
from tensorloupe.engine.analysis.statistics import Stats, measure_all
from tensorloupe.engine.core.dtypes import item_size
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.kernels.widening import Array, widened
from tensorloupe.engine.support import jobs

FINE = 4096
TAIL = 0.001  # the share at either end that a robust range leaves out


class Histogram(Struct, frozen=True, eq=False):
    low: float
    high: float
    counts: Array  # of equal bins; the last includes `high`
    below: int = 0
    above: int = 0

    @property
    def edges(self) -> Array:
        share = np.linspace(0, 1, len(self.counts) + 1)
        return self.low * (1 - share) + self.high * share


def histogram(tensor: Tensor, stats: Stats, bins: int = 128, robust: bool = False) -> Histogram | None:
    """None if there is no finite value. A robust range leaves out the outliers that would squeeze the rest."""
    if stats.min is None or stats.max is None:
        return None
    low, high = _bulk(tensor, stats.min, stats.max) if robust else (stats.min, stats.max)
    if isinstance(stats.min, int) and high - low < 4 * bins and abs(high) < 1 << 50:  # a bin for each integer
        low, high = math.floor(low), math.ceil(high)
        return counted(tensor, low - 0.5, high + 0.5, high - low + 1)
    if float(low) == float(high):
        margin = abs(low) / 100 or 0.5
        return counted(tensor, low - margin, high + margin, 33)
    return counted(tensor, float(low), float(high), min(bins, max(8, 2 * math.isqrt(stats.count))))


def on_one_range(tensors: Sequence[Tensor | None], bins: int = 96) -> list[Histogram | None]:
    """To be overlaid."""
    stats = measure_all([tensor for tensor in tensors if tensor])
    bounds = [float(bound) for each in stats for bound in (each.min, each.max) if bound is not None] or [0]
    margin = 0 if min(bounds) < max(bounds) else abs(bounds[0]) / 100 or 0.5
    low, high = min(bounds) - margin, max(bounds) + margin
    return [counted(tensor, low, high, bins) if tensor and tensor.count else None for tensor in tensors]


def counted(tensor: Tensor, low: float, high: float, bins: int) -> Histogram:
    def binned(chunk: Array, times: Array | None = None) -> Array:
        with np.errstate(all="ignore"):
            values = chunks.real(chunk).astype(np.float64)
            if not np.isfinite(values.sum()):
                finite = np.isfinite(values)
                values, times = values[finite], None if times is None else times[finite]
            places = (values / 2 - low / 2) / (high / 2 - low / 2 or 5e-324) * bins  # halves cannot overflow
        np.clip(places, -1, bins - 1, out=places)
        places += 1 + (values > high)
        return np.bincount(places.astype(np.intp), times, bins + 2).astype(np.int64)

    def count(span: range) -> Array:
        dtype = tensor.values.dtype
        if (item := item_size(dtype)) > 2 or len(span) < chunks.CHUNK:
            return np.asarray(sum(binned(chunk) for _, chunk in chunks.arrays(tensor, span, chunks.CHUNK // 4)))
        patterns = np.arange(256**item).astype(f"u{item}")  # narrow values are few, so each is binned only once
        times = sum(np.bincount(bits, minlength=len(patterns)) for _, bits in chunks.stored(tensor, span))
        return binned(widened(patterns, dtype), np.asarray(times))

    counts = np.sum(jobs.parallel(count, chunks.spans(tensor)), axis=0)
    return Histogram(low, high, counts[1:-1], int(counts[0]), int(counts[-1]))


def _bulk(tensor: Tensor, low: float, high: float) -> tuple[float, float]:
    """The range between the tails, closed in on until it is well resolved."""
    for _ in range(4 if float(low) < float(high) else 0):
        fine = counted(tensor, float(low), float(high), FINE)
        reached = fine.below + np.cumsum(fine.counts)
        total = reached[-1] + fine.above
        first, last = np.minimum(np.searchsorted(reached, [total * TAIL, total * (1 - TAIL)]), FINE - 1)
        low, high = float(fine.edges[first]), float(fine.edges[last + 1])
        if last - first > FINE // 64 or low >= high:
            break
    return low, high
