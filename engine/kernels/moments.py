"""The statistics of any real dtype in one pass, in float64."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tensorloupe.engine.kernels.language import Matrix, Vector, inlined, kernel, larger, require, smaller, summing
from tensorloupe.engine.kernels.numbers import TILE, Array, Encoding, for_kernels, load, load_wide, tiles

ZERO_BLOCK = 32


class Moments(NamedTuple):
    """The statistics of some values. The counts are floats too, so that all the fields fit one row of an array."""

    nan: float
    inf: float
    first_bad: float  # This is the index of the first NaN or Inf, or infinity if there is none.
    finite: float
    zeros: float
    zero_blocks: float  # This counts the blocks of `ZERO_BLOCK` values that are all zero.
    low: float
    high: float
    mean: float
    std: float


NO_MOMENTS = Moments(0.0, 0.0, math.inf, 0.0, 0.0, 0.0, math.inf, -math.inf, 0.0, 0.0)


def of_rows(stored: Array, dtype: str, start: int) -> list[Moments]:
    """Return the statistics of each row of a matrix of real values' bytes. A row's first value has index `start`."""
    return list(map(Moments._make, table_of_rows(stored, dtype, start).tolist()))


def table_of_rows(stored: Array, dtype: str, start: int) -> Array:
    """Return what `of_rows` does as an array, with a column for each field of `Moments`."""
    rows, encoding = for_kernels(stored, dtype)
    results = np.empty((len(rows), len(Moments._fields)))
    if encoding.size == 8:
        measure_wide(rows, encoding, start, tiles.wide[0], results)
    else:
        measure(rows, encoding, start, tiles.narrow[0], results)
    return results


@kernel
def measure(
    rows: Matrix[np.uint8], encoding: Encoding, start: int, scratch: Vector[np.float32], results: Matrix[np.float64]
) -> None:
    """Write the statistics of each row, read as float32, into its row of `results`."""
    _measure_rows(load, rows, encoding, start, scratch, results)


@kernel
def measure_wide(
    rows: Matrix[np.uint8], encoding: Encoding, start: int, scratch: Vector[np.float64], results: Matrix[np.float64]
) -> None:
    """Do as `measure` does, in float64."""
    _measure_rows(load_wide, rows, encoding, start, scratch, results)


@inlined
def _measure_rows(
    load_tile: Callable[..., None], rows: Array, encoding: Encoding, start: int, scratch: Array, results: Array
) -> None:
    require(len(scratch) == TILE)
    count = rows.shape[1] // encoding.size
    for row in range(len(rows)):
        total = NO_MOMENTS
        for first in range(0, count, TILE):
            tile = scratch[: min(count - first, TILE)]
            load_tile(rows[row], encoding, first, tile)
            total = merged(total, _measure_tile(tile, start + first))
        for field in range(len(total)):
            results[row, field] = total[field]


@inlined
def merged(a: Moments, b: Moments) -> Moments:
    """Return the statistics of two sets of values together."""
    finite = a.finite + b.finite
    mean, std = (a.mean, a.std) if a.finite else (b.mean, b.std)
    if a.finite and b.finite:
        root_a, root_b = math.sqrt(a.finite / finite), math.sqrt(b.finite / finite)
        half_gap = b.mean / 2 - a.mean / 2  # The whole gap could overflow.
        half_step = half_gap * (b.finite / finite)
        mean = a.mean + half_step + half_step
        std = length(a.std * root_a, b.std * root_b, half_gap * (2 * root_a * root_b))
    low, high = min(a.low, b.low), max(a.high, b.high)
    first_bad = min(a.first_bad, b.first_bad)
    zeros, zero_blocks = a.zeros + b.zeros, a.zero_blocks + b.zero_blocks
    return Moments(a.nan + b.nan, a.inf + b.inf, first_bad, finite, zeros, zero_blocks, low, high, mean, std)


@inlined
def length(x: float, y: float, z: float) -> float:
    """Return the length of a vector, as `math.hypot` would if kernels could call it."""
    scale = safe_scale(max(abs(x), abs(y), abs(z)))
    x, y, z = x * scale, y * scale, z * scale
    return math.sqrt(x * x + y * y + z * z) / scale


@inlined
def safe_scale(largest: float) -> float:
    """Return a power of two by which to multiply numbers of this size, so that their squares fit float64."""
    if largest > 2.0**400:
        return 2.0**-600
    if 0 < largest < 2.0**-400:
        return 2.0**600
    return 1.0


@inlined
def _measure_tile(tile: Array, start: int) -> Moments:
    """Return the statistics of at least one value. The array may be overwritten."""
    origin = np.float64(tile[0])
    total, squares, low, high, zeros = _sums(tile, origin)
    zero_blocks = _zero_blocks(tile) if zeros >= ZERO_BLOCK else 0.0
    if math.isfinite(squares) and safe_scale(max(-low, high)) == 1:
        mean, std = _mean_and_std(origin, total, squares, len(tile))
        return Moments(0.0, 0.0, math.inf, float(len(tile)), zeros, zero_blocks, low, high, mean, std)
    return _measure_unusual_tile(tile, start, zero_blocks)


@inlined
def _measure_unusual_tile(tile: Array, start: int, zero_blocks: float) -> Moments:
    """Measure values among which are NaN or Inf, or whose squares float64 cannot hold."""
    nan, finite, zeros, first_bad, low, high = 0.0, 0, 0.0, math.inf, math.inf, -math.inf
    for i in range(len(tile)):
        value = tile[i]
        if math.isfinite(value):
            tile[finite] = value
            finite += 1
            zeros += value == 0
            low, high = min(low, value), max(high, value)
        else:
            nan += math.isnan(value)
            first_bad = min(first_bad, float(start + i))
    mean = std = 0.0
    if finite:
        scale = safe_scale(max(-low, high))
        values = tile[:finite]
        for i in range(len(values)):
            values[i] *= scale
        origin = np.float64(values[0])
        total, squares, _, _, _ = _sums(values, origin)
        mean, std = _mean_and_std(origin, total, squares, finite)
        mean, std = mean / scale, std / scale
    return Moments(nan, len(tile) - finite - nan, first_bad, float(finite), zeros, zero_blocks, low, high, mean, std)


@inlined
def _zero_blocks(values: Array) -> float:
    count = 0
    for first in range(0, len(values) - ZERO_BLOCK + 1, ZERO_BLOCK):
        block = values[first : first + ZERO_BLOCK]
        require(len(block) == ZERO_BLOCK)
        has_nonzero = False
        for i in range(ZERO_BLOCK):
            has_nonzero |= block[i] != 0
        count += not has_nonzero
    return float(count)


@summing
def _sums(values: Array, origin: float) -> tuple[float, float, float, float, float]:
    """Return the sums of the distances from `origin` and of their squares, the extremes, and the number of zeros.

    With one of the values as the origin, the variance loses at most a few digits, however large the mean is.
    """
    total, squares, low, high, zeros = 0.0, 0.0, values[0], values[0], np.int32(0)
    for i in range(len(values)):
        distance = difference(values[i], origin)
        total += distance
        squares += distance * distance
        low, high = smaller(low, values[i]), larger(high, values[i])
        zeros = np.int32(zeros + (values[i] == 0))
    return total, squares, np.float64(low), np.float64(high), np.float64(zeros)


@inlined
def difference(a: float, b: float) -> float:
    """Return `a - b` in float64, in a way that a `@summing` function cannot reorder."""
    return np.float64(a) - np.float64(b)


@inlined
def _mean_and_std(origin: float, total: float, squares: float, count: int) -> tuple[float, float]:
    offset = total / count
    return origin + offset, math.sqrt(max(0.0, squares / count - offset * offset))
