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
from tensorloupe.engine.support.arithmetic import ceil_div

BAND = 1 << 20  # A thread reads this many values at a time.
FILTERS_SHOWN, CHANNELS_SHOWN = 256, 16


class Pooled(Struct, frozen=True, eq=False):
    """A heat map. Each cell has the value of largest magnitude in its block, or NaN if there is one, so nothing hides.

    `rows` and `columns` are the indexes at which the blocks start, so their steps are a block's height and width.
    """

    rows: range
    columns: range
    values: Array


def pooled(plane: Plane, rows: range, columns: range, most_rows: int, most_columns: int) -> Pooled:
    """Return a heat map of some rows and columns of a plane, with at most `most_rows` by `most_columns` cells."""
    block_height = ceil_div(len(rows), max(1, most_rows))
    block_width = ceil_div(len(columns), max(1, most_columns))
    # A tile is what is read at once. A band is what one thread takes, and is whole blocks, so no two share a cell.
    tile_size = max(BAND, plane.part(rows, columns).source.least_read() // item_size(plane.tensor.values.dtype) // 2)
    tile_width = min(len(columns), tile_size)
    tile_height = tile_size // tile_width
    band_height = max(block_height, tile_height - tile_height % block_height)
    shape = ceil_div(len(rows), block_height), ceil_div(len(columns), block_width)
    high, low = np.full(shape, -np.inf), np.full(shape, np.inf)

    def pool_tile(tile: Array, row: int, column: int) -> None:
        block_starts = chunks.block_starts(column, tile.shape[1], block_width)
        for extreme, cells in ((np.maximum, high), (np.minimum, low)):
            reduced = extreme.reduceat(_reduce_rows(extreme, tile, block_height), block_starts, axis=1)
            target = cells[row // block_height :, column // block_width :][: len(reduced), : len(block_starts)]
            extreme(target, reduced, out=target)

    def pool_band(top: int) -> None:
        bottom = min(top + band_height, len(rows))
        for row in range(top, bottom, tile_height):
            for column in range(0, len(columns), tile_width):
                part = plane.part(rows[row : min(row + tile_height, bottom)], columns[column : column + tile_width])
                pool_tile(chunks.real(computable(part.numpy())), row, column)
                jobs.advance(part.count)

    jobs.begin_phase("Drawing the map", len(rows) * len(columns))
    jobs.parallel(pool_band, range(0, len(rows), band_height))
    return Pooled(rows[::block_height], columns[::block_width], np.where(high >= -low, high, low))


def _reduce_rows(extreme: np.ufunc, tile: Array, block_height: int) -> Array:
    """Reduce every `block_height` rows of a tile to one. The last block may be shorter."""
    whole = len(tile) - len(tile) % block_height
    parts = []
    if whole:
        parts.append(extreme.reduce(tile[:whole].reshape(-1, block_height, tile.shape[1]), axis=1))
    if whole < len(tile):
        parts.append(extreme.reduce(tile[whole:], axis=0, keepdims=True))
    return np.concatenate(parts)


class Filters(Struct, frozen=True, eq=False):
    """A convolution's kernels, side by side.

    Attributes:
        picture: An array that is masked between the kernels. With three input channels, its last axis is colour.
        cell: The height and width of a kernel with its gap.
        across: The number of kernels in a row.
        shown: The filters that are in the picture.
    """

    picture: Array
    cell: tuple[int, int]
    across: int
    shown: range


def filters(tensor: Tensor, first: int = 0) -> Filters:
    """Return a picture of a convolution's filters, from number `first` on.

    One or three input channels give a square of filters. More give a row for each filter and a column for each channel.
    """
    outputs, inputs, height, width = tensor.shape
    is_square = inputs in (1, 3)
    shown = range(outputs)[first : first + (FILTERS_SHOWN if is_square else CHANNELS_SHOWN)]
    ranges = (shown, range(min(inputs, CHANNELS_SHOWN)), range(height), range(width))
    kernels = chunks.real(computable(ops.box(tensor, ranges).numpy())).astype(np.float64)
    across = math.ceil(math.sqrt(len(shown))) if is_square else kernels.shape[1]
    if inputs == 3:
        picture = _side_by_side(_as_colours(kernels), across)
    else:
        picture = _side_by_side(kernels.reshape(-1, height, width, 1), across)[..., 0]
    return Filters(picture, (height + 1, width + 1), across, shown)


def _as_colours(kernels: Array) -> Array:
    """Return each filter as an RGB image from 0 to 1, on its own scale, as such pictures are usually drawn."""
    images = np.nan_to_num(kernels.transpose(0, 2, 3, 1), posinf=0, neginf=0)
    largest = np.maximum(np.abs(images).max(axis=(1, 2, 3), keepdims=True), 1e-300)
    return np.asarray(0.5 + images / largest / 2)


def _side_by_side(images: Array, across: int) -> Array:
    """Lay images out in rows of `across`, with a masked gap of one pixel after each."""
    count, height, width, channels = images.shape
    shape = ceil_div(count, across) * (height + 1), across * (width + 1), channels
    picture = np.ma.MaskedArray(np.zeros(shape), mask=True)
    for number, image in enumerate(images):
        top, left = number // across * (height + 1), number % across * (width + 1)
        picture[top : top + height, left : left + width] = image
    return picture
