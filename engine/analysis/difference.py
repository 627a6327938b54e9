"""How far apart two tensors of one shape are. NaN at the same position on both sides is no difference."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from tensorloupe.engine.analysis import chunks, small_tensors
from tensorloupe.engine.core import ops
from tensorloupe.engine.core.dtypes import DTYPES, LARGEST_ROUNDING, numpy_dtype
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.kernels import vector_sums
from tensorloupe.engine.kernels.widening import Array, computable, widened
from tensorloupe.engine.support import jobs


class Difference(Struct, gc=False):
    """How two tensors, or two chunks, differ. The norms are over the positions that are finite on both sides."""

    max_abs: float = 0.0
    norm_a: float = 0.0
    norm_b: float = 0.0
    norm: float = 0.0  # This is the norm of the difference.
    alignment: float = 1.0  # This is the cosine, where neither norm is 0.
    non_finite: int = 0  # At this many positions, one side has a NaN or Inf and the other has something else.
    within_rounding: bool = True  # Each value is within the two dtypes' rounding of the other.

    def add(self, other: "Difference") -> None:
        """Take in the difference of a further chunk."""
        self.max_abs = max(self.max_abs, other.max_abs)
        a, b = math.hypot(self.norm_a, other.norm_a), math.hypot(self.norm_b, other.norm_b)
        if a and b:
            self.alignment = sum(part.alignment * (part.norm_a / a) * (part.norm_b / b) for part in (self, other))
        self.norm_a, self.norm_b = a, b
        self.norm = math.hypot(self.norm, other.norm)
        self.non_finite += other.non_finite
        self.within_rounding &= other.within_rounding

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
    kinds = ((small_tensors.kind(a), small_tensors.kind(b)) for a, b in pairs)
    return small_tensors.results(pairs, (both if all(both) else None for both in kinds), _of_pack, _one_by_one)


def _one_by_one(pairs: Sequence[tuple[Tensor, Tensor]]) -> list[Difference]:
    totals = [Difference() for _ in pairs]
    for number, result in chunks.over_spans([a for a, _ in pairs], lambda n, span: _over(*pairs[n], span)):
        totals[number].add(result)
    return totals


def _of_pack(pairs: Sequence[tuple[Tensor, Tensor]]) -> list[Difference | None]:
    """Compare small pairs of one kind together. A pair that holds a NaN or Inf gives None."""
    rounding = _rounding(pairs[0][0].dtype, pairs[0][1].dtype)
    with np.errstate(all="ignore"):
        x, y = (small_tensors.floats(side) for side in zip(*pairs, strict=True))
        delta = np.abs(x - y)
        sums = [*(np.einsum("ij,ij->i", *two) for two in ((x, x), (y, y), (x, y), (delta, delta))), delta.max(1)]
        close = np.asarray((_close(x, y, *rounding) if rounding else x == y).all(1))
    found = [
        _from_sums(*own, within_rounding=is_close) if math.isfinite(own[0] + own[1]) else None
        for own, is_close in zip(np.stack(sums, 1).tolist(), close.tolist(), strict=True)
    ]
    jobs.advance(2 * x.shape[1] * sum(map(bool, found)))
    return found


def _over(a: Tensor, b: Tensor, span: range) -> Difference:
    """Return the difference of two tensors over one span of their values."""
    dtypes = a.values.dtype, b.values.dtype
    total, rounding = Difference(), _rounding(*dtypes)
    for (_, x), (_, y) in zip(chunks.stored(a, span), chunks.stored(b, span), strict=True):
        part = _from_sums(*sums) if (sums := vector_sums.distances(x, dtypes[0], y, dtypes[1])) else None
        may_be_rounding = rounding if total.within_rounding else None
        if not part or (may_be_rounding and not part.is_none):
            x, y = widened(x, dtypes[0]), widened(y, dtypes[1])
        part = part or _carefully(x, y)
        part.within_rounding = part.is_none or bool(may_be_rounding and _close(x, y, *may_be_rounding).all())
        total.add(part)
    return total


def _from_sums(*sums: float, within_rounding: bool = True) -> Difference:
    """Return a difference from the sums of a², b², ab and (a − b)², and the largest |a − b|."""
    aa, bb, ab, dd, largest = sums
    a, b = math.sqrt(aa), math.sqrt(bb)
    return Difference(largest, a, b, math.sqrt(dd), ab / a / b if a and b else 0.0, 0, within_rounding)


def _carefully(x: Array, y: Array) -> Difference:
    """Compare two chunks of any dtypes with NumPy, where the vector loop cannot."""
    if x.dtype.kind in "iu" and y.dtype.kind in "iu":  # float64 cannot tell large integers apart.
        exact = object if np.promote_types(x.dtype, y.dtype).kind == "f" else np.promote_types(x.dtype, y.dtype)
        high, low = np.maximum(x.astype(exact), y.astype(exact)), np.minimum(x.astype(exact), y.astype(exact))
        delta = (high - low if exact is object else (high - low).view(f"u{high.itemsize}")).astype(np.float64)
        return _measured(x.astype(np.float64), y.astype(np.float64), delta, 0)
    wide = np.complex128 if "c" in (x.dtype.kind, y.dtype.kind) else np.float64
    x, y = x.astype(wide), y.astype(wide)
    finite, unmatched = np.isfinite(x) & np.isfinite(y), 0
    if not finite.all():
        unmatched = int(np.count_nonzero(~(finite | (x == y) | (np.isnan(x) & np.isnan(y)))))
        x, y = x[finite], y[finite]
    return _measured(x, y, np.abs(x - y), unmatched)


def _measured(x: Array, y: Array, delta: Array, unmatched: int) -> Difference:
    a, b = _norm(x), _norm(y)
    alignment = float(np.vdot(x / a, y / b).real) if a and b else 0.0
    return Difference(float(delta.max(initial=0)), a, b, _norm(delta), alignment, unmatched)


def _norm(values: Array) -> float:
    """Return the Euclidean norm, scaled so that the squares cannot overflow."""
    largest = float(np.abs(values).max(initial=0))
    return largest * float(np.linalg.norm(values / largest)) if 0 < largest < math.inf else largest


def _rounding(*dtypes: str) -> tuple[float, float] | None:
    """Return the relative and absolute tolerance between two different float dtypes, or None for any others."""
    if dtypes[0] == dtypes[1] or any(DTYPES[dtype].kind != "float" for dtype in dtypes):
        return None
    import ml_dtypes

    limits = [ml_dtypes.finfo(numpy_dtype(dtype)) for dtype in dtypes]  # type: ignore[no-untyped-call]
    return sum(float(each.eps) for each in limits) / 2, sum(float(each.smallest_subnormal) for each in limits) / 2


def _close(x: Array, y: Array, relative: float, absolute: float) -> Array:
    """Return, for each position, whether two values are equal or within the tolerances."""
    close = np.abs(x - y) <= np.maximum(np.abs(x), np.abs(y)) * relative + absolute
    return np.asarray((close & np.isfinite(x) & np.isfinite(y)) | (x == y) | (np.isnan(x) & np.isnan(y)))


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
