"""The helper process that runs HDF5's parser. It follows no link, and runs no filter.

h5py reads other files without a word, for external links, external storage and virtual datasets alike. So links are
looked at and never opened, and of a dataset only the place is asked for.
"""

import faulthandler
import io
import posixpath
import sys
import time
from contextlib import suppress
from functools import lru_cache
from typing import IO, TYPE_CHECKING, Any

import msgspec
from msgspec import structs

from tensorloupe.engine.readers.common import limits
from tensorloupe.engine.readers.formats.keras import HDF5_MAGIC
from tensorloupe.engine.readers.keras import hdf5
from tensorloupe.engine.readers.keras.hdf5 import Chunk, Dataset, Reply, Request, Structure
from tensorloupe.engine.support import processes
from tensorloupe.engine.support.text import shorten

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

# HDF5 reads its settings as it is loaded.
processes.confine({"HDF5_PLUGIN_PRELOAD": "::", "OPENBLAS_NUM_THREADS": "1"}, limits.HDF5_MEMORY)

import h5py  # noqa: E402
import numpy as np  # noqa: E402

_BLOCK = 1 << 14
_FILLER = b"\xff"  # HDF5 loops for ever on a heap that ends in zeros.
_DAMAGED = "it is described wrongly"


class _PastLimit(BaseException):
    """Ends the walk, where an ordinary exception costs only one object."""


class _Remote(io.RawIOBase):
    """The file, which the other process reads. One that is cut short goes on in filler, so that HDF5 opens it."""

    def __init__(self, requests: IO[bytes], answers: IO[bytes], size: int, seconds: float) -> None:
        self.requests, self.answers, self.seconds = requests, answers, seconds
        self.size = size
        self.position = 0
        self._block = lru_cache(maxsize=1024)(self._fetch)
        self._alarm_set = 0.0
        self.full_size = self._declared_size() or size

    def _declared_size(self) -> int:
        """Return the end of the file as its superblock gives it."""
        head = self._block(0)
        if not head.startswith(HDF5_MAGIC):
            return 0
        version = head[8]
        width, first = (head[13], 24 + 4 * version) if version < 2 else (head[9], 12)
        return min(int.from_bytes(head[first + 2 * width : first + 3 * width], "little"), 1 << 60)

    def _fetch(self, number: int) -> bytes:
        start = number * _BLOCK
        if start >= self.size:
            return _FILLER * _BLOCK
        faulthandler.cancel_dump_traceback_later()  # A slow disk or a busy window is no hang.
        hdf5.send(self.requests, msgspec.msgpack.encode(Reply(Request(start, min(_BLOCK, self.size - start)))))
        data = hdf5.receive(self.answers)
        self._alarm_set = 0.0
        self.note_progress()
        return data.ljust(_BLOCK, _FILLER)

    def note_progress(self) -> None:
        """Put off the alarm that ends this process. It goes off even while native code holds the interpreter."""
        if time.monotonic() > self._alarm_set + 1:
            self._alarm_set = time.monotonic()
            # On Windows the exit itself can hang in HDF5. The traceback is no message, so its reader then kills this.
            faulthandler.dump_traceback_later(self.seconds, file=self.requests, exit=True)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = offset + (0, self.position, max(self.size, self.full_size))[whence]
        return self.position

    def readinto(self, buffer: "WriteableBuffer", /) -> int:
        out = memoryview(buffer).cast("B")
        if len(out) > limits.HEADER_BYTES:
            raise OSError("A part of the structure is too large.")
        done = 0
        while done < len(out):
            number, at = divmod(self.position + done, _BLOCK)
            piece = self._block(number)[at : at + len(out) - done]
            out[done : done + len(piece)] = piece
            done += len(piece)
        self.position += done
        return done


class _Walk:
    """A walk over the hard links of a file. Other names for what it finds are added at the end."""

    def __init__(self, file: _Remote) -> None:
        self.file = file
        self.structure = Structure(full_size=file.full_size)
        self._first_paths: dict[int, str] = {}  # This has each group's, by its address.
        self._aliases: dict[str, str] = {}
        self._items = 0

    def run(self) -> Structure:
        try:
            with h5py.File(self.file, "r") as root:
                # A config that cannot be read cannot be judged, so a failure here refuses the file.
                self.structure.attributes = {str(key): _text(root.attrs[key]) for key in root.attrs}
                self._first_paths[h5py.h5o.get_info(root.id).addr] = ""
                self._visit_group(root, "", 0)
            self._add_aliases()
        except _PastLimit as limit:
            return Structure(fault=str(limit))
        except Exception:
            return Structure(fault="its HDF5 structure is damaged", full_size=self.file.full_size)
        return self.structure

    def _count(self) -> None:
        self._items += 1
        self.file.note_progress()
        if self._items > limits.TENSORS:
            raise _PastLimit(limits.exceeded("file", limits.TENSORS, "objects and chunks"))

    def _visit_group(self, group: Any, path: str, depth: int) -> None:
        if depth > limits.NESTING:
            raise _PastLimit(limits.exceeded("file", limits.NESTING, "levels of nesting"))
        if path.endswith("vars") and "name" in group.attrs:
            self.structure.group_names[path] = shorten(_text(group.attrs["name"]), 200)
        for key in list(group.id):
            self._count()
            name = posixpath.join(path, key.decode(errors="backslashreplace"))
            try:
                if len(name) > limits.NAME_LENGTH:
                    raise _PastLimit(limits.exceeded("name of an object", limits.NAME_LENGTH, "characters"))
                self._visit_link(group, key, name, depth)
            except Exception:
                self.structure.datasets.append(Dataset(name, fault=_DAMAGED))

    def _visit_link(self, group: Any, key: bytes, name: str, depth: int) -> None:
        if b"/" in key:  # HDF5 would take it for a path, and follow the links on the way.
            raise ValueError
        link = group.id.links.get_info(key)
        if link.type == h5py.h5l.TYPE_SOFT:
            target = group.id.links.get_val(key).decode(errors="backslashreplace")
            self._aliases[name] = posixpath.normpath(posixpath.join("/", name.rpartition("/")[0], target)).lstrip("/")
        elif link.type != h5py.h5l.TYPE_HARD:
            target = group.id.links.get_val(key)[0] if link.type == h5py.h5l.TYPE_EXTERNAL else b"?"
            self.structure.datasets.append(_outside(Dataset(name), "it is a link to", target))
        elif link.u in self._first_paths:
            self._aliases[name] = self._first_paths[link.u]
        elif isinstance(found := h5py.h5o.open(group.id, key), h5py.h5g.GroupID):
            self._first_paths[link.u] = name
            self._visit_group(h5py.Group(found), name, depth + 1)
        elif isinstance(found, h5py.h5d.DatasetID):
            self.structure.datasets.append(self._dataset(found, name))

    def _dataset(self, found: Any, name: str) -> Dataset:
        settings = found.get_create_plist()
        layout = settings.get_layout()
        if layout == h5py.h5d.VIRTUAL:  # Even asking for its shape can open the other files.
            return _outside(Dataset(name), "it is a virtual dataset made from", settings.get_virtual_filename(0))
        dataset = Dataset(name, found.dtype.str, (0,) if found.shape is None else found.shape)
        if settings.get_external_count():
            return _outside(dataset, "its values are kept in", settings.get_external(0)[0])
        if found.dtype.kind == "V" and h5py.h5a.exists(found, b"dtype"):
            dataset.named_type = _text(h5py.Dataset(found).attrs["dtype"])
        if found.dtype.kind in "iuf" and found.get_type() != h5py.h5t.py_create(found.dtype, logical=True):
            return _with_odd_type(dataset, found.get_type())
        return self._placed(dataset, found, settings)

    def _placed(self, dataset: Dataset, found: Any, settings: Any) -> Dataset:
        layout = settings.get_layout()
        if layout == h5py.h5d.CONTIGUOUS:
            dataset.start = found.get_offset() if found.get_storage_size() else None
        elif layout == h5py.h5d.COMPACT and not found.dtype.hasobject:
            dataset.data = np.asarray(h5py.Dataset(found)[()], found.dtype).tobytes()
        elif layout == h5py.h5d.CHUNKED:
            dataset.chunk_shape = settings.get_chunk()
            dataset.filters = tuple(settings.get_filter(number)[0] for number in range(settings.get_nfilters()))

            def add(chunk: Any) -> None:
                self._count()
                dataset.chunks.append(Chunk(chunk.chunk_offset, chunk.byte_offset, chunk.size, chunk.filter_mask))

            found.chunk_iter(add)
        return dataset

    def _add_aliases(self) -> None:
        """List what soft links and further hard links lead to under their names too."""
        datasets = self.structure.datasets
        originals = list(datasets)
        groups = set(self._first_paths.values())
        for name, target in self._aliases.items():
            self._count()
            found = [dataset for dataset in originals if f"{dataset.name}/".startswith(f"{target}/")]
            is_cycle = not target or name.startswith(f"{target}/")
            if not found and target not in groups:
                datasets.append(
                    Dataset(name, fault=f"it is a link to {shorten(target, 200)}, which is not in the file")
                )
            for dataset in () if is_cycle else found:
                self._count()
                datasets.append(structs.replace(dataset, name=name + dataset.name.removeprefix(target)))


def _with_odd_type(dataset: Dataset, stored: Any) -> Dataset:
    """Return a dataset whose numbers HDF5 would have to convert, so that its bytes are not its values."""
    return structs.replace(dataset, type="", fault=f"its numbers of {stored.get_precision()} bits have no usual type")


def _outside(dataset: Dataset, how: str, file_name: str | bytes) -> Dataset:
    fault = f"{how} another file ({shorten(_text(file_name), 200)}), which is not read"
    return structs.replace(dataset, fault=fault, is_outside=True)


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, np.ndarray):
        return ", ".join(map(_text, value.reshape(-1)[:100]))
    return str(value).encode(errors="replace").decode()


def _serve(requests: IO[bytes], answers: IO[bytes]) -> None:
    with suppress(EOFError):
        while True:
            size, seconds = msgspec.msgpack.decode(hdf5.receive(answers))
            structure = _Walk(_Remote(requests, answers, size, seconds)).run()
            faulthandler.cancel_dump_traceback_later()
            hdf5.send(requests, msgspec.msgpack.encode(Reply(structure=structure)))


if __name__ == "__main__":
    _serve(sys.stdout.buffer, sys.stdin.buffer)
