"""A blob: the bytes of one file, wherever that file is kept."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tensorloupe.engine.core.sources.base import Source

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

    from tensorloupe.engine.core.location import Location


class Blob(Source, frozen=True, gc=False):
    """One version of a file, which can be read anywhere. `Location.open_blob` makes it.

    A subclass implements `read_into`, and raises `TensorloupeError` there if the file is no longer that version.
    """

    path: "Location"
    size: int

    def head(self, length: int) -> bytes:
        """Return the first `length` bytes, or all of them if there are fewer."""
        return bytes(self.read(0, min(length, self.size)))

    def tail(self, length: int) -> bytes:
        """Return the last `length` bytes, or all of them if there are fewer."""
        length = min(length, self.size)
        return bytes(self.read(self.size - length, length))

    def stream(self) -> io.BufferedReader:
        """Return a seekable binary file, for libraries that need one."""
        return io.BufferedReader(_Stream(self))


class _Stream(io.RawIOBase):
    """A blob with a position, as `io` expects of a file."""

    def __init__(self, blob: Blob) -> None:
        self.blob, self.position = blob, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = {io.SEEK_SET: 0, io.SEEK_CUR: self.position, io.SEEK_END: self.blob.size}[whence]
        if origin + offset < 0:
            raise OSError("The position is before the start of the file.")
        self.position = origin + offset
        return self.position

    def readinto(self, buffer: "WriteableBuffer", /) -> int:
        out = memoryview(buffer)[: max(0, self.blob.size - self.position)]
        if out:
            self.blob.read_into(out, self.position)
        self.position += len(out)
        return len(out)


_thread = threading.local()


def kept_handles() -> dict[Blob, io.FileIO] | None:
    """Return the files that this thread may keep open between reads, or None outside `many_reads`."""
    return getattr(_thread, "handles", None)


@contextmanager
def many_reads() -> Iterator[None]:
    """Let this thread keep its files open between reads. Otherwise a checkpoint holds no file open."""
    outer = kept_handles()
    _thread.handles = handles = dict[Blob, io.FileIO]()
    try:
        yield
    finally:
        _thread.handles = outer
        for handle in handles.values():
            handle.close()
