"""How far apart two tensors of one shape are. NaN at the same position on both sides is no difference."""

import math
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from msgspec import Struct

from tensorloupe.engine.analysis import batches, chunks
from tensorloupe.engine.analysis.statistics import LARGE_INTEGER, measure
from tensorloupe.engine.core import ops
from tensorloupe.engine.core.dtypes import DTYPES, LARGEST_ROUNDING, numpy_dtype
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.kernels import distances
from tensorloupe.engine.kernels.distances import Distances, Tolerance
from tensorloupe.engine.kernels.widening import Array, computable
from tensorloupe.engine.support import jobs

_COMPLEX = ("complex64", "complex128")


class Difference(Struct, gc=False):
    """How two tensors differ. The norms are over the positions that are finite on both sides."""

    max_abs: float = 0.0
    norm_a: float = 0.0
    norm_b: float = 0.0
    norm: float = 0.0  # This is the norm of the difference.
    alignment: float = 1.0  # This is the cosine, where neither norm is 0.
    non_finite: int = 0  # At this many positions, one side has a NaN or Inf and the other has something else.
    within_rounding: bool = True  # Each value is within the two dtypes' rounding of the other.

    @property
    def is_none(self) -> bool:
        return not (self.max_abs or self.non_finite)

    @property
    def is_rounding(self) -> bool:
        """Whether the tensors are equal up to rounding. Values too small for a dtype round to zero, which is a loss."""
        return self.within_rounding and self.norm <= LARGEST_ROUNDING * min(self.norm_a, self.norm_b)

    @property
    def relative_norm(self) -> float | None:
        if self.norm_a:
            return self.norm / self.norm_a
        return None if self.norm else 0.0

    @property
    def cosine(self) -> float | None:
        if not (self.norm_a and self.norm_b):
            return None
        return 1.0 if self.is_none else max(-1.0, min(1.0, self.alignment))


def are_comparable(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and chunks.is_readable(a) and chunks.is_readable(b)


def differences(pairs: Sequence[tuple[Tensor, Tensor]]) -> list[Difference]:
    """Return the difference of each pair of comparable tensors, in order."""
    values = [(a.values, b.values) for a, b in jobs.paced(pairs)]
    totals = _distances([_as_real(a, b) for a, b in jobs.paced(values)])
    return [_difference(a, b, total) for (a, b), total in jobs.paced(zip(values, totals, strict=True))]


def _distances(pairs: Sequence[tuple[Tensor, Tensor]]) -> list[Distances]:
    """Compare pairs of tensors of plain, real values."""
    side_a, side_b = [a for a, _ in pairs], [b for _, b in pairs]

    def look(batch: batches.Batch) -> Iterator[list[Distances]]:
        a, b = pairs[batch.numbers[0]]
        tolerance = _rounding(a.dtype, b.dtype)
        for (_, rows_a), (_, rows_b) in zip(batches.rows(side_a, batch), batches.rows(side_b, batch), strict=True):
            yield distances.of_rows(rows_a, a.dtype, rows_b, b.dtype, tolerance)

    kinds = [((a.dtype, b.dtype), a.count) for a, b in jobs.paced(pairs)]
    return batches.totals(kinds, look, distances.merged, distances.NO_DISTANCES)


def _difference(a: Tensor, b: Tensor, total: Distances) -> Difference:
    max_abs, norm_a, norm_b, norm, cosine, unmatched, beyond_tolerance = total
    has_large_integers = max(norm_a, norm_b) > LARGE_INTEGER and DTYPES[a.dtype].kind == DTYPES[b.dtype].kind == "int"
    if has_large_integers or a.dtype in _COMPLEX or b.dtype in _COMPLEX:
        gaps = measure(ops.elementwise(_gaps, [a, b], "float64"))
        max_abs, norm = (math.inf, math.inf) if gaps.inf else (gaps.largest, gaps.norm or 0.0)
        unmatched, beyond_tolerance = gaps.nan, bool(max_abs or gaps.nan)
    return Difference(max_abs, norm_a, norm_b, norm, cosine, int(unmatched), not beyond_tolerance)


def _as_real(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Return a pair of real tensors with the same norms and cosine. Each complex value becomes two real ones."""
    if a.dtype not in _COMPLEX and b.dtype not in _COMPLEX:
        return a, b

    def parts(side: Tensor, other: Tensor) -> Tensor:
        finite = ops.elementwise(_where_both_finite, [side, other], "complex128")
        return Tensor(side.name, "float64", (2 * side.count,), finite.source)

    return parts(a, b), parts(b, a)


def _where_both_finite(values: Array, other: Array) -> Array:
    values, other = computable(values), computable(other)
    return np.where(np.isfinite(values) & np.isfinite(other), values, 0).astype(np.complex128)


def _gaps(a: Array, b: Array) -> Array:
    """Return |a − b| for complex values or integers. It is NaN where a NaN or Inf has no like on the other side."""
    x, y = computable(a), computable(b)
    if x.dtype.kind in "iu" and y.dtype.kind in "iu":
        if np.promote_types(x.dtype, y.dtype).kind == "f":  # Only Python's integers hold both uint64 and int64.
            return np.asarray(np.abs(x.astype(object) - y.astype(object)), np.float64)
        gaps: Array = np.maximum(x, y) - np.minimum(x, y)
        return gaps.view(f"u{gaps.itemsize}").astype(np.float64)
    x, y = x.astype(np.complex128), y.astype(np.complex128)
    gaps = np.where(np.isfinite(x) & np.isfinite(y), np.abs(x - y), np.nan)
    return np.where((x == y) | (np.isnan(x) & np.isnan(y)), 0.0, gaps)


@cache
def _rounding(*dtypes: str) -> Tolerance:
    """Return how far apart one number's roundings to two different float dtypes can be. Other dtypes have no leeway."""
    if dtypes[0] == dtypes[1] or any(DTYPES[dtype].kind != "float" for dtype in dtypes):
        return distances.NO_TOLERANCE
    import ml_dtypes

    limits = [ml_dtypes.finfo(numpy_dtype(dtype)) for dtype in dtypes]  # type: ignore[no-untyped-call]
    relative = sum(float(limit.eps) for limit in limits) / 2
    return Tolerance(relative, sum(float(limit.smallest_subnormal) for limit in limits) / 2)


def subtracted(a: Tensor, b: Tensor) -> Tensor:
    """Return `b - a` as a lazy tensor."""
    kinds = {DTYPES[tensor.values.dtype].kind for tensor in (a, b)}
    is_narrow = kinds == {"float"} and "float64" not in (a.values.dtype, b.values.dtype)
    real_dtype = "float32" if is_narrow else "float64"
    dtype = "complex128" if "complex" in kinds else real_dtype
    return ops.elementwise(_subtract, [a, b], dtype, dtype)


def _subtract(a: Array, b: Array, dtype: str) -> Array:
    x, y = (computable(side).astype(dtype) for side in (a, b))
    return np.where((x == y) | (np.isnan(x) & np.isnan(y)), 0, y - x).astype(dtype)
