"""The rows of an embedding or an output layer that look untrained.

A new token starts near zero or near the mean row. An unused one decays towards zero in an embedding. In an output layer
all the unused ones are pushed the same way, and end as near copies of each other.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorloupe.engine.analysis.rows import as_numbers, norms_of, over_bands, read_rows
from tensorloupe.engine.core.dtypes import item_size
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.kernels.widening import Array
from tensorloupe.engine.support import jobs

NEAR_START = 0.2  # A row is near zero, or near the mean row, within this share of the usual distance.
NEAR_COPY = 0.05  # Rows are near copies within this share of the usual distance from the mean row.
LEAST_COPIES = 4
LEAST_WIDTH = 16  # Shorter rows can be near each other by chance.
_MOST_GROUPS = 4
_SAMPLED_ROWS = 256
_FIRST_COLUMNS = 32


class _Ball(NamedTuple):
    """The rows within a distance of a centre, which look untrained if there are at least `least` of them."""

    centre: Array
    radius: float
    least: int = 1


def untrained_rows(matrix: Tensor) -> list[int]:
    """Return the numbers of the rows that are near zero, near the mean row, or near copies of several others."""
    count, width = matrix.shape
    if width < LEAST_WIDTH:
        return []
    sample = read_rows(matrix, np.unique(np.linspace(0, count - 1, _SAMPLED_ROWS, dtype=int)).tolist())
    sample = sample[np.isfinite(sample).all(axis=1) & sample.any(axis=1)]
    if not len(sample):
        return []
    # The first columns rule out nearly every row, for a fraction of the arithmetic.
    jobs.begin_phase("Checking tokens", matrix.count)
    first_bytes = _FIRST_COLUMNS * item_size(matrix.dtype)
    starts = as_numbers(np.concatenate(over_bands(matrix, lambda band: band[:, :first_bytes].copy())), matrix.dtype)
    with np.errstate(all="ignore"):
        copied = _rows_with_copies(starts > sample[:, :_FIRST_COLUMNS].mean(axis=0))
        rough = _balls(sample[:, :_FIRST_COLUMNS], starts[copied])
        found: set[int] = set()
        for screen, ball in zip(rough, _balls(sample, read_rows(matrix, copied)), strict=True):
            suspects = np.flatnonzero(norms_of(starts - screen.centre) < 2 * screen.radius).tolist()
            if len(inside := _inside(matrix, suspects, ball)) >= ball.least:
                found.update(inside)
    return sorted(found)


def _rows_with_copies(signs: Array) -> list[int]:
    """Return a row from each of the largest groups whose values lie on the same sides of the mean row's."""
    keys = np.packbits(np.pad(signs, ((0, 0), (0, 32 - signs.shape[1]))), axis=1).view(np.uint32).reshape(-1)
    distinct, sizes = np.unique(keys, return_counts=True)
    shared = np.flatnonzero(sizes >= LEAST_COPIES - 1)
    largest = shared[np.argsort(-sizes[shared], kind="stable")[:_MOST_GROUPS]]
    return [int(np.argmax(keys == key)) for key in distinct[largest]]


def _balls(sample: Array, copied: Array) -> list[_Ball]:
    """Return where untrained rows lie, going by a sample of the rows and by those that may have copies."""
    mean = sample.mean(axis=0)
    norm, spread = float(np.median(norms_of(sample))), float(np.median(norms_of(sample - mean)))
    around_copies = (_Ball(row, NEAR_COPY * spread, LEAST_COPIES) for row in copied)
    return [_Ball(np.zeros_like(mean), NEAR_START * norm), _Ball(mean, NEAR_START * spread), *around_copies]


def _inside(matrix: Tensor, numbers: Sequence[int], ball: _Ball) -> list[int]:
    """Return those of some rows that lie in a ball."""
    inside = []
    for first in range(0, len(numbers), _SAMPLED_ROWS):
        some = numbers[first : first + _SAMPLED_ROWS]
        distances = norms_of(read_rows(matrix, some) - ball.centre)
        inside += [number for number, distance in zip(some, distances, strict=True) if distance < ball.radius]
        jobs.breathe()
    return inside
