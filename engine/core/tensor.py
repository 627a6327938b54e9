"""A tensor: a name, a dtype and a shape, which are free, and bytes, which are read only when asked for."""

import math
import struct
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct, structs

from tensorloupe.engine.core.dtypes import DTYPES, NUMBERS, byte_count, item_size, numpy_dtype
from tensorloupe.engine.core.sources.base import Memory, Missing, Source
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.sources.derived import Strided
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError

if TYPE_CHECKING:
    import torch
    from numpy.typing import NDArray

# An attribute is held by a module but is not in its `state_dict()`.
Role = Literal["weight", "buffer", "attribute", "optimiser"]
ContainerPath = tuple[str | int, ...]

_STRUCT_CODES = {"float64": "d", "float32": "f", "float16": "e", "int64": "q", "int32": "i", "uint8": "B", "bool": "?"}


class Tensor(Struct, frozen=True, gc=False):
    """`source` holds the stored form from `offset` on: row-major, little-endian and without gaps."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    source: Source
    offset: int = 0
    path: ContainerPath = ()  # the keys of the containers around it; a number is a position in a list
    role: Role = "weight"
    decoded: "Tensor | None" = None  # the values, where the stored form is packed or quantised

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, {self.dtype}, {list(self.shape)})"

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return byte_count(self.dtype, math.prod(self.shape))

    @property
    def storage(self) -> Hashable:
        """A key that is equal for tied tensors: those made of exactly the same stored elements, in any order."""
        source, count = self.source, self.count
        if type(source) is Strided and not self.offset and count == math.prod(source.shape):
            runs = _runs(source)
            if runs == ((1, count),):  # It is a transpose of a whole tensor.
                return self._identity(source.base), source.start, self.dtype, count
            return self._identity(source.base), source.start, self.dtype, runs
        return self._identity(source), self.offset, self.dtype, count

    def _identity(self, source: Source) -> Hashable:
        """Sources that are not in a file can be equal without being the same."""
        if isinstance(source, Missing):
            return self.name
        if isinstance(source, Memory):
            # Python keeps only one copy of each single byte.
            return id(source.data) if len(source.data) > 1 else self.name
        return source

    @property
    def missing(self) -> str | None:
        """Why the bytes cannot be read, if they cannot."""
        if isinstance(self.source, Blob):
            return None
        return next((leaf.message for leaf in self.source.leaves() if isinstance(leaf, Missing)), None)

    @property
    def values(self) -> "Tensor":
        """The same tensor with one plain number to an element."""
        if self.decoded:
            return structs.replace(self.decoded, name=self.name, path=self.path, role=self.role)
        if self.dtype not in NUMBERS:
            raise TensorloupeError(f"{self.name}: the values of a {self.dtype} tensor cannot be read as numbers.")
        return self

    def named(self, name: str) -> "Tensor":
        return structs.replace(self, name=name)

    def pieces(self, size: int) -> Iterator[tuple[int, int]]:
        """The stored bytes, cut into (start, length) of about `size` each."""
        size, total = max(size, self.source.least_read()), self.nbytes
        return ((start, min(size, total - start)) for start in range(0, total, size))

    def sha256(self) -> str | None:
        """Of the stored form; None for strings and records, which have no fixed one."""
        import hashlib

        if not DTYPES[self.dtype].bits:
            return None
        digest = hashlib.sha256()
        for start, length in self.pieces(1 << 20):
            digest.update(self.source.read(self.offset + start, length))
            jobs.advance(length)
        return digest.hexdigest()

    def flat(self, start: int, stop: int) -> "NDArray[Any]":
        """The values from `start` to `stop`, in row-major order."""
        import numpy as np

        values = self.values
        array = np.empty(stop - start, numpy_dtype(values.dtype))
        if len(array):
            values.source.read_into(array.view(np.uint8).data, values.offset + start * array.itemsize)
        return array

    def numpy(self) -> "NDArray[Any]":
        return self.flat(0, self.count).reshape(self.shape)

    def torch(self) -> "torch.Tensor":
        import torch

        array = self.flat(0, self.count)
        dtype = getattr(torch, array.dtype.name)
        if not array.size:
            return torch.empty(self.shape, dtype=dtype)
        return torch.from_numpy(array.view("uint8")).view(dtype).reshape(self.shape)

    def item(self) -> float:
        """The first value. The usual dtypes need no NumPy, which takes longer to import than a listing takes."""
        if self.dtype == "bfloat16":
            return float(struct.unpack("<f", b"\0\0" + self.source.read(self.offset, 2))[0])
        if code := _STRUCT_CODES.get(self.dtype):
            return float(struct.unpack("<" + code, self.source.read(self.offset, item_size(self.dtype)))[0])
        return float(self.flat(0, 1)[0].real)


def _runs(view: Strided) -> tuple[tuple[int, int], ...]:
    """Return a view's (stride, length) pairs, smallest stride first, with the axes that continue each other merged."""
    runs: list[tuple[int, int]] = []
    for stride, length in sorted(zip(view.strides, view.shape, strict=True)):
        if runs and stride == math.prod(runs[-1]):
            inner_stride, inner_length = runs.pop()
            runs.append((inner_stride, inner_length * length))
        else:
            runs.append((stride, length))
    return tuple(runs)


def is_matrix(tensor: Tensor) -> bool:
    """Whether it has values, and two axes or more that are longer than 1."""
    return 0 not in tensor.shape and len(tensor.shape) - tensor.shape.count(1) > 1
