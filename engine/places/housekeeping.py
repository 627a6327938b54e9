"""Renaming and trashing files on a disk. Nothing here replaces a file or deletes one outright."""

import errno
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from tensorloupe.engine.places.disk import DiskPath
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import AlreadyExists, TensorloupeError, from_os


class OtherDrive(TensorloupeError):
    """Files cannot be moved by renaming them, because the target is on another drive."""


def walk(root: DiskPath) -> Iterator[DiskPath]:
    """Yield every file and every link at or below a path, hidden or not. Each linked folder is entered once."""
    if os.path.islink(root) or not root.is_dir():
        yield root
    pending = [root] if root.is_dir() else []
    visited = set()
    while pending:
        folder = pending.pop()
        identity = folder.identity()
        if identity in visited:
            continue
        visited.add(identity)
        try:
            listing = folder.list_names()
        except TensorloupeError:
            yield folder  # It stands for whatever it holds, and fails to be read as that would.
            continue
        yield from (folder / name for name in jobs.paced(listing.files))
        yield from (folder / name for name in listing.folders if os.path.islink(folder / name))
        pending += [folder / name for name in listing.folders]


def rename_all(moves: Mapping[DiskPath, DiskPath]) -> None:
    """Give each file its new path. If one cannot have it, the others get their old ones back."""
    done: list[DiskPath] = []
    try:
        for source, target in moves.items():
            refuse_taken(source, target)
            try:
                os.rename(source, target)
            except OSError as error:
                if error.errno == errno.EXDEV:
                    raise OtherDrive("this is on another drive.", "Copy the model there.", where=target) from error
                raise from_os(error, source) from error
            done.append(source)
    except TensorloupeError:
        for source in reversed(done):
            with suppress(OSError):
                os.rename(moves[source], source)
        raise


def refuse_taken(source: DiskPath, target: DiskPath) -> None:
    """Refuse a target that exists, unless it is only the source in other capitals on a drive that ignores them."""
    if not target.is_present():
        return
    is_respelling = str(source).lower() == str(target).lower() and target.name not in target.parent.child_names()
    if not is_respelling:
        raise AlreadyExists("there is already something of this name.", "Choose another name or folder.", where=target)


def send_to_trash(paths: Sequence[DiskPath]) -> None:
    """Send files or folders to the system's trash in turn, and stop at the first that it cannot take."""
    if sys.platform == "win32":  # The fallback on Windows would delete what it cannot recycle.
        from pywintypes import com_error as refusal
        from send2trash.win.modern import send2trash
    else:
        from send2trash import TrashPermissionError as refusal
        from send2trash import send2trash

    for path in paths:
        try:
            send2trash(str(path.normalised()))
        except (OSError, refusal) as error:
            cause = f"the trash cannot take this ({error.strerror or error}), so it stays where it is."
            raise TensorloupeError(cause, "If you are sure, delete it in your file manager.", where=path) from error
