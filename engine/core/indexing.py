"""Indexing a tensor as NumPy does, while reading only the part that the index needs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.dtypes import numpy_dtype
from tensorloupe.engine.core.sources.blob import many_reads
from tensorloupe.engine.core.tensor import Tensor


def read_indexed(tensor: Tensor, key: Any) -> Any:
    """Return `tensor.numpy()[key]`.

    Integers and slices narrow the read on any axis, and a list or a mask narrows it on the first. NumPy then indexes
    the part that was read, so the result has the shape that NumPy would give it.
    """
    # Indexing a stand-in that takes no memory makes NumPy raise its own errors for a bad key.
    result_shape = np.broadcast_to(False, tensor.shape)[key].shape
    if 0 in result_shape:
        return np.empty(result_shape, numpy_dtype(tensor.values.dtype))
    items = [_as_index(item) for item in (key if isinstance(key, tuple) else [key])]
    ranges = [range(length) for length in tensor.shape]  # These are the indexes to read on each axis.
    listed_rows = None
    key_in_part = []
    axis = 0
    for item in items:
        item_in_part = item
        if isinstance(item, int):
            position = ranges[axis][item]
            ranges[axis], item_in_part = range(position, position + 1), 0
        elif isinstance(item, slice):
            direction = -1 if ranges[axis][item].step < 0 else 1  # Bytes are always read forwards.
            ranges[axis], item_in_part = ranges[axis][item][::direction], slice(None, None, direction)
        elif axis == 0 and _axes_taken(item) == 1:
            rows = np.flatnonzero(item) if item.dtype == bool else item.astype(np.intp) % tensor.shape[0]
            listed_rows = np.unique(rows)
            item_in_part = np.searchsorted(listed_rows, rows)
        key_in_part.append(item_in_part)
        if item is Ellipsis:
            axis += len(tensor.shape) - sum(map(_axes_taken, items))
        else:
            axis += _axes_taken(item)
    part = ops.box(tensor, ranges).numpy() if listed_rows is None else _read_rows(tensor, listed_rows, ranges[1:])
    return part[tuple(key_in_part)]


def _as_index(item: Any) -> Any:
    """Return an item of a key as None, an Ellipsis, a slice, a Python integer or an array."""
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    array = np.asarray(item)
    if array.dtype == bool:
        return array
    return array.astype(np.intp) if array.ndim else int(item)


def _axes_taken(item: Any) -> int:
    """Return the number of the tensor's axes that an item of a key applies to. An Ellipsis counts as none."""
    if item is None or item is Ellipsis:
        return 0
    if isinstance(item, np.ndarray) and item.dtype == bool:
        return item.ndim
    return 1


def _read_rows(tensor: Tensor, rows: NDArray[np.intp], other_axes: list[range]) -> NDArray[Any]:
    """Read some rows, which are in ascending order, with one read for each run of neighbours."""
    runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
    with many_reads():
        return np.concatenate([ops.box(tensor, [range(run[0], run[-1] + 1), *other_axes]).numpy() for run in runs])
