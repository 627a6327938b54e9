"""Looking at a few tensors at a time: their statistics, measured once, and their single values."""

import re
from collections.abc import Iterable, Sequence

from tensorloupe.engine.analysis.chunks import is_readable
from tensorloupe.engine.analysis.histogram import histogram
from tensorloupe.engine.analysis.planes import Plane
from tensorloupe.engine.analysis.statistics import Stats, measure, measure_all
from tensorloupe.engine.core.tensor import Tensor, announce_reading
from tensorloupe.engine.kernels.widening import Array, computable
from tensorloupe.engine.support import jobs

SPARKLINE_BINS = 24


def measure_once(tensor: Tensor, known: dict[str, Stats]) -> Stats:
    """Return a tensor's statistics from `known`, after adding them if they are not there.

    Raises:
        TensorloupeError: The tensor cannot be read, or its file has changed since it was opened.
    """
    for leaf in tensor.source.leaves():
        leaf.read(0, 0)  # This raises for a file that has changed, for which `known` no longer stands.
    if tensor.name not in known:
        announce_reading([tensor])
        jobs.begin_phase("Measuring", tensor.count)
        known[tensor.name] = measure(tensor)
    return known[tensor.name]


def measure_missing(tensors: Iterable[Tensor], known: dict[str, Stats]) -> None:
    """Add to `known` the statistics of those tensors that it lacks and that can be read."""
    missing = [tensor for tensor in tensors if tensor.name not in known and is_readable(tensor)]
    known |= {stats.name: stats for stats in measure_all(missing)}


def sparkline(tensor: Tensor, stats: Stats | None) -> list[float]:
    """Return the bars of a small histogram, the tallest being 1. There are none without statistics or finite values."""
    counted = histogram(tensor, stats, SPARKLINE_BINS) if stats else None
    if counted is None or not counted.counts.any():
        return []
    bars: list[float] = (counted.counts / counted.counts.max()).tolist()
    return bars


def read_cells(plane: Plane, rows: range, columns: range) -> Array:
    """Return the values in a rectangle of a plane, in a dtype that NumPy can compute with and print."""
    return computable(plane.part(rows, columns).numpy())


def parse_index(text: str, shape: Sequence[int]) -> tuple[int, ...] | None:
    """Return the position that a text such as `3, -1` names, or None if that is not within the shape.

    A negative index counts from the end, and the axes that are left out get 0.
    """
    typed = [int(number) for number in re.findall("-?[0-9]{1,18}", text)]
    if not 0 < len(typed) <= len(shape):
        return None
    indexes = typed + [0] * (len(shape) - len(typed))
    if not all(-length <= index < length for index, length in zip(indexes, shape, strict=True)):
        return None
    return tuple(index % length for index, length in zip(indexes, shape, strict=True))
