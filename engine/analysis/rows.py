"""The statistics of each row, or each column, of a tensor."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from msgspec import Struct

from tensorloupe.engine.analysis import chunks
from tensorloupe.engine.analysis.layers import Line
from tensorloupe.engine.analysis.statistics import Stats, measure_all
from tensorloupe.engine.core import ops
from tensorloupe.engine.core.dtypes import item_size
from tensorloupe.engine.core.sources.blob import many_reads
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.kernels import moments
from tensorloupe.engine.kernels.widening import Array, widened
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.arithmetic import ceil_div
from tensorloupe.engine.support.errors import TensorloupeError

T = TypeVar("T")

MOST_ROWS = 2_000_000
WIDEST_BAND = 1 << 22  # A longer row is measured as a tensor of its own, a chunk at a time.
MOST_POINTS = 400


class Row(NamedTuple):
    """The statistics of one row. Those that need a finite value are NaN if it has none."""

    number: int
    norm: float
    mean: float
    std: float
    min: float
    max: float
    zeros: int
    non_finite: int


class RowStatistics(Struct, frozen=True, eq=False):
    """An array for each statistic, with an element for each row. As in `Stats`, they are of the finite values."""

    norm: Array
    mean: Array
    std: Array
    min: Array
    max: Array
    zeros: Array
    non_finite: Array

    def __len__(self) -> int:
        return len(self.norm)

    def __getitem__(self, number: int) -> Row:
        return Row(number, *(getattr(self, field).item(number) for field in Row._fields[1:]))

    @classmethod
    def of_each(cls, tensors: Sequence[Tensor]) -> "RowStatistics":
        """Measure tensors, such as the heads of a weight, and return their statistics with a row for each."""
        measured: list[Stats] = measure_all(tensors)
        floats = (np.array([getattr(stats, field) for stats in measured], float) for field in Row._fields[1:6])
        norm, mean, std, low, high = floats
        zeros, non_finite = np.array([(stats.zeros, stats.nan + stats.inf) for stats in measured]).T
        return cls(norm, mean, std, low, high, zeros, non_finite)

    def norm_lines(self) -> list[Line]:
        """Return the norms as a line or, if they are too many to draw, as the extremes of each run of rows."""
        step = ceil_div(len(self), MOST_POINTS)
        starts = list(range(0, len(self), step))
        if step == 1:
            return [Line("", starts, self.norm.tolist(), [])]
        extremes = {f"largest of {step:,}": np.fmax, f"smallest of {step:,}": np.fmin}
        return [Line(role, starts, pick.reduceat(self.norm, starts).tolist(), []) for role, pick in extremes.items()]


def row_statistics(tensor: Tensor, axis: int = 0) -> RowStatistics:
    """Read every value of a tensor, and return the statistics at each index of one axis.

    Args:
        tensor: A tensor with values and at least one axis. Complex values count by their magnitude.
        axis: 0 for rows, and 1 for the columns of a matrix.

    Returns:
        The arrays `norm`, `mean`, `std`, `min`, `max`, `zeros` and `non_finite`.
    """
    matrix = as_rows(tensor, axis)
    count, width = matrix.shape
    jobs.begin_phase("Measuring", matrix.count)
    if width > WIDEST_BAND:
        return RowStatistics.of_each(ops.split(matrix, 0, [1] * count))
    table = np.concatenate(over_bands(matrix, lambda band: moments.table_of_rows(band, matrix.dtype, 0)))
    column = dict(zip(moments.Moments._fields, table.T, strict=True))
    mean, std, low, high = (np.where(column["finite"], column[key], np.nan) for key in ("mean", "std", "low", "high"))
    norm = np.hypot(mean, std) * np.sqrt(column["finite"])
    non_finite = column["nan"] + column["inf"]
    return RowStatistics(norm, mean, std, low, high, column["zeros"].astype(int), non_finite.astype(int))


def as_rows(tensor: Tensor, axis: int) -> Tensor:
    """Return a lazy matrix of real values that has a row for each index of one of a tensor's axes."""
    rank = len(tensor.shape)
    if not (tensor.count and -rank <= axis < rank):
        raise TensorloupeError(
            f"{tensor.name} has no values along an axis {axis}.", "Choose a matrix, and axis 0 or 1."
        )
    if tensor.shape[axis] > MOST_ROWS:
        cause = f"{tensor.name} has more than {MOST_ROWS:,} indexes on that axis, too many to list."
        raise TensorloupeError(cause, "Choose another axis.")
    others = [other for other in range(rank) if other != axis % rank]
    return ops.reshape(ops.permute(chunks.real_values(tensor), [axis, *others]), (tensor.shape[axis], -1))


def over_bands(matrix: Tensor, work: Callable[[Array], T]) -> list[T]:
    """Call `work` on the bytes of each band of a matrix's rows, on several threads, and return the results in order."""
    count, width = matrix.shape
    band = max(1, chunks.CHUNK // width) * width
    span = max(1, max(chunks.SPAN // 4, matrix.source.least_read() // item_size(matrix.dtype)) // band) * band

    def bands(start: int) -> Iterator[Array]:
        for _, data in chunks.stored(matrix, range(start, min(start + span, count * width)), band):
            yield data.reshape(-1, width * item_size(matrix.dtype))

    def over_span(start: int) -> list[T]:
        with many_reads(), np.errstate(all="ignore"):
            return list(map(work, bands(start)))

    return [result for results in jobs.parallel(over_span, range(0, count * width, span)) for result in results]


def read_rows(matrix: Tensor, numbers: Sequence[int]) -> Array:
    """Return some of the rows of a matrix from `as_rows`, as float32."""
    size = matrix.nbytes // len(matrix)
    data = np.empty((len(numbers), size), np.uint8)
    with many_reads():
        matrix.source.read_runs(data.reshape(-1).data, [matrix.offset + number * size for number in numbers], size)
    return as_numbers(data, matrix.dtype)


def as_numbers(rows: Array, dtype: str) -> Array:
    """Return rows of stored bytes as rows of float32."""
    values = np.empty((len(rows), rows.shape[1] // item_size(dtype)), np.float32)
    if len(rows):
        return widened(rows.reshape(-1), dtype, values.reshape(-1)).astype(np.float32, copy=False).reshape(values.shape)
    return values


def norms_of(rows: Array) -> Array:
    """Return the norm of each row of an array."""
    norms: Array = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return norms
