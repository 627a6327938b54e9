"""HDF5's datasets as tensors. Their values are read here, with none of HDF5's code."""

import math
from itertools import product

from tensorloupe.engine.core.dtypes import DTYPES, NUMBERS, item_size
from tensorloupe.engine.core.sources.base import Memory, Source
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import damage, decoding, limits, numpy_types
from tensorloupe.engine.readers.keras import chunking
from tensorloupe.engine.readers.keras.hdf5 import Dataset
from tensorloupe.engine.support.arithmetic import ceil_div
from tensorloupe.engine.support.errors import TensorloupeError

_NEVER_WRITTEN = "its values were never written"


def tensor_of(dataset: Dataset, file: Blob, source: Source) -> Tensor:
    """Return the tensor of a dataset in a file whose bytes are `source`. Raises a fault if it cannot be read."""
    name, shape = dataset.name, dataset.shape
    if dataset.is_outside:
        remedy = "Do not load it unless you trust its author: HDF5 would open that file."
        raise damage.TensorFault(TensorloupeError(f"{dataset.fault}.", remedy, where=file.path))
    if dataset.fault:
        raise ValueError(dataset.fault)
    dtype = dtype_of(dataset)
    if dtype == "unknown":
        raise damage.Unsupported(f"the type {dataset.type}")
    size = numpy_types.array_bytes(dtype, shape)
    if not size:
        return Tensor(name, dtype, shape, Memory(b""), role="weight" if DTYPES[dtype].bits else "attribute")
    if end_of(dataset) > file.size:
        return Tensor(name, dtype, shape, damage.cut_off(file, name))
    if dataset.start is not None:
        tensor = Tensor(name, dtype, shape, source, dataset.start)
    elif dataset.data is not None and len(dataset.data) == size:
        tensor = Tensor(name, dtype, shape, Memory(dataset.data))
    else:
        tensor = Tensor(name, dtype, shape, _chunked(dataset, item_size(dtype), file, source))
    return decoding.from_big_endian(tensor) if dataset.type.startswith(">") else tensor


def dtype_of(dataset: Dataset) -> str:
    """Return a dataset's dtype. Keras stores bfloat16 as opaque bytes, and notes its name."""
    dtype, named = numpy_types.dtype_name(dataset.type), dataset.named_type
    return named if named in NUMBERS and DTYPES[named].bits == DTYPES[dtype].bits else dtype


def end_of(dataset: Dataset) -> int:
    """Return the offset in the file at which a dataset's values end."""
    if dataset.start is not None:
        return dataset.start + math.prod(dataset.shape) * item_size(dtype_of(dataset))
    return max((chunk.start + chunk.size for chunk in dataset.chunks), default=0)


def _chunked(dataset: Dataset, item: int, file: Blob, source: Source) -> Source:
    shape, chunk_shape = dataset.shape, dataset.chunk_shape
    if unknown := set(dataset.filters) - chunking.FILTERS.keys():
        raise damage.Unsupported(f"HDF5's filter {min(unknown)}")
    if not dataset.chunks or len(dataset.chunks) < math.prod(map(ceil_div, shape, chunk_shape)):
        raise ValueError(f"some of {_NEVER_WRITTEN}" if dataset.chunks else _NEVER_WRITTEN)
    by_corner = {chunk.corner: chunk for chunk in dataset.chunks}
    corners = product(*(range(0, length, step) for length, step in zip(shape, chunk_shape, strict=True)))
    chunks = tuple(by_corner[corner] for corner in corners)
    chunk_size = item * math.prod(chunk_shape)
    if chunk_size > limits.EXPANSION * min(chunk.size for chunk in chunks):
        raise ValueError("a chunk claims an impossible size")
    if max(chunk_size, item * min(shape[0], chunk_shape[0]) * math.prod(shape[1:])) > limits.HDF5_SLAB:
        raise ValueError(limits.exceeded("row of chunks", limits.HDF5_SLAB, "bytes"))
    layout = chunking.Layout(shape, chunk_shape, item, dataset.filters, chunks)
    return chunking.Chunked(source, item * math.prod(shape), str(file.path), dataset.name, layout)
