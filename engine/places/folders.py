"""Listing folders, and telling where links lead."""

import os
from collections.abc import Hashable, Iterator
from pathlib import Path, PureWindowsPath

from msgspec import Struct

from tensorloupe.engine.places import hub_cache
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError, from_os
from tensorloupe.engine.support.text import natural

# These hold the bookkeeping of git and of downloads, from which no library loads a model.
_BOOKKEEPING_FOLDERS = (".git", ".cache")


class Listing(Struct, frozen=True):
    """The names in a folder, in natural order. A broken link counts as a file."""

    files: tuple[str, ...]
    folders: tuple[str, ...]


def list_folder(folder: Path) -> Listing:
    """Return the names of a folder's files and subfolders, hidden ones included."""
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: natural(entry.name))
    except OSError as error:
        raise from_os(error, folder) from error
    files, folders = [], []
    for entry in entries:
        # `DirEntry.is_dir` raises on a link that leads round in a circle.
        is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
        if is_folder:
            folders.append(entry.name)
        else:
            files.append(entry.name)
    return Listing(tuple(files), tuple(folders))


def files_in(folder: Path) -> list[Path]:
    """Return a folder's files, without the `._` files that macOS leaves beside them."""
    return [folder / name for name in list_folder(folder).files if not name.startswith("._")]


def folders_in(folder: Path) -> list[Path]:
    """Return a folder's subfolders, without the hidden ones."""
    return [folder / name for name in list_folder(folder).folders if not name.startswith(".")]


def files_below(folder: Path) -> Iterator[Path]:
    """Yield every file at any depth below a folder, hidden ones included. Each linked folder is entered once."""
    pending, visited = [folder], set()
    while pending:
        current = pending.pop()
        identity = file_identity(current)
        if identity in visited or current.name in _BOOKKEEPING_FOLDERS:
            continue
        visited.add(identity)
        listing = list_folder(current)
        yield from (current / name for name in listing.files)
        pending += [current / name for name in reversed(listing.folders)]
        jobs.breathe()


def file_identity(path: Path) -> Hashable:
    """Return a value that is equal for all paths, symbolic links and hard links that lead to one file or folder."""
    try:
        status = os.stat(path)
    except OSError:
        status = None
    if status and status.st_ino:  # Some network drives give every file the number 0.
        return status.st_dev, status.st_ino
    return os.path.normcase(os.path.realpath(path))


def stays_inside(path: Path, folder: Path) -> bool:
    """Return whether a path leads to a place in a folder, or to a blob of the download cache that the folder is in."""
    real_path, real_folder = Path(os.path.realpath(path)), Path(os.path.realpath(folder))
    return real_path.is_relative_to(real_folder) or hub_cache.is_blob_of(real_path, real_folder)


def inside(folder: Path, relative: str) -> Path:
    """Return the file that a model names by a relative path.

    Raises:
        TensorloupeError: The path leaves the model's folder, whether by `..`, a drive or a link.
    """
    is_relative = 0 < len(relative) < 1000 and relative.isprintable() and not PureWindowsPath(relative).anchor
    normalised = Path(os.path.normpath(relative))
    if is_relative and normalised.parts[:1] != ("..",) and stays_inside(folder / normalised, folder):
        return folder / normalised
    raise TensorloupeError(
        f"the model points to {relative}, which is outside its folder, so that is not read.",
        "If you trust it, copy that file into the folder.",
        where=folder,
    )
