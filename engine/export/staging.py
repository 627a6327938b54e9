"""Files are written under a hidden folder beside their target, and take their names only when all are whole."""

import fnmatch
import os
import shutil
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from tensorloupe.engine.core.location import Location
from tensorloupe.engine.export import folder_lock
from tensorloupe.engine.places.disk import ADDRESS_SCHEMES, DiskPath
from tensorloupe.engine.support.errors import AlreadyExists, Option, TensorloupeError, from_os
from tensorloupe.engine.support.text import size_text, some

PREFIX = ".tensorloupe-partial-"
JOURNAL = "journal"
ABANDONED_SECONDS = 60  # A younger staging folder that has no files yet may be about to be locked by its maker.


class _Move(NamedTuple):
    """One rename in a journal. The time of modification tells the file from another that has taken its name."""

    old: DiskPath
    new: DiskPath
    modified: int


def refuse_existing(paths: Collection[Path]) -> None:
    """Raise `AlreadyExists` if anything has one of these names."""
    if existing := [str(path) for path in paths if DiskPath(path).is_present()]:
        cause = f"{some(existing)} already {'exists' if len(existing) == 1 else 'exist'}."
        raise AlreadyExists(cause, "Choose another name, or have it replaced.", options=[Option("force")])


class StagingFolder:
    """The hidden `folder` in which files are written before they move into `target_folder`."""

    def __init__(self, folder: Path, target_folder: Path) -> None:
        self.folder, self.target_folder = DiskPath(folder), DiskPath(target_folder)
        self.files: dict[Path, Path] = {}

    def add(self, final: Path) -> Path:
        """Return the path at which to write the file that is to become `final`."""
        partial = self.files[DiskPath(final)] = self.folder / f"{len(self.files)}.part"
        return partial

    def write(self, final: Path, pieces: Iterable[bytes | bytearray]) -> None:
        """Add a file with these bytes."""
        _write(self.add(final), pieces)

    def commit(self, force: bool, find_outdated: Callable[[], list[Path]] = list) -> None:
        """Give the files their names, in the order in which they were added.

        Args:
            force: Whether files that are there may be replaced.
            find_outdated: Lists older files that must not mix with the new ones. They are removed first.
        """
        self.target_folder.mkdir(parents=True, exist_ok=True)
        # Without the lock, two exports could both find the place free, or mix their shards.
        with folder_lock.locked(self.target_folder):
            try:
                self._rename_all(force, find_outdated())
            except BaseException:
                _undo(self.folder)
                raise

    def _rename_all(self, force: bool, outdated: list[Path]) -> None:
        """Move the old files into this folder, and the new ones out of it."""
        if not force:
            refuse_existing([*self.files, *outdated])
        replaced = []
        if len(self.files) > 1:  # A single file replaces the old one in one step.
            replaced = [path for path in reversed(self.files) if os.path.lexists(path)]
        if folder := next((path for path in (*outdated, *self.files) if path.is_dir()), None):
            raise TensorloupeError("a folder has this name.", "Choose another.", where=folder)
        for final, staged in self.files.items():
            # A new shard stands in for the older weights in its folder, whatever their names were.
            older = [path for path in outdated if path.parent == final.parent and path.suffix == final.suffix]
            _inherit_permissions(staged, next(filter(os.path.exists, (final, *older)), None))
        moves: list[tuple[Path, Path]] = [
            (path, self.folder / f"old-{number}.part") for number, path in enumerate((*outdated, *replaced))
        ]
        moves += [(staged, final) for final, staged in self.files.items()]
        if len(moves) > 1:
            self._record(moves)
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            os.replace(source, target)
        for folder in {final.parent for final in self.files}:
            _sync(folder)
        (self.folder / JOURNAL).unlink(missing_ok=True)

    def _record(self, moves: list[tuple[Path, Path]]) -> None:
        """Write the journal. Several renames are not one step, so whoever comes next may have to undo them."""
        home = self.folder.parent
        entries = [
            (_relative_bytes(home, old), _relative_bytes(home, new), os.lstat(old).st_mtime_ns) for old, new in moves
        ]
        _write(self.folder / "journal.part", [msgspec.msgpack.encode(entries)])
        os.replace(self.folder / "journal.part", self.folder / JOURNAL)
        _sync(self.folder)


def _inherit_permissions(new: Path, old: Path | None) -> None:
    """Give a file the mode, group and owner of the one that it replaces, so that a private file stays private."""
    if old is None or sys.platform == "win32":
        return
    status = old.stat()
    mode = status.st_mode & 0o777
    try:
        os.chown(new, -1, status.st_gid)
    except OSError:
        mode &= ~0o070  # The old group's rights must not pass to another group.
    with suppress(OSError):  # Some file systems have no modes.
        os.chmod(new, mode)
    with suppress(OSError):  # Only root can give a file away.
        os.chown(new, status.st_uid, -1)


def _write(path: Path, pieces: Iterable[bytes | bytearray]) -> None:
    """Write a new file, and wait until it is on the disk."""
    with open(path, "xb") as file:
        file.writelines(pieces)
        file.flush()
        os.fsync(file.fileno())


def _relative_bytes(home: Path, path: Path) -> bytes:
    return os.fsencode(path.absolute().relative_to(home))


def _sync(folder: Path) -> None:
    """Wait until a folder's renames are on the disk, where the platform can."""
    if hasattr(os, "O_DIRECTORY"):
        with suppress(OSError):  # Some file systems cannot sync a folder.
            descriptor = os.open(folder, os.O_DIRECTORY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


@contextmanager
def staged(target: Path, folder: Path, size: int) -> Iterator[StagingFolder]:
    """Make a staging folder, and remove it afterwards with whatever was not committed.

    Args:
        target: The file or folder that errors name.
        folder: The folder that the files are meant for. It need not exist yet.
        size: The bytes that they need.
    """
    if any(f"{part.lower()}//" in ADDRESS_SCHEMES for part in folder.parts):  # The message must not repeat a secret.
        raise TensorloupeError("Nothing can be written to an address.", "Name a file or a folder on a disk.")
    home = _nearest_folder(folder)
    try:
        recover(folder)
        if (free := shutil.disk_usage(home).free) < size:
            cause = f"this needs {size_text(size)} of space, and only {size_text(free)} is free."
            raise TensorloupeError(cause, "Make room.", where=target)
        staging = home / f"{PREFIX}{os.urandom(6).hex()}"
        # On Windows a file keeps the rights of the folder in which it was made, so there the folder is not private.
        staging.mkdir(0o777 if sys.platform == "win32" else 0o700)
        with _claimed(staging):
            yield StagingFolder(staging, folder)
    except OSError as error:
        raise from_os(error, target) from error


def recover(target: Path) -> None:
    """Clear what killed runs left at a target, and put back the files that they were replacing."""
    home = _nearest_folder(target)
    for folder in {home, home.parent}:  # A new folder is staged in its parent.
        for staging in _children(folder, f"{PREFIX}*"):
            with suppress(OSError):  # Claiming fails if the run is still alive.
                started = _children(staging, "*.part") or time.time() - staging.stat().st_mtime > ABANDONED_SECONDS
                if started and not staging.is_symlink():
                    with _claimed(staging):
                        pass


def _children(folder: DiskPath, pattern: str) -> list[DiskPath]:
    """Return what matches a wildcard in a folder, or nothing if that cannot be listed. `glob` fails on a long path."""
    try:
        return [folder / name for name in fnmatch.filter(folder.child_names(), pattern)]
    except TensorloupeError:
        return []


def _nearest_folder(path: Path) -> DiskPath:
    """Return the path itself if it is a folder, or else the nearest folder above it that exists."""
    absolute = DiskPath(path).absolute()
    return next(folder for folder in (absolute, *absolute.parents) if folder.is_dir())


@contextmanager
def _claimed(staging: DiskPath) -> Iterator[None]:
    """Lock a staging folder, then undo and remove it. The system releases the lock if this process is killed."""
    from filelock import FileLock

    undone = False
    try:
        with FileLock(staging / "lock", timeout=0):
            try:
                yield
            finally:
                undone = _undo(staging)
    finally:
        if undone:  # Otherwise it holds the only copy of an old file.
            shutil.rmtree(staging, ignore_errors=True)


def _undo(staging: DiskPath) -> bool:
    """Take back the renames of a commit that did not finish, and return whether the staging folder can be removed."""
    if not (staging / JOURNAL).exists():
        return True
    try:
        moves = _read_journal(staging)
        if not all(_is_confined(move, staging) for move in moves):
            return False
        if moves and not os.path.lexists(moves[-1].old):
            return True  # The last file took its name, so the new model is whole.
        for old, new, modified in reversed(moves):
            if not os.path.lexists(old) and os.path.lexists(new) and os.lstat(new).st_mtime_ns == modified:
                os.replace(new, old)
        if _children(staging, "old-*"):
            return False
        (staging / JOURNAL).unlink()
    except (OSError, ValueError, msgspec.MsgspecError):
        return False
    return True


def _read_journal(staging: DiskPath) -> list[_Move]:
    home = staging.parent.resolved()
    entries = msgspec.msgpack.decode((staging / JOURNAL).read_bytes(), type=list[tuple[bytes, bytes, int]])
    return [_Move(home / os.fsdecode(old), home / os.fsdecode(new), modified) for old, new, modified in entries]


def _is_confined(move: _Move, staging: DiskPath) -> bool:
    """Return whether a move is into or out of the staging folder, and stays within the folder that holds it.

    A staging folder can arrive inside a download, so its journal is not trusted.
    """
    home = staging.parent.resolved()
    folders = move.old.parent.resolved(), move.new.parent.resolved()
    return staging.resolved() in folders and all(folder.is_relative_to(home) for folder in folders)


def save(target: Path, pieces: Iterable[bytes | bytearray], force: bool, sources: Iterable[Location] = ()) -> None:
    """Write one file, whole or not at all.

    Args:
        target: The file to write.
        pieces: Its bytes.
        force: Whether a file that is there may be replaced.
        sources: The files that it was made from, which are never replaced.
    """
    if DiskPath(target).is_file() and DiskPath(target).identity() in {source.identity() for source in sources}:
        raise TensorloupeError("this is one of the model's own files.", "Choose another name.", where=target)
    with staged(target, target.parent, 0) as staging:
        staging.write(target, pieces)
        staging.commit(force)
