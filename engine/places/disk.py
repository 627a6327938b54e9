"""A file on disk, as it was when it was opened.

It is read by position and never mapped: mapped pages count as memory, and a file that shrinks under a map kills the
process.
"""

import os
import stat
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path

from tensorloupe.engine.core.sources.base import Source
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, TensorloupeError, from_os


class File(Source, frozen=True, gc=False, cache_hash=True):
    path: Path
    size: int
    modified: int
    inode: int
    changed: int  # so that nothing remembered of it outlives a rewrite that restores `modified`

    @classmethod
    def at(cls, path: Path) -> "File":
        try:
            status = path.stat()
        except OSError as error:
            raise from_os(error, path) from error
        if not stat.S_ISREG(status.st_mode):
            raise TensorloupeError(f"{path}: this is not a regular file. Choose a model file or its folder.")
        return cls(path, status.st_size, status.st_mtime_ns, status.st_ino, status.st_ctime_ns)

    def head(self, length: int) -> bytes:
        return bytes(self.read(0, min(length, self.size)))

    def read_into(self, out: memoryview, offset: int) -> None:
        self.read_runs(out, (offset,), len(out))

    def read_runs(self, out: memoryview, offsets: Iterable[int], length: int) -> None:
        held: dict[File, FileIO] | None = getattr(_thread, "held", None)
        try:
            if held is None:
                with FileIO(self.path) as stream:
                    return self._read(stream, out, offsets, length)
            if self not in held:
                _release(held, keep=1)  # a comparison reads two files in turn
                held[self] = FileIO(self.path)
            self._read(held[self], out, offsets, length)
        except FileNotFoundError as error:
            raise TensorloupeError(f"{self.path}: the file was moved or deleted. Open it again.") from error
        except OSError as error:
            raise from_os(error, self.path) from error

    def _read(self, stream: FileIO, out: memoryview, offsets: Iterable[int], length: int) -> None:
        filled, whole, descriptor = 0, True, stream.fileno()
        for offset in offsets:
            end, shift, whole = filled + length, offset - filled, 0 <= offset <= self.size - length
            while whole and filled < end:
                count = _read_at(descriptor, (out[filled:end],), filled + shift)
                filled, whole = filled + count, count > 0
            if not whole:
                break
        status = os.fstat(descriptor)  # after reading, so that a write under way is seen too
        if (status.st_size, status.st_mtime_ns, status.st_ino) != (self.size, self.modified, self.inode):
            raise TensorloupeError(f"{self.path}: the file has changed since it was opened. Open it again.")
        if not whole:
            raise TensorloupeError(f"{self.path}: the file points past its own end. {DOWNLOAD_AGAIN}")


def _seek_and_read(descriptor: int, buffers: tuple[memoryview], offset: int) -> int:
    with FileIO(descriptor, closefd=False) as stream:
        stream.seek(offset)
        return stream.readinto(buffers[0]) or 0


_read_at = getattr(os, "preadv", _seek_and_read)  # Windows lacks it
_thread = threading.local()


def _release(held: dict[File, FileIO], keep: int = 0) -> None:
    while len(held) > keep:
        held.pop(next(iter(held))).close()


@contextmanager
def many_reads() -> Iterator[None]:
    """Keep this thread's last two files open between reads."""
    outer = getattr(_thread, "held", None)
    _thread.held = {}
    try:
        yield
    finally:
        _release(_thread.held)
        _thread.held = outer
