"""Files are written under a hidden folder beside their target, and take their names only when all are whole."""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tensorloupe.engine.errors import AlreadyExists, TensorloupeError, from_os
from tensorloupe.engine.text import size_text, some

PREFIX = ".tensorloupe-partial-"


def refuse_existing(paths: Collection[Path]) -> None:
    if existing := [str(path) for path in paths if os.path.lexists(path)]:
        raise AlreadyExists(f"{some(existing)} already exists. Choose another name, or replace it with --force.")


class Stage:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.files: dict[Path, Path] = {}

    def add(self, final: Path) -> Path:
        """Where to write the file that is to become `final`. It does not have a model's name until then."""
        self.files[final] = self.folder / f"{len(self.files)}.part"
        return self.files[final]

    def write(self, final: Path, pieces: Iterable[bytes | bytearray]) -> None:
        with open(self.add(final), "xb") as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())

    def commit(self, force: bool, outdated: Sequence[Path] = ()) -> None:
        """Name the files in the order of their adding. `outdated` ones go first, so that old and new never mix."""
        if not force:
            refuse_existing([*self.files, *outdated])
        replaced = [path for path in reversed(self.files) if os.path.lexists(path)] if len(self.files) > 1 else []
        moves = [(path, self.folder / f"old-{n}-{path.name}.part") for n, path in enumerate((*outdated, *replaced))]
        moves += [(staged, final) for final, staged in self.files.items()]
        done: list[tuple[Path, Path]] = []
        try:
            for source, target in moves:
                if source.is_dir() or target.is_dir():
                    raise TensorloupeError(
                        f"{source if source.is_dir() else target}: a folder has this name. Choose another."
                    )
                target.parent.mkdir(parents=True, exist_ok=True)
                os.replace(source, target)
                done.append((source, target))
        except BaseException:
            for source, target in reversed(done):
                os.replace(target, source)
            raise
        if hasattr(os, "O_DIRECTORY"):
            for folder in {final.parent for final in self.files}:
                with suppress(OSError):  # some file systems cannot sync a folder
                    descriptor = os.open(folder, os.O_DIRECTORY)
                    try:
                        os.fsync(descriptor)
                    finally:
                        os.close(descriptor)


@contextmanager
def staged(target: Path, folder: Path, size: int) -> Iterator[Stage]:
    """A stage for `size` bytes of files in `folder`, which need not exist yet. Whatever is left in it is removed."""
    home = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    try:
        _clear_abandoned(home)
        if (free := shutil.disk_usage(home).free) < size:
            raise TensorloupeError(
                f"{target}: this needs {size_text(size)} of space, and only {size_text(free)} is free. Make room."
            )
        with tempfile.TemporaryDirectory(dir=home, prefix=PREFIX) as name, _claimed(Path(name)):
            yield Stage(Path(name))
    except OSError as error:
        raise from_os(error, target) from error


@contextmanager
def _claimed(stage: Path) -> Iterator[None]:
    """Hold a lock that the system lets go of if this process is killed."""
    from filelock import FileLock

    with FileLock(stage / "lock", timeout=0):
        yield


def _clear_abandoned(home: Path) -> None:
    for name in os.listdir(home):
        # One that was killed while its files took their names still holds the old ones, and stays.
        if name.startswith(PREFIX) and (home / name / "0.part").exists():
            with suppress(OSError), _claimed(home / name):
                if not any(part.startswith("old-") for part in os.listdir(home / name)):
                    shutil.rmtree(home / name, ignore_errors=True)


def save(target: Path, pieces: Iterable[bytes | bytearray], force: bool) -> None:
    """One file, whole or not at all."""
    with staged(target, target.parent, 0) as stage:
        stage.write(target, pieces)
        stage.commit(force)
