"""Sparse tensors, read as the dense tensors that they stand for. Memory grows with the stored entries alone."""

import math
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.sources.base import Source
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import limits
from tensorloupe.engine.readers.common.damage import Unsupported
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, TensorloupeError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]

Shape = tuple[int, ...]


class Scattered(Source, frozen=True, gc=False):
    layout: str
    indices: tuple[Tensor, ...]
    entries: Tensor
    shape: Shape

    def inputs(self) -> tuple[Source, ...]:
        return tuple(part.source for part in (*self.indices, self.entries))

    def read_into(self, out: memoryview, offset: int) -> None:
        import numpy as np

        self.entries.source.read(0, 0)  # fails if the file has changed
        positions, values = _sorted_entries(self)
        target = np.frombuffer(out, values.dtype)
        first = offset // values.itemsize
        low, high = np.searchsorted(positions, [first, first + len(target)])
        target[:] = 0
        np.add.at(target, positions[low:high] - first, values[low:high])  # repeated positions add up


def from_coordinates(indices: Tensor, values: Tensor, shape: Shape) -> Tensor:
    """`indices` is `[axes, entries]`, or `[entries]` of row-major positions."""
    return _dense("coo", (indices,), values, shape)


def from_compressed(layout: str, compressed: Tensor, plain: Tensor, values: Tensor, shape: Shape) -> Tensor:
    if layout not in ("csr", "csc", "bsr", "bsc"):
        raise Unsupported(f"its sparse layout {layout}")
    return _dense(layout, (compressed, plain), values, shape)


def _dense(layout: str, indices: tuple[Tensor, ...], values: Tensor, shape: Shape) -> Tensor:
    usable = all(DTYPES[part.dtype].kind == "int" for part in indices) and DTYPES[values.dtype].bits
    if not usable or max(math.prod(shape), *(part.count for part in (*indices, values))) > limits.ELEMENTS:
        raise ValueError("its sparse parts are malformed")
    return Tensor("", values.values.dtype, shape, Scattered(layout, indices, values.values, shape))


@lru_cache(maxsize=2)
def _sorted_entries(tensor: Scattered) -> tuple["Array", "Array"]:
    import numpy as np

    try:
        values = tensor.entries.numpy()
        indices = [part.numpy().astype(np.int64) for part in tensor.indices]
        if tensor.layout != "coo":
            positions = _compressed_positions(tensor, indices[0], indices[1], values.shape)
        elif indices[0].ndim == 1:
            positions = np.ravel_multi_index((indices[0],), (math.prod(tensor.shape),))
        else:
            positions = _spread(tuple(indices[0]), tensor.shape)
        order = np.argsort(positions.reshape(values.size), kind="stable")
    except (ValueError, IndexError, MemoryError) as error:
        raise TensorloupeError(f"The indices of a sparse tensor do not fit its shape. {DOWNLOAD_AGAIN}") from error
    return positions.reshape(-1)[order], values.reshape(-1)[order]


def _spread(coordinates: tuple["Array", ...], shape: Shape) -> "Array":
    """The positions of the dense runs that start at some coordinates."""
    import numpy as np

    run = ops.row_major(shape)[len(coordinates) - 1]
    starts = np.ravel_multi_index(coordinates, shape[: len(coordinates)]) * run
    return np.add.outer(starts, np.arange(run))


def _compressed_positions(tensor: Scattered, compressed: "Array", plain: "Array", stored: Shape) -> "Array":
    import numpy as np

    batch_axes, entries = plain.ndim - 1, plain.shape[-1]
    batches = math.prod(plain.shape[:-1])
    ends = compressed.reshape(batches, -1)[:, 1:]
    major = np.array([np.searchsorted(row, np.arange(entries), "right") for row in ends]).reshape(batches, entries)
    rows, columns = (major, plain.reshape(major.shape))[:: 1 if tensor.layout.endswith("r") else -1]
    height, width = stored[batch_axes + 1 : batch_axes + 3] if tensor.layout.startswith("b") else (1, 1)
    rows = rows[..., None, None] * height + np.arange(height)[:, None]
    columns = columns[..., None, None] * width + np.arange(width)
    batch = np.arange(batches)[:, None, None, None]
    return _spread((batch, rows, columns), (batches, *tensor.shape[batch_axes:]))
