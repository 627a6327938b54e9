"""Sparse tensors, read as the dense tensors that they stand for. Memory grows with the stored entries alone."""

import math
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.sources.base import Source
from tensorloupe.engine.core.tensor import Shape, Tensor
from tensorloupe.engine.readers.common import limits
from tensorloupe.engine.readers.common.damage import Unsupported, file_of
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, TensorloupeError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]


class Scattered(Source, frozen=True, gc=False):
    """The bytes of a dense tensor that is zero except where a sparse tensor has an entry."""

    layout: str
    indices: tuple[Tensor, ...]
    entries: Tensor
    shape: Shape

    def inputs(self) -> tuple[Source, ...]:
        return tuple(part.source for part in (*self.indices, self.entries))

    def read_into(self, out: memoryview, offset: int) -> None:
        import numpy as np

        self.entries.source.read(0, 0)  # This fails if the file has changed.
        positions, values = _sorted_entries(self)
        target = np.frombuffer(out, values.dtype)
        first = offset // values.itemsize
        low, high = np.searchsorted(positions, [first, first + len(target)])
        target[:] = 0
        np.add.at(target, positions[low:high] - first, values[low:high])  # Entries at the same position add up.


def from_coordinates(indices: Tensor, values: Tensor, shape: Shape) -> Tensor:
    """Return the dense form of a COO tensor. `indices` is `[axes, entries]`, or `[entries]` of row-major positions."""
    return _dense("coo", (indices,), values, shape)


def from_rows(indices: Tensor, values: Tensor, shape: Shape) -> Tensor:
    """Do as `from_coordinates` does, for ONNX's `indices`, which are `[entries, axes]` or `[entries]`."""
    return from_coordinates(ops.permute(indices, (1, 0)) if len(indices.shape) == 2 else indices, values, shape)


def from_compressed(layout: str, compressed: Tensor, plain: Tensor, values: Tensor, shape: Shape) -> Tensor:
    """Return the dense form of a CSR, CSC, BSR or BSC tensor, given torch's compressed and plain indices."""
    if layout not in ("csr", "csc", "bsr", "bsc"):
        raise Unsupported(f"its sparse layout {layout}")
    return _dense(layout, (compressed, plain), values, shape)


def _dense(layout: str, indices: tuple[Tensor, ...], values: Tensor, shape: Shape) -> Tensor:
    has_usable_dtypes = all(DTYPES[part.dtype].kind == "int" for part in indices) and DTYPES[values.dtype].bits
    counts = [math.prod(shape), values.count, *(part.count for part in indices)]
    if not has_usable_dtypes or max(counts) > limits.ELEMENTS:
        raise ValueError("its sparse parts are malformed")
    return Tensor("", values.values.dtype, shape, Scattered(layout, indices, values.values, shape))


@lru_cache(maxsize=2)
def _sorted_entries(tensor: Scattered) -> tuple["Array", "Array"]:
    """Return the row-major positions of a sparse tensor's values in ascending order, and the values in that order."""
    import numpy as np

    try:
        values = tensor.entries.numpy()
        indices = [part.numpy().astype(np.int64) for part in tensor.indices]
        if tensor.layout != "coo":
            compressed, plain = indices
            positions = _compressed_positions(tensor, compressed, plain, values.shape)
        elif indices[0].ndim == 1:
            positions = np.ravel_multi_index((indices[0],), (math.prod(tensor.shape),))
        else:
            positions = _run_positions(tuple(indices[0]), tensor.shape)
        order = np.argsort(positions.reshape(values.size), kind="stable")
    except (ValueError, IndexError, MemoryError) as error:
        raise TensorloupeError(
            "the indices of a sparse tensor do not fit its shape.", DOWNLOAD_AGAIN, where=file_of(tensor)
        ) from error
    return positions.reshape(-1)[order], values.reshape(-1)[order]


def _run_positions(coordinates: tuple["Array", ...], shape: Shape) -> "Array":
    """Return the row-major positions of the dense runs that start at some coordinates on the first axes."""
    import numpy as np

    run = ops.row_major(shape)[len(coordinates) - 1]
    starts = np.ravel_multi_index(coordinates, shape[: len(coordinates)]) * run
    return np.add.outer(starts, np.arange(run))


def _compressed_positions(tensor: Scattered, compressed: "Array", plain: "Array", values_shape: Shape) -> "Array":
    """Return the row-major position of each stored value of a CSR, CSC, BSR or BSC tensor."""
    import numpy as np

    batch_axes = plain.ndim - 1
    batches = math.prod(plain.shape[:-1])
    entries = plain.shape[-1]

    # The compressed indices say where the entries of each row end, or those of each column in CSC and BSC.
    ends_by_batch = compressed.reshape(batches, -1)[:, 1:]
    expanded = np.array([np.searchsorted(ends, np.arange(entries), "right") for ends in ends_by_batch])
    expanded = expanded.reshape(batches, entries)
    plain = plain.reshape(batches, entries)
    rows, columns = (expanded, plain) if tensor.layout in ("csr", "bsr") else (plain, expanded)

    block_height = block_width = 1
    if tensor.layout in ("bsr", "bsc"):
        block_height, block_width = values_shape[batch_axes + 1 : batch_axes + 3]
    rows = rows[..., None, None] * block_height + np.arange(block_height)[:, None]
    columns = columns[..., None, None] * block_width + np.arange(block_width)
    batch = np.arange(batches)[:, None, None, None]
    return _run_positions((batch, rows, columns), (batches, *tensor.shape[batch_axes:]))
