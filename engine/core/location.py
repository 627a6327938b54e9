"""A location: the place of a file or a folder, on a disk or anywhere else."""

import os
from collections.abc import Hashable, Sequence
from pathlib import PurePath, PurePosixPath
from typing import TYPE_CHECKING, Any, Self

from msgspec import Struct

if TYPE_CHECKING:
    from tensorloupe.engine.core.sources.blob import Blob


class Listing(Struct, frozen=True):
    """The names in a folder, in natural order. A broken link counts as a file."""

    files: tuple[str, ...]
    folders: tuple[str, ...]


class FileVersion(Struct, frozen=True, array_like=True):
    """What changes whenever a file does. Times are in nanoseconds, and 0 where they are not known."""

    size: int
    modified: int = 0
    changed: int = 0  # A program can restore the time of modification, but not this one.
    device: int = 0
    inode: int = 0


class Location:
    """A file or a folder, which need not exist. Names and arithmetic are those of `pathlib`.

    A subclass implements the methods that raise `NotImplementedError`, and also `__str__`, `__eq__` and `__hash__`.
    """

    __slots__ = ()
    is_remote = False  # Whether it is at an address.
    side_by_side = 1  # This many files here are best opened at once.

    @property
    def has_secret(self) -> bool:
        """Whether reaching this takes a password or a signature, which its text leaves out."""
        return False

    @property
    def name(self) -> str:
        raise NotImplementedError

    @property
    def parent(self) -> Self:
        """The folder that holds this. The root is its own parent."""
        raise NotImplementedError

    def __truediv__(self, relative: str | PurePath) -> Self:
        raise NotImplementedError

    def is_dir(self) -> bool:
        """Return whether this is a folder. Like the next two, it never raises."""
        raise NotImplementedError

    def is_file(self) -> bool:
        """Return whether this is a regular file."""
        raise NotImplementedError

    def is_present(self) -> bool:
        """Return whether anything has this name, even a broken link."""
        return self.is_file() or self.is_dir()

    def list_names(self) -> Listing:
        """Return the names of this folder's files and subfolders, hidden ones included."""
        raise NotImplementedError

    def child_names(self) -> Sequence[str]:
        """Return the names of all that this folder holds, in any order. That can be faster than `list_names`."""
        listing = self.list_names()
        return (*listing.files, *listing.folders)

    def open_blob(self) -> "Blob":
        """Return this file's bytes as they are now. Raises `TensorloupeError` if it is not a readable file."""
        raise NotImplementedError

    def version(self) -> FileVersion | None:
        """Return the present version of this file, or None if it is not there."""
        return FileVersion(self.open_blob().size) if self.is_file() else None

    def unlisted(self) -> str | None:
        """Return, in words, what may be here although no listing shows it."""
        return None

    def refresh(self) -> None:
        """Forget whatever is remembered of the files here, so that the next look is a new one."""

    def identity(self) -> Hashable:
        """Return a value that is equal for all the names and links that lead to one file or folder."""
        return self

    def resolved(self) -> Self:
        """Return where this leads once its links are followed."""
        return self

    def normalised(self) -> Self:
        """Return this in a spelling that does not depend on the working folder. Links are not followed."""
        return self

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def parents(self) -> Sequence[Self]:
        """The folders above this, nearest first."""
        return [] if self.parent == self else [self.parent, *self.parent.parents]

    def with_name(self, name: str) -> Self:
        return self.parent / name

    def is_relative_to(self, folder: Any, /) -> bool:
        return bool(folder == self or folder in self.parents)

    def name_from(self, folder: "Location") -> str:
        """Return the way from a folder to this, with forward slashes. It is `.` for the folder itself."""
        own_line, other_line = [self, *self.parents], [folder, *folder.parents]
        shared = next(place for place in own_line if place in other_line)
        up = [".."] * other_line.index(shared)
        down = [place.name for place in reversed(own_line[: own_line.index(shared)])]
        return "/".join(up + down) or "."


# What the public functions take for a file or a folder.
AnyPath = str | os.PathLike[str] | Location
