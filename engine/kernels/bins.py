"""Counting values into the bins of a histogram."""

import math

import numpy as np

from tensorloupe.engine.kernels.language import Vector, kernel, require
from tensorloupe.engine.kernels.numbers import TILE


@kernel
def count_into_bins(
    values: Vector[np.float64], low: float, high: float, places: Vector[np.uint32], counts: Vector[np.int64]
) -> None:
    """Add each value to one of `counts`: below `low`, then equal bins up to `high`, then above it, then not finite."""
    require(len(places) == TILE and 4 <= len(counts) < 1 << 30)
    bins = len(counts) - 3
    half_width = max(high / 2 - low / 2, 5e-324)  # The whole width could overflow.
    for first in range(0, len(values), TILE):
        tile = values[first : first + TILE]
        require(len(tile) <= TILE)
        for i in range(len(tile)):
            place = min((tile[i] / 2 - low / 2) / half_width * bins, bins - 1.0) + 1
            if tile[i] < low:
                place = 0.0
            if tile[i] > high:
                place = bins + 1.0
            if not (math.isfinite(tile[i]) and math.isfinite(place)):
                place = bins + 2.0
            places[i] = np.int32(place)
        for i in range(len(tile)):
            counts[places[i]] += 1
