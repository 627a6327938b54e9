"""A tensor: a name, a dtype and a shape, which are free, and bytes, which are read only when asked for."""

import math
import struct
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct, structs

from tensorloupe.engine.core.dtypes import CODES, DTYPES, NUMBERS, byte_count, item_size, numpy_dtype
from tensorloupe.engine.core.sources.base import Memory, Missing, Source
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.sources.derived import Strided
from tensorloupe.engine.core.sources.packing import Packing
from tensorloupe.engine.support import fetching, jobs
from tensorloupe.engine.support.errors import TensorloupeError

if TYPE_CHECKING:
    import torch
    from numpy.typing import DTypeLike, NDArray

# An attribute is held by a module but is not in its `state_dict()`.
Role = Literal["weight", "buffer", "attribute", "optimiser"]
Shape = tuple[int, ...]
ContainerPath = tuple[str | int, ...]

_STRUCT_CODES = {"float64": "d", "float32": "f", "float16": "e", "int64": "q", "int32": "i", "uint8": "B", "bool": "?"}


class Tensor(Struct, frozen=True, gc=False):
    """A lazy tensor. Indexing it, `numpy()` and `torch()` read its values.

    Attributes:
        source: Holds the stored form from `offset` on: row-major, little-endian and without gaps.
        path: The keys of the containers around the tensor. A number is a position in a list.
        decoded: The tensor of its values, where the stored form is packed or quantised.
    """

    name: str
    dtype: str
    shape: Shape
    source: Source
    offset: int = 0
    path: ContainerPath = ()
    role: Role = "weight"
    decoded: "Tensor | None" = None

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, {self.dtype}, {list(self.shape)})"

    def __bool__(self) -> bool:
        """A tensor is always true. Without this, `__len__` would make a scalar raise and an empty tensor false."""
        return True

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"{self.name} is a scalar, which has no length.")
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        """Return `self.numpy()[key]`, but read only the part that the key needs."""
        from tensorloupe.engine.core.indexing import read_indexed

        return read_indexed(self, key)

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __array__(self, dtype: "DTypeLike | None" = None, copy: bool | None = None) -> "NDArray[Any]":
        if copy is False:
            raise ValueError(f"The values of {self.name} have to be read, so they cannot be had without a copy.")
        array = self.numpy()
        return array if dtype is None else array.astype(dtype, copy=False)

    @property
    def count(self) -> int:
        """The number of values."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The size of the stored form."""
        return byte_count(self.dtype, math.prod(self.shape))

    @property
    def packing(self) -> Packing | None:
        """How a quantised weight of `Checkpoint.weights` is stored. Any other tensor has None."""
        return self.source if type(self.source) is Packing else None

    @property
    def coding(self) -> Packing | None:
        """How a stored tensor's codes become its values, where its own file says so. Any other tensor has None."""
        return self.decoded.packing if self.decoded else None

    @property
    def parts(self) -> tuple["Tensor", ...]:
        """The stored tensors that this is made of: the codes and scales of a quantised weight, or else itself."""
        return self.source.parts if type(self.source) is Packing else (self,)

    @property
    def scheme(self) -> str:
        """How the values are stored: the name of a quantisation scheme, or else the dtype."""
        return self.source.scheme if type(self.source) is Packing else self.dtype

    @property
    def stored_bytes(self) -> int:
        """The size in the file. For a quantised weight, that is the size of its parts and not of its values."""
        return sum(part.nbytes for part in self.source.parts) if type(self.source) is Packing else self.nbytes

    @property
    def bits_per_value(self) -> float:
        """The bits that each value takes in the file, including its share of any scales."""
        return 8 * self.stored_bytes / max(self.count, 1)

    @property
    def is_quantised(self) -> bool:
        """Whether the values are stored in a quantisation scheme, or as floats of at most 8 bits."""
        dtype = DTYPES[self.dtype]
        return (
            bool(self.packing or self.coding)
            or dtype.kind == "quantised"
            or (dtype.kind == "float" and dtype.bits <= 8)
        )

    @property
    def storage(self) -> Hashable:
        """A key that is equal for tied tensors: those made of exactly the same stored elements, in any order."""
        source, count = self.source, self.count
        if type(source) is Packing:
            return tuple(part.storage for part in source.parts), self.offset, count
        if type(source) is Strided and not self.offset and count == math.prod(source.shape):
            runs = _runs(source)
            if runs == ((1, count),):  # It is a transpose of a whole tensor.
                return self._identity(source.base), source.start, self.dtype, count
            return self._identity(source.base), source.start, self.dtype, runs
        return self._identity(source), self.offset, self.dtype, count

    def _identity(self, source: Source) -> Hashable:
        """Return what identifies a source. Sources that are not in a file can be equal without being the same."""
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
        """The same tensor, unpacked or dequantised so that each element is one plain number."""
        if self.decoded:
            return structs.replace(self.decoded, name=self.name, path=self.path, role=self.role)
        if self.dtype not in NUMBERS:
            raise TensorloupeError(f"The {self.dtype} tensor {self.name} cannot be read as numbers.")
        return self

    def named(self, name: str) -> "Tensor":
        """Return this tensor under another name."""
        return structs.replace(self, name=name)

    def pieces(self, size: int) -> Iterator[tuple[int, int]]:
        """Cut the stored bytes into pieces of about `size` bytes, and yield the start and length of each."""
        total = self.nbytes
        if total <= size:
            return iter([(0, total)] if total else [])
        size = max(size, self.source.least_read())
        return ((start, min(size, total - start)) for start in range(0, total, size))

    def sha256(self) -> str | None:
        """Return the hash of the stored bytes, or None for strings and records, which have no fixed form."""
        import hashlib

        if not DTYPES[self.dtype].bits:
            return None
        digest = hashlib.sha256()
        for start, length in self.pieces(1 << 20):
            digest.update(self.source.read(self.offset + start, length))
            jobs.advance(length)
        return digest.hexdigest()

    def flat(self, start: int, stop: int) -> "NDArray[Any]":
        """Read the values from `start` to `stop`, counted in row-major order."""
        import numpy as np

        values = self.values
        array = np.empty(stop - start, numpy_dtype(values.dtype))
        if len(array):
            values.source.read_into(array.view(np.uint8).data, values.offset + start * array.itemsize)
        return array

    def numpy(self) -> "NDArray[Any]":
        """Read all the values into a new NumPy array."""
        return self.flat(0, self.count).reshape(self.shape)

    def torch(self) -> "torch.Tensor":
        """Read all the values into a new torch tensor."""
        import torch

        array = self.flat(0, self.count)
        dtype = getattr(torch, array.dtype.name)
        if not array.size:
            return torch.empty(self.shape, dtype=dtype)
        return torch.from_numpy(array.view("uint8")).view(dtype).reshape(self.shape)

    def item(self) -> float:
        """Read the first value. The usual dtypes do without NumPy, whose import takes longer than a listing."""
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
    """Return whether a tensor has values, and at least two axes that are longer than 1."""
    return 0 not in tensor.shape and len(tensor.shape) - tensor.shape.count(1) > 1


def has_codes(tensors: Mapping[str, Tensor]) -> bool:
    """Return whether any tensor has a dtype that codes are stored in. If none has, no scheme applies."""
    return not CODES.isdisjoint({tensor.dtype for tensor in tensors.values()})


def remote_size(tensors: Iterable[Tensor]) -> int:
    """Return about how many bytes reading some tensors fetches over the network."""
    if not fetching.total():  # Nothing has been opened at an address.
        return 0
    remote = [tensor for tensor in jobs.paced(tensors) if tensor.source.fetches()]
    leaves = (leaf for tensor in jobs.paced(remote) for leaf in tensor.source.leaves())
    files = {leaf for leaf in leaves if isinstance(leaf, Blob) and leaf.fetches()}
    # Dequantised or shared values are more than the bytes that they come from.
    return min(sum(tensor.nbytes for tensor in remote), sum(file.size for file in files))


def announce_reading(tensors: Iterable[Tensor]) -> None:
    """Say how much reading some tensors will fetch, before any of it is."""
    fetching.announce(remote_size(tensors))
