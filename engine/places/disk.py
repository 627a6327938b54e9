"""Files and folders on a disk.

A file is read by position and never mapped: mapped pages count as memory, and a file that shrinks under a map kills the
process.
"""

import os
import stat
import sys
from collections.abc import Hashable, Iterable
from io import FileIO
from pathlib import Path
from typing import TYPE_CHECKING, Self

from tensorloupe.engine.core.location import AnyPath, FileVersion, Listing, Location
from tensorloupe.engine.core.sources.blob import Blob, kept_handles
from tensorloupe.engine.places import long_paths
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, TensorloupeError, from_os
from tensorloupe.engine.support.text import natural

if TYPE_CHECKING:
    _ConcretePath = Path
else:
    _ConcretePath = type(Path())  # Before Python 3.12, `Path` itself cannot be subclassed.

ADDRESS_SCHEMES = ("hf://", "http://", "https://")
HANDLES_KEPT = 2  # A comparison reads two files in turn.


def as_location(path: AnyPath) -> Location:
    """Return the location that a public function was given: an address, or else a path on the disk."""
    if isinstance(path, str) and path.lstrip().lower().startswith(ADDRESS_SCHEMES):
        from tensorloupe.engine.places.remote.addresses import parse_address

        return parse_address(path)
    return path if isinstance(path, Location) else DiskPath(path)


class DiskPath(_ConcretePath, Location):
    """A location on a disk. It is also a `pathlib.Path`, so users can pass it to anything that takes one."""

    __slots__ = ()

    if sys.platform == "win32":

        def __fspath__(self) -> str:
            return long_paths.extended(str(self))

    def is_dir(self) -> bool:  # type: ignore[override, unused-ignore]
        return os.path.isdir(self)

    def is_file(self) -> bool:  # type: ignore[override, unused-ignore]
        return os.path.isfile(self)

    def is_present(self) -> bool:
        return os.path.lexists(self)

    def list_names(self) -> Listing:
        try:
            entries = sorted(os.scandir(self), key=lambda entry: natural(entry.name))
        except OSError as error:
            raise from_os(error, self) from error
        files, folders = [], []
        for entry in entries:
            # `DirEntry.is_dir` raises on a link that leads round in a circle.
            is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
            if is_folder:
                folders.append(entry.name)
            else:
                files.append(entry.name)
        return Listing(tuple(files), tuple(folders))

    def child_names(self) -> list[str]:
        try:
            return os.listdir(self)
        except OSError as error:
            raise from_os(error, self) from error

    def open_blob(self) -> "DiskFile":
        try:
            status = os.stat(self)
        except OSError as error:
            if isinstance(error, FileNotFoundError) and os.path.islink(self):
                cause = f"this is a link to {os.readlink(self)}, which does not exist."
                raise TensorloupeError(cause, "Put that file back, or download it again.", where=self) from error
            raise from_os(error, self) from error
        if not stat.S_ISREG(status.st_mode):
            raise TensorloupeError("this is not a regular file.", "Choose a model file or its folder.", where=self)
        return DiskFile(self, status.st_size, status.st_mtime_ns, status.st_ino, _change_time(self, status))

    def version(self) -> FileVersion | None:
        try:
            status = os.stat(self)
        except (OSError, ValueError):
            return None
        return FileVersion(status.st_size, status.st_mtime_ns, _change_time(self, status), status.st_dev, status.st_ino)

    def identity(self) -> Hashable:
        version = self.version()
        if version and version.inode:  # Some network drives give every file the number 0.
            return version.device, version.inode
        return os.path.normcase(str(self.resolved()))

    def resolved(self) -> Self:
        try:
            return type(self)(long_paths.ordinary(os.path.realpath(self)))
        except OSError:  # Some drives of Windows, such as RAM disks, cannot say where a file really is.
            return self.normalised()._resolved_step_by_step()

    def _resolved_step_by_step(self) -> Self:
        if self == self.parent:
            return self
        place = self.parent.resolved() / self.name
        try:
            target = long_paths.ordinary(os.readlink(place))
        except (OSError, ValueError):  # It is no link.
            return place
        return (place.parent / target).resolved()

    def normalised(self) -> Self:
        return type(self)(os.path.abspath(str(self)))

    def name_from(self, folder: Location) -> str:
        return os.path.relpath(str(self), str(folder)).replace(os.sep, "/")


class DiskFile(Blob, frozen=True, gc=False, cache_hash=True):
    """A file on a disk, as it was when it was opened."""

    path: DiskPath
    modified: int
    inode: int
    changed: int  # With this, nothing remembered of the file outlives a rewrite that restores `modified`.

    def read_into(self, out: memoryview, offset: int) -> None:
        self.read_runs(out, (offset,), len(out))

    def read_runs(self, out: memoryview, offsets: Iterable[int], length: int) -> None:
        handles = kept_handles()
        try:
            if handles is None:
                with FileIO(self.path) as handle:
                    self._read(handle.fileno(), out, offsets, length)
                return
            if self not in handles:
                while len(handles) >= HANDLES_KEPT:
                    handles.pop(next(iter(handles))).close()
                handles[self] = FileIO(self.path)
            self._read(handles[self].fileno(), out, offsets, length)
        except FileNotFoundError as error:
            raise TensorloupeError("the file was moved or deleted.", "Open it again.", where=self.path) from error
        except OSError as error:
            raise from_os(error, self.path) from error

    def _read(self, descriptor: int, out: memoryview, offsets: Iterable[int], length: int) -> None:
        is_complete = self._fill(descriptor, out, offsets, length)
        status = os.fstat(descriptor)  # This comes after reading, so that a write under way is seen too.
        if (status.st_size, status.st_mtime_ns, status.st_ino) != (self.size, self.modified, self.inode):
            raise TensorloupeError("the file has changed since it was opened.", "Open it again.", where=self.path)
        if not is_complete:
            raise TensorloupeError("the file points past its own end.", DOWNLOAD_AGAIN, where=self.path)

    def _fill(self, descriptor: int, out: memoryview, offsets: Iterable[int], length: int) -> bool:
        """Read `length` bytes from each offset into `out`, and return whether they were all there."""
        filled = 0
        for offset in offsets:
            if not 0 <= offset <= self.size - length:
                return False
            end = filled + length
            while filled < end:
                count = _read_at(descriptor, (out[filled:end],), offset)
                if count == 0:
                    return False
                filled += count
                offset += count
        return True


def _seek_and_read(descriptor: int, buffers: tuple[memoryview], offset: int) -> int:
    with FileIO(descriptor, closefd=False) as stream:
        stream.seek(offset)
        return stream.readinto(buffers[0]) or 0


_read_at = getattr(os, "preadv", _seek_and_read)  # Windows lacks `preadv`.


def _change_time(path: Path, status: os.stat_result) -> int:
    """Return when a file's contents or attributes last changed."""
    if sys.platform == "win32":  # There, `st_ctime` is the time of creation.
        from tensorloupe.engine.places.windows import change_time

        return change_time(path) or status.st_ctime_ns
    return status.st_ctime_ns
