"""A tensor as a picture: a heat map of any part of it, or its convolution kernels side by side."""

import math

import numpy as np
from msgspec import Struct

from tensorloupe.engine.analysis import chunks
from tensorloupe.engine.analysis.planes import Plane
from tensorloupe.engine.core import ops
from tensorloupe.engine.core.dtypes import item_size
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.kernels.widening import Array, computable
from tensorloupe.engine.support import jobs

BAND = 1 << 20  # values read at a time
FILTERS_SHOWN, CHANNELS_SHOWN = 256, 16


class Pooled(Struct, frozen=True, eq=False):
    """Each cell has the value of largest magnitude in its block, and NaN if there is one, so that nothing hides."""

    rows: range  # its step is a block's height
    columns: range
    values: Array


def pooled(plane: Plane, rows: range, columns: range, most_rows: int, most_columns: int) -> Pooled:
    down, across = (-(-len(indexes) // max(1, most)) for indexes, most in ((rows, most_rows), (columns, most_columns)))
    values = plane.tensor.values
    budget = max(BAND, plane.part(rows, columns).source.least_read() // item_size(values.dtype) // 2)
    width = min(len(columns), budget)
    height = budget // width
    band = max(down, height - height % down)
    shape = -(-len(rows) // down), -(-len(columns) // across)
    high, low = np.full(shape, -np.inf), np.full(shape, np.inf)

    def pool(top: int) -> None:
        """A band is whole blocks, so threads never share a cell."""
        bottom = min(top + band, len(rows))
        for row in range(top, bottom, height):
            for column in range(0, len(columns), width):
                part = plane.part(rows[row : min(row + height, bottom)], columns[column : column + width])
                tile = chunks.real(computable(part.numpy()))
                edges = np.maximum(np.arange(-(column % across), tile.shape[1], across), 0)
                for extreme, cells in ((np.maximum, high), (np.minimum, low)):
                    reduced = extreme.reduceat(_over_rows(extreme, tile, down), edges, axis=1)
                    target = cells[row // down :, column // across :][: len(reduced), : len(edges)]
                    extreme(target, reduced, out=target)
                jobs.advance(tile.size)

    jobs.begin_phase("Drawing the map", len(rows) * len(columns))
    jobs.parallel(pool, range(0, len(rows), band))
    return Pooled(rows[::down], columns[::across], np.where(high >= -low, high, low))


def _over_rows(extreme: np.ufunc, tile: Array, down: int) -> Array:
    whole = len(tile) - len(tile) % down
    parts = [extreme.reduce(tile[:whole].reshape(-1, down, tile.shape[1]), axis=1)] if whole else []
    return np.concatenate(parts + ([extreme.reduce(tile[whole:], axis=0, keepdims=True)] if whole < len(tile) else []))


class Filters(Struct, frozen=True, eq=False):
    """`picture` is masked between the kernels. With three input channels it has a last axis of red, green and blue."""

    picture: Array
    cell: tuple[int, int]  # the height and width of a kernel with its gap
    across: int  # kernels to a row
    shown: range  # of the filters


def filters(tensor: Tensor, first: int = 0) -> Filters:
    """One or three input channels give a square of filters; more give a row per filter and a column per channel."""
    outputs, inputs, height, width = tensor.shape
    is_square = inputs in (1, 3)
    shown = range(outputs)[first : first + (FILTERS_SHOWN if is_square else CHANNELS_SHOWN)]
    ranges = (shown, range(min(inputs, CHANNELS_SHOWN)), range(height), range(width))
    kernels = chunks.real(computable(ops.box(tensor, ranges).numpy())).astype(np.float64)
    across = math.isqrt(len(shown) - 1) + 1 if is_square else kernels.shape[1]
    cells = kernels.transpose(0, 2, 3, 1) if inputs == 3 else kernels.reshape(-1, height, width, 1)
    if inputs == 3:  # each on its own scale, as such pictures are usually drawn
        cells = np.nan_to_num(cells, posinf=0, neginf=0)
        cells = 0.5 + cells / np.maximum(np.abs(cells).max(axis=(1, 2, 3), keepdims=True), 1e-300) / 2
    picture = np.ma.MaskedArray(
        np.zeros((-(-len(cells) // across) * (height + 1), across * (width + 1), cells.shape[3])), True
    )
    for number, cell in enumerate(cells):
        top, left = number // across * (height + 1), number % across * (width + 1)
        picture[top : top + height, left : left + width] = cell
    return Filters(picture if inputs == 3 else picture[..., 0], (height + 1, width + 1), across, shown)
