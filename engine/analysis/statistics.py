"""Exact statistics of a tensor, in one pass. They agree with float64 arithmetic, and are never sampled."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import islice
from typing import ClassVar

import numpy as np
from msgspec import Struct, structs

from tensorloupe.engine.analysis import batches, chunks
from tensorloupe.engine.core import ops
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.tensor import Tensor, announce_reading
from tensorloupe.engine.kernels import moments
from tensorloupe.engine.kernels.moments import Moments
from tensorloupe.engine.kernels.numbers import Array
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.text import number_text
from tensorloupe.engine.weights.splits import by_expert

LARGE_INTEGER = 1 << 40  # Beyond this, float64 blurs the spread of integers, and in the end the integers themselves.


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
    zero_run_limit: int | None = None  # Where this is known, no run of zeros is longer.
    expert_norms: tuple[float | None, ...] = ()  # A stack of experts' matrices has the norm of each.

    @property
    def largest(self) -> float:
        """The largest finite magnitude."""
        return max(abs(self.min or 0), abs(self.max or 0))

    def cells(self) -> list[str]:
        """Return the texts of a table's row, in the order of `HEADER`."""
        numbers = self.min, self.max, self.mean, self.std, self.norm, self.zeros, self.nan, self.inf
        return [self.name, *map(number_text, numbers)]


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
    announce_reading(wanted)
    jobs.begin_phase("Measuring", sum(tensor.count for tensor in wanted))
    known |= {stats.name: stats for stats in measure_all(wanted)}
    return {tensor.name: known[tensor.name] for tensor in readable}


def measure_all(tensors: Sequence[Tensor]) -> list[Stats]:
    """Return the statistics of each tensor, in order."""
    # A stack is measured expert by expert, so that one pass gives their norms too.
    stacks = {
        number: split.parts()
        for number, tensor in enumerate(jobs.paced(tensors))
        if len(tensor.shape) == 3 and tensor.count and (split := by_expert(tensor))
    }
    parts = (part for number, tensor in enumerate(jobs.paced(tensors)) for part in stacks.get(number, (tensor,)))
    totals = iter(_moments([chunks.real_values(part) for part in parts]))
    return [
        _of_stack(tensor, list(islice(totals, len(tensor)))) if number in stacks else _stats(tensor, next(totals))
        for number, tensor in enumerate(jobs.paced(tensors))
    ]


def _of_stack(tensor: Tensor, experts: list[Moments]) -> Stats:
    size = tensor.count // len(experts)
    placed = (expert._replace(first_bad=expert.first_bad + number * size) for number, expert in enumerate(experts))
    norms = tuple(_norm(expert) if expert.finite else None for expert in experts)
    return structs.replace(_stats(tensor, reduce(moments.merged, placed)), expert_norms=norms, zero_run_limit=None)


def _norm(total: Moments) -> float:
    return math.hypot(total.mean, total.std) * math.sqrt(total.finite)


def _moments(tensors: Sequence[Tensor]) -> list[Moments]:
    """Measure tensors of plain, real values."""

    def look(batch: batches.Batch) -> Iterator[list[Moments]]:
        dtype = tensors[batch.numbers[0]].dtype
        for start, rows in batches.rows(tensors, batch):
            yield moments.of_rows(rows, dtype, start)

    kinds = [(tensor.dtype, tensor.count) for tensor in jobs.paced(tensors)]
    return batches.totals(kinds, look, moments.merged, moments.NO_MOMENTS)


def _stats(tensor: Tensor, total: Moments) -> Stats:
    nan, inf, first_bad_index, finite, zeros, zero_blocks, low, high, mean, std = total
    first_bad = chunks.position(int(first_bad_index), tensor.shape) if nan or inf else None
    if not finite:
        return Stats(tensor.name, tensor.count, int(nan), int(inf), first_bad=first_bad)
    if DTYPES[(tensor.decoded or tensor).dtype].kind in ("int", "bool"):
        low, high = int(low), int(high)
        if max(-low, high) > LARGE_INTEGER:
            low, high, mean, std = _of_large_integers(tensor.values)
    norm = _norm(total)
    # A run of zeros covers some whole blocks, and less than a block at either end.
    zero_run_limit = (int(zero_blocks) + 2) * moments.ZERO_BLOCK - 2
    count = int(finite + nan + inf)
    return Stats(
        tensor.name, count, int(nan), int(inf), int(zeros), low, high, mean, std, norm, first_bad, zero_run_limit
    )


def _of_large_integers(tensor: Tensor) -> tuple[int, int, float, float]:
    """Return the exact minimum and maximum, and the mean and std as measured from that minimum."""
    extremes = [(int(values.min()), int(values.max())) for _, values in chunks.arrays(tensor, range(tensor.count))]
    low, high = min(low for low, _ in extremes), max(high for _, high in extremes)
    [shifted] = _moments([ops.elementwise(_above, [tensor], "uint64", low)])
    return low, high, low + shifted.mean, shifted.std


def _above(values: Array, low: int) -> Array:
    return (values - low).view(np.uint64)
