"""The reader of torch's first format: a tar of the storages, the tensors over them, and the saved object's pickle."""

import struct
import tarfile
from collections.abc import Iterator
from itertools import islice
from typing import Any

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.sources.base import Source
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import damage, limits
from tensorloupe.engine.readers.pickles import machine
from tensorloupe.engine.readers.pickles.contents import Contents, result_of
from tensorloupe.engine.readers.pickles.nodes import Persistent, Pickle
from tensorloupe.engine.readers.pickles.rebuild import Rebuilder
from tensorloupe.engine.readers.pickles.storages import reference_to, storage_of, view_of
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, TensorloupeError, from_os

PARTS = ("storages", "tensors", "pickle")


class Tar(Rebuilder):
    """A tar archive's members and, once `pickles` has been gone through, the tensors that its object refers to."""

    def __init__(self, file: Blob) -> None:
        super().__init__(str(file.path), self._locate)
        self.file = file
        self._at = 0  # The tables are read from this offset on.
        self._storage_starts: dict[str, int] = {}
        self._storages: dict[str, Persistent] = {}
        self._tensor_arguments: dict[str, tuple[Any, ...]] = {}  # These are the arguments of `dense`.
        try:
            with tarfile.open(fileobj=file.stream(), mode="r:") as archive:
                self.members = {member.name: member for member in jobs.paced(islice(archive, limits.TENSORS))}
                self.end = archive.offset
        except (tarfile.TarError, MemoryError, *damage.MALFORMED) as error:
            cause = "this tar archive is damaged or cut short."
            raise TensorloupeError(cause, DOWNLOAD_AGAIN, where=file.path) from error
        except OSError as error:
            raise from_os(error, file.path) from error

    def pickles(self) -> Iterator[Pickle]:
        """Yield the pickles in the order in which torch loads them, which ends with the saved object.

        Each is yielded before its result is used, so that the scan sees even one that makes the reading fail.
        """
        with damage.parsing(self.file, "the archive"):
            yield from self._read_storages()
            yield from self._read_tensors()
            self._at = self.members["pickle"].offset_data
            yield self._next_pickle()

    def _read_storages(self) -> Iterator[Pickle]:
        """Read a count, that many storages with their data, and then a list of views of them."""
        self._at = self.members["storages"].offset_data
        count = self._next_pickle()
        yield count
        for _ in range(result_of(self.file, count)):
            entry = self._next_pickle()
            yield entry
            key, _device, storage_class = result_of(self.file, entry)
            (length,) = self._next_numbers("q")
            reference = reference_to(storage_class, key, length)
            storage = storage_of(reference)
            self._storages[storage.key] = reference
            self._storage_starts[storage.key] = self._at
            self._at += storage.size
        views = self._next_pickle()
        yield views
        for key, root_key, offset, length in result_of(self.file, views):
            self._storages[_key(key)] = view_of(self._storages[_key(root_key)], key, offset, length)

    def _read_tensors(self) -> Iterator[Pickle]:
        """Read a count, and that many tensors with their shapes, strides and offsets."""
        self._at = self.members["tensors"].offset_data
        count = self._next_pickle()
        yield count
        for _ in range(result_of(self.file, count)):
            entry = self._next_pickle()
            yield entry
            key, storage_key, _tensor_class = result_of(self.file, entry)
            (rank,) = self._next_numbers("i4x")
            rank = min(rank, limits.RANK + 1)  # One axis too many is enough to have the shape refused.
            shape = self._next_numbers(f"{rank}q")
            strides = self._next_numbers(f"{rank}q")
            (offset,) = self._next_numbers("q")
            self._tensor_arguments[_key(key)] = self._storages[_key(storage_key)], offset, shape, strides

    def referenced_tensor(self, reference: Persistent) -> Tensor | None:
        """Return the tensor or the storage whose key a reference is."""
        if type(reference.id) is tuple:  # This is a class that was saved with its source.
            return None
        key = _key(reference.id)
        if key in self._tensor_arguments:
            return self.dense(*self._tensor_arguments[key])
        return super().referenced_tensor(self._storages[key])

    def _locate(self, key: str, size: int) -> tuple[Source, int]:
        return self.file, self._storage_starts[key]

    def _next_pickle(self) -> Pickle:
        pickle = machine.run(self.file, self._at, self.file.size)
        self._at = pickle.end
        return pickle

    def _next_numbers(self, layout: str) -> tuple[int, ...]:
        size = struct.calcsize("<" + layout)
        data = self.file.read(self._at, size)
        self._at += size
        return struct.unpack("<" + layout, data)


def _key(key: Any) -> str:
    if not isinstance(key, str | int):
        raise ValueError("a key is not a number")
    return str(key)


def read(file: Blob) -> Checkpoint:
    """Return the checkpoint of a tar archive that has torch's storages."""
    tar = Tar(file)
    if missing := [part for part in PARTS if part not in tar.members]:
        raise TensorloupeError(f"the archive has no {missing[0]}.", DOWNLOAD_AGAIN, where=file.path)
    *_, saved_object = tar.pickles()
    contents = Contents(file, tar)
    contents.visit(result_of(file, saved_object))
    return contents.checkpoint("torch-tar", damage.unless_padded(file, tar.end))
