"""Weighted sums of tensors."""

import numpy as np

from tensorloupe.engine.kernels.language import Vector, kernel, require
from tensorloupe.engine.kernels.numbers import TILE, Encoding, load


@kernel
def add_difference(
    total: Vector[np.float64],
    origin: Vector[np.float32],
    data: Vector[np.uint8],
    encoding: Encoding,
    weight: float,
    scratch: Vector[np.float32],
) -> None:
    """Add `weight * (data - origin)` to `total`. Equal values add nothing, even if they are infinite."""
    require(len(scratch) == TILE and len(origin) == len(total))
    for first in range(0, len(total), TILE):
        tile = scratch[: min(len(total) - first, TILE)]
        load(data, encoding, first, tile)
        sums, starts = total[first : first + len(tile)], origin[first : first + len(tile)]
        require(len(sums) == len(tile) and len(starts) == len(tile))
        for i in range(len(tile)):
            sums[i] += 0.0 if tile[i] == starts[i] else weight * (np.float64(tile[i]) - np.float64(starts[i]))


@kernel
def add_decoded(
    total: Vector[np.float32], data: Vector[np.uint8], encoding: Encoding, scratch: Vector[np.float32]
) -> None:
    """Add the values whose bytes are in `data` to `total`."""
    require(len(scratch) == TILE)
    for first in range(0, len(total), TILE):
        tile = scratch[: min(len(total) - first, TILE)]
        load(data, encoding, first, tile)
        sums = total[first : first + len(tile)]
        require(len(sums) == len(tile))
        for i in range(len(tile)):
            sums[i] += tile[i]


@kernel
def subtract(
    out: Vector[np.float32],
    data: Vector[np.uint8],
    encoding: Encoding,
    other: Vector[np.uint8],
    other_encoding: Encoding,
    scratch: Vector[np.float32],
) -> None:
    """Fill `out` with the values whose bytes are in `data`, less those whose bytes are in `other`."""
    require(len(scratch) == TILE)
    for first in range(0, len(out), TILE):
        tile = scratch[: min(len(out) - first, TILE)]
        results = out[first : first + len(tile)]
        load(data, encoding, first, results)
        load(other, other_encoding, first, tile)
        require(len(results) == len(tile))
        for i in range(len(tile)):
            results[i] -= tile[i]
