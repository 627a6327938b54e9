"""Walking folders, and keeping the files that a model names inside its own."""

import os
from collections.abc import Iterator
from pathlib import PurePath, PureWindowsPath

from tensorloupe.engine.core.location import Location
from tensorloupe.engine.places import hub_cache
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError

# These hold the bookkeeping of git and of downloads, from which no library loads a model.
_BOOKKEEPING_FOLDERS = (".git", ".cache")


def files_in(folder: Location) -> list[Location]:
    """Return a folder's files, without the `._` files that macOS leaves beside them."""
    return [folder / name for name in folder.list_names().files if not name.startswith("._")]


def folders_in(folder: Location) -> list[Location]:
    """Return a folder's subfolders, without the hidden ones."""
    return [folder / name for name in folder.list_names().folders if not name.startswith(".")]


def files_below(folder: Location) -> Iterator[Location]:
    """Yield every file at any depth below a folder, hidden ones included. Each linked folder is entered once."""
    pending, visited = [folder], set()
    while pending:
        current = pending.pop()
        identity = current.identity()
        if identity in visited:
            continue
        visited.add(identity)
        listing = current.list_names()
        yield from (current / name for name in listing.files)
        pending += [current / name for name in reversed(listing.folders) if name not in _BOOKKEEPING_FOLDERS]
        jobs.breathe()


def stays_inside(path: Location, folder: Location) -> bool:
    """Return whether a path leads to a place in a folder, or to a blob of the download cache that the folder is in."""
    real_path, real_folder = path.resolved(), folder.resolved()
    return real_path.is_relative_to(real_folder) or hub_cache.is_blob_of(real_path, real_folder)


def inside(folder: Location, relative: str) -> Location:
    """Return the file that a model names by a relative path.

    Raises:
        TensorloupeError: The path leaves the model's folder, whether by `..`, a drive or a link.
    """
    is_relative = 0 < len(relative) < 1000 and relative.isprintable() and not PureWindowsPath(relative).anchor
    way = PurePath(os.path.normpath(relative))
    if is_relative and way.parts[:1] != ("..",) and stays_inside(folder / way, folder):
        return folder / way
    raise TensorloupeError(
        f"the model points to {relative}, which is outside its folder, so that is not read.",
        "If you trust it, copy that file into the folder.",
        where=folder,
    )
