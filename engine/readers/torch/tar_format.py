"""torch's first format: a tar of the storages, the tensors over them, and the pickle that refers to those."""

import struct
import tarfile
from collections.abc import Iterator
from itertools import islice
from typing import Any

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.sources.base import Source
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import damage, impostors, limits
from tensorloupe.engine.readers.pickles import machine
from tensorloupe.engine.readers.pickles.contents import Contents, result_of
from tensorloupe.engine.readers.pickles.nodes import Persistent, Pickle
from tensorloupe.engine.readers.pickles.rebuild import Rebuilder
from tensorloupe.engine.readers.pickles.storages import storage_bytes
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, TensorloupeError, from_os

PARTS = ("storages", "tensors", "pickle")


class Tar(Rebuilder):
    def __init__(self, file: Blob) -> None:
        super().__init__(str(file.path), self._locate)
        self.file, self.at = file, 0
        self.starts: dict[str, int] = {}
        self.storages: dict[str, Persistent] = {}
        self.tensors: dict[str, tuple[Any, ...]] = {}
        try:
            with tarfile.open(fileobj=file.stream(), mode="r:") as archive:
                self.members = {member.name: member for member in jobs.paced(islice(archive, limits.TENSORS))}
        except (tarfile.TarError, MemoryError, *damage.MALFORMED) as error:
            raise TensorloupeError(
                f"{file.path}: this tar archive is damaged or cut short. {DOWNLOAD_AGAIN}"
            ) from error
        except OSError as error:
            raise from_os(error, file.path) from error

    def pickles(self) -> Iterator[Pickle]:
        """Each in the order that torch loads them, the object last. Going through them reads the tables."""
        with damage.parsing(self.file, "the archive"):
            self.at = self.members["storages"].offset_data
            yield (count := self._next())
            for _ in range(result_of(self.file, count)):
                yield (entry := self._next())
                key, _, kind = result_of(self.file, entry)
                reference = Persistent(("storage", kind, key, "cpu", *self._numbers("q")))
                name, size = storage_bytes(reference)
                self.storages[name], self.starts[name], self.at = reference, self.at, self.at + size
            yield (views := self._next())
            for key, root, first, length in result_of(self.file, views):
                self.storages[_key(key)] = Persistent((*self.storages[_key(root)].id[:5], (key, first, length)))

            self.at = self.members["tensors"].offset_data
            yield (count := self._next())
            for _ in range(result_of(self.file, count)):
                yield (entry := self._next())
                key, storage, _ = result_of(self.file, entry)
                rank = min(self._numbers("ii")[0], limits.RANK + 1)
                shape, strides, (first,) = (self._numbers(f"{length}q") for length in (rank, rank, 1))
                self.tensors[_key(key)] = self.storages[_key(storage)], first, shape, strides
            self.at = self.members["pickle"].offset_data
            yield self._next()

    def whole_storage(self, reference: Persistent) -> Tensor | None:
        if type(reference.id) is tuple:  # a class, with its source
            return None
        key = _key(reference.id)
        return self.dense(*self.tensors[key]) if key in self.tensors else super().whole_storage(self.storages[key])

    def _locate(self, key: str, size: int) -> tuple[Source, int]:
        return self.file, self.starts[key]

    def _next(self) -> Pickle:
        pickle = machine.run(self.file, self.at, self.file.size)
        self.at = pickle.end
        return pickle

    def _numbers(self, layout: str) -> tuple[int, ...]:
        size = struct.calcsize("<" + layout)
        self.at += size
        return struct.unpack("<" + layout, self.file.read(self.at - size, size))


def _key(key: Any) -> str:
    if not isinstance(key, str | int):
        raise ValueError("a key is not a number")
    return str(key)


def read(file: Blob) -> Checkpoint:
    tar = Tar(file)
    if not all(part in tar.members for part in PARTS):
        raise TensorloupeError(f"{file.path}: {impostors.wrapper('tar', list(tar.members))}")
    *_, last = tar.pickles()
    contents = Contents(file, tar)
    contents.visit(result_of(file, last))
    return contents.checkpoint("torch-tar")
