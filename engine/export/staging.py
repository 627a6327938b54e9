"""Files are written under a hidden folder beside their target, and take their names only when all are whole."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from tensorloupe.engine.core.location import Location
from tensorloupe.engine.export import folder_lock
from tensorloupe.engine.places.disk import DiskPath
from tensorloupe.engine.support.errors import AlreadyExists, Option, TensorloupeError, from_os
from tensorloupe.engine.support.text import size_text, some

PREFIX = ".tensorloupe-partial-"
JOURNAL = "journal"


def refuse_existing(paths: Collection[Path]) -> None:
    if existing := [str(path) for path in paths if os.path.lexists(path)]:
        raise AlreadyExists(
            f"{some(existing)} already exists.", "Choose another name, or have it replaced.", options=[Option("force")]
        )


class StagingFolder:
    """The hidden `folder` in which files are written before they move into `target_folder`."""

    def __init__(self, folder: Path, target_folder: Path) -> None:
        self.folder, self.target_folder = folder, target_folder
        self.files: dict[Path, Path] = {}

    def add(self, final: Path) -> Path:
        """Where to write the file that is to become `final`. It does not have a model's name until then."""
        self.files[final] = self.folder / f"{len(self.files)}.part"
        return self.files[final]

    def write(self, final: Path, pieces: Iterable[bytes | bytearray]) -> None:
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
        if not force:
            refuse_existing([*self.files, *outdated])
        replaced = [path for path in reversed(self.files) if os.path.lexists(path)] if len(self.files) > 1 else []
        if folder := next((path for path in (*outdated, *self.files) if path.is_dir()), None):
            raise TensorloupeError("a folder has this name.", "Choose another.", where=folder)
        for final, staged in self.files.items():
            # A new shard stands in for the older weights in its folder, whatever their names were.
            older = [path for path in outdated if path.parent == final.parent and path.suffix == final.suffix]
            _inherit_permissions(staged, next(filter(os.path.exists, (final, *older)), None))
        moves = [(path, self.folder / f"old-{number}.part") for number, path in enumerate((*outdated, *replaced))]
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
        """Several renames are not one step, so they are written down for whoever has to undo them."""
        home = self.folder.parent
        entries = [(_within(home, old), _within(home, new), os.lstat(old).st_mtime_ns) for old, new in moves]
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
    with open(path, "xb") as file:
        file.writelines(pieces)
        file.flush()
        os.fsync(file.fileno())


def _within(home: Path, path: Path) -> bytes:
    return os.fsencode(path.absolute().relative_to(home))


def _sync(folder: Path) -> None:
    if hasattr(os, "O_DIRECTORY"):
        with suppress(OSError):  # some file systems cannot sync a folder
            descriptor = os.open(folder, os.O_DIRECTORY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


@contextmanager
def staged(target: Path, folder: Path, size: int) -> Iterator[StagingFolder]:
    """A stage for `size` bytes of files in `folder`, which need not exist yet. Whatever is left in it is removed."""
    home = _nearest_folder(folder)
    try:
        recover(folder)
        if (free := shutil.disk_usage(home).free) < size:
            raise TensorloupeError(
                f"{target}: this needs {size_text(size)} of space, and only {size_text(free)} is free. Make room."
            )
        stage = home / Path(tempfile.mkdtemp(dir=home, prefix=PREFIX)).name
        with _claimed(stage):
            yield StagingFolder(stage, folder)
    except OSError as error:
        raise from_os(error, target) from error


def recover(target: Path) -> None:
    """Clear what killed runs left at a target, and put back the files that they were replacing."""
    home = _nearest_folder(target)
    for folder in {home, home.parent}:  # a new folder is staged in its parent
        for stage in folder.glob(f"{PREFIX}*"):
            with suppress(OSError):
                # One with no files yet may be about to be claimed.
                started = any(stage.glob("*.part")) or time.time() - stage.stat().st_mtime > 60
                if started and not stage.is_symlink():
                    with _claimed(stage):
                        pass


def _nearest_folder(path: Path) -> Path:
    return next(folder for folder in (path.absolute(), *path.absolute().parents) if os.path.isdir(folder))


@contextmanager
def _claimed(stage: Path) -> Iterator[None]:
    """Hold a lock that the system lets go of if this process is killed. Afterwards, undo and remove what is there."""
    from filelock import FileLock

    undone = False
    try:
        with FileLock(stage / "lock", timeout=0):
            try:
                yield
            finally:
                undone = _undo(stage)
    finally:
        if undone:  # otherwise it holds the only copy of an old file
            shutil.rmtree(stage, ignore_errors=True)


def _undo(stage: Path) -> bool:
    """Take back the renames of a commit that did not finish. Returns whether every old file is in its place."""
    if not (stage / JOURNAL).exists():
        return True
    home = stage.parent.resolve()
    try:
        entries = msgspec.msgpack.decode((stage / JOURNAL).read_bytes(), type=list[tuple[bytes, bytes, int]])
        moves = [(home / os.fsdecode(old), home / os.fsdecode(new), modified) for old, new, modified in entries]
        # A stage can arrive inside a download, so it may move nothing but its own folder's files, to and from itself.
        for old, new, _ in moves:
            places = old.parent.resolve(), new.parent.resolve()
            if stage.resolve() not in places or not all(place.is_relative_to(home) for place in places):
                return False
        if moves and not os.path.lexists(moves[-1][0]):
            return True  # the last file took its name, so the new model is whole
        for old, new, modified in reversed(moves):
            if not os.path.lexists(old) and os.path.lexists(new) and os.lstat(new).st_mtime_ns == modified:
                os.replace(new, old)
        if any(stage.glob("old-*")):
            return False
        (stage / JOURNAL).unlink()
    except (OSError, ValueError, msgspec.MsgspecError):
        return False
    return True


def save(target: Path, pieces: Iterable[bytes | bytearray], force: bool, sources: Iterable[Location] = ()) -> None:
    """One file, whole or not at all, and never over the `sources` that it was made from."""
    if target.exists() and DiskPath(target).identity() in {source.identity() for source in sources}:
        raise TensorloupeError(f"{target}: this is one of the model's own files. Choose another name.")
    with staged(target, target.parent, 0) as stage:
        stage.write(target, pieces)
        stage.commit(force)
