"""How far apart two arrays of any real dtypes are, in one pass, in float64."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tensorloupe.engine.kernels.language import Matrix, Vector, inlined, kernel, larger, require, summing
from tensorloupe.engine.kernels.moments import difference, length, safe_scale
from tensorloupe.engine.kernels.numbers import (
    ENCODINGS,
    TILE,
    Array,
    Encoding,
    as_float64,
    for_kernels,
    load,
    load_wide,
    tiles,
)


class Distances(NamedTuple):
    """A comparison of two sets of values. The fields are all floats, so that they fit one row of an array.

    The first five cover the positions that are finite on both sides.
    """

    max_abs: float
    norm_a: float
    norm_b: float
    norm: float  # This is the norm of the difference.
    cosine: float  # It is 0 if either norm is.
    unmatched: float  # This counts the positions where a NaN or Inf has no like on the other side.
    beyond_tolerance: float  # It is 0 only if every value is within the tolerance of its partner.


class Tolerance(NamedTuple):
    """How far apart two values may be: a share of the larger magnitude, plus a fixed amount."""

    relative: float
    absolute: float


NO_DISTANCES = Distances(0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
NO_TOLERANCE = Tolerance(0.0, 0.0)

_SMALLEST_SAFE_SQUARE = 2.0**-800


def of_rows(stored_a: Array, dtype_a: str, stored_b: Array, dtype_b: str, tolerance: Tolerance) -> list[Distances]:
    """Compare each row of one matrix of real values' bytes with that row of another."""
    (a, encoding_a), (b, encoding_b) = for_kernels(stored_a, dtype_a), for_kernels(stored_b, dtype_b)
    results = np.empty((len(a), len(Distances._fields)))
    if max(encoding_a.size, encoding_b.size) == 8:
        a, b, wide = as_float64(a, encoding_a), as_float64(b, encoding_b), ENCODINGS["float64"]
        compare_wide(a, wide, b, wide, tolerance, *tiles.wide, results)
    else:
        compare(a, encoding_a, b, encoding_b, tolerance, *tiles.narrow, results)
    return list(map(Distances._make, results.tolist()))


@kernel
def compare(
    rows_a: Matrix[np.uint8],
    encoding_a: Encoding,
    rows_b: Matrix[np.uint8],
    encoding_b: Encoding,
    tolerance: Tolerance,
    scratch_a: Vector[np.float32],
    scratch_b: Vector[np.float32],
    results: Matrix[np.float64],
) -> None:
    """Measure how each pair of rows differs, in float32, into its row of `results`."""
    _compare_rows(load, rows_a, encoding_a, rows_b, encoding_b, tolerance, scratch_a, scratch_b, results)


@kernel
def compare_wide(
    rows_a: Matrix[np.uint8],
    encoding_a: Encoding,
    rows_b: Matrix[np.uint8],
    encoding_b: Encoding,
    tolerance: Tolerance,
    scratch_a: Vector[np.float64],
    scratch_b: Vector[np.float64],
    results: Matrix[np.float64],
) -> None:
    """Do as `compare` does, in float64."""
    _compare_rows(load_wide, rows_a, encoding_a, rows_b, encoding_b, tolerance, scratch_a, scratch_b, results)


@inlined
def _compare_rows(
    load_tile: Callable[..., None],
    rows_a: Array,
    encoding_a: Encoding,
    rows_b: Array,
    encoding_b: Encoding,
    tolerance: Tolerance,
    scratch_a: Array,
    scratch_b: Array,
    results: Array,
) -> None:
    require(len(scratch_a) == len(scratch_b) == TILE)
    count = rows_a.shape[1] // encoding_a.size
    for row in range(len(rows_a)):
        total = NO_DISTANCES
        for first in range(0, count, TILE):
            size = min(count - first, TILE)
            a, b = scratch_a[:size], scratch_b[:size]
            load_tile(rows_a[row], encoding_a, first, a)
            load_tile(rows_b[row], encoding_b, first, b)
            # One value beyond the tolerance settles that question, which saves a pass over the other tiles.
            total = merged(total, _compare_tiles(a, b, NO_TOLERANCE if total.beyond_tolerance else tolerance))
        for field in range(len(total)):
            results[row, field] = total[field]


@inlined
def merged(x: Distances, y: Distances) -> Distances:
    """Return the comparison of two sets of positions together."""
    norm_a, norm_b = length(x.norm_a, y.norm_a, 0.0), length(x.norm_b, y.norm_b, 0.0)
    cosine = 0.0
    if norm_a and norm_b:
        cosine = x.cosine * (x.norm_a / norm_a) * (x.norm_b / norm_b)
        cosine += y.cosine * (y.norm_a / norm_a) * (y.norm_b / norm_b)
    max_abs, norm = max(x.max_abs, y.max_abs), length(x.norm, y.norm, 0.0)
    beyond_tolerance = max(x.beyond_tolerance, y.beyond_tolerance)
    return Distances(max_abs, norm_a, norm_b, norm, cosine, x.unmatched + y.unmatched, beyond_tolerance)


@inlined
def _compare_tiles(a: Array, b: Array, tolerance: Tolerance) -> Distances:
    """Compare two arrays, which may be overwritten."""
    require(len(a) == len(b))
    unmatched, scale_a, scale_b, scale_d = 0, 1.0, 1.0, 1.0
    aa, bb, ab, dd, max_abs = _sums(a, b, 1.0, 1.0, 1.0)
    is_tiny = min(aa, bb) < _SMALLEST_SAFE_SQUARE or safe_scale(max_abs) != 1
    if not math.isfinite(aa + bb + dd) or (is_tiny and a.itemsize == 8):
        unmatched = _clear_non_finite(a, b)
        scale_a, scale_b, scale_d = _safe_scales(a, b)
        aa, bb, ab, dd, max_abs = _sums(a, b, scale_a, scale_b, scale_d)
    root_a, root_b = math.sqrt(aa), math.sqrt(bb)
    cosine = ab / root_a / root_b if root_a and root_b else 0.0
    is_close = not unmatched and (not max_abs or (tolerance.relative > 0 and _are_close(a, b, tolerance)))
    norm_a, norm_b, norm = root_a / scale_a, root_b / scale_b, math.sqrt(dd) / scale_d
    return Distances(max_abs, norm_a, norm_b, norm, cosine, float(unmatched), 0.0 if is_close else 1.0)


@summing
def _sums(
    a: Array, b: Array, scale_a: float, scale_b: float, scale_d: float
) -> tuple[float, float, float, float, float]:
    """Return a·a, b·b, a·b and d·d after scaling, and the largest |d| before it, where d is a − b."""
    aa = bb = ab = dd = max_abs = 0.0
    for i in range(len(a)):
        gap = difference(a[i], b[i])
        x, y, d = _product(a[i], scale_a), _product(b[i], scale_b), _product(gap, scale_d)
        aa += x * x
        bb += y * y
        ab += x * y
        dd += d * d
        max_abs = larger(max_abs, abs(gap))
    return aa, bb, ab, dd, max_abs


@inlined
def _product(value: float, scale: float) -> float:
    """Return `value * scale`, in a way that a `@summing` function cannot reorder."""
    return np.float64(value) * scale


@inlined
def _clear_non_finite(a: Array, b: Array) -> int:
    """Zero both sides wherever either is NaN or Inf, and return at how many of those positions they differed."""
    unmatched = 0
    for i in range(len(a)):
        if not (math.isfinite(a[i]) and math.isfinite(b[i])):
            if a[i] != b[i] and not (math.isnan(a[i]) and math.isnan(b[i])):
                unmatched += 1
            a[i] = b[i] = 0
    return unmatched


@inlined
def _safe_scales(a: Array, b: Array) -> tuple[float, float, float]:
    if a.itemsize < 8:
        return 1.0, 1.0, 1.0
    largest_a = largest_b = largest_d = 0.0
    for i in range(len(a)):
        largest_a, largest_b = larger(largest_a, abs(a[i])), larger(largest_b, abs(b[i]))
        largest_d = larger(largest_d, abs(a[i] - b[i]))
    return safe_scale(largest_a), safe_scale(largest_b), safe_scale(largest_d)


@inlined
def _are_close(a: Array, b: Array, tolerance: Tolerance) -> bool:
    relative, absolute = a.dtype.type(tolerance.relative), a.dtype.type(tolerance.absolute)
    are_close = True
    for i in range(len(a)):
        are_close &= abs(a[i] - b[i]) <= larger(abs(a[i]), abs(b[i])) * relative + absolute
    return are_close
