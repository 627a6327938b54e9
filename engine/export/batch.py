"""Exporting several models into one folder. One that fails does not stop the rest."""

import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.conversion import WRITE_OPTIONS, Conversion, conversion_from
from tensorloupe.engine.export.exporting import Export, write_plan
from tensorloupe.engine.export.layout import SUFFIX
from tensorloupe.engine.export.naming import model_name, needs_folder
from tensorloupe.engine.locate.opening import open_checkpoint
from tensorloupe.engine.places import folders
from tensorloupe.engine.readers.common import file_names
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError


def export_each(
    sources: Sequence[str | os.PathLike[str]],
    folder: str | os.PathLike[str],
    prepare: Callable[[Path], Checkpoint] = open_checkpoint,
    **settings: Any,
) -> Iterator[tuple[Path, Export | TensorloupeError]]:
    """Export each of several models into a folder.

    No result replaces another result, or a file of another source, whatever `force` says.

    Args:
        sources: The models.
        folder: The folder that holds the results, each under its source's name.
        prepare: Opens a source, and perhaps remaps it.
        settings: The keyword arguments of `export_checkpoint`.

    Yields:
        Each source, with its export or with the error that stopped it.
    """
    return write_each(
        [Path(source) for source in sources], Path(folder), prepare, conversion_from(settings, WRITE_OPTIONS)
    )


def write_each(
    paths: Sequence[Path], home: Path, prepare: Callable[[Path], Checkpoint], conversion: Conversion
) -> Iterator[tuple[Path, Export | TensorloupeError]]:
    """Export several models with those options of a conversion that decide the files, as `export_each` does."""
    require_folder(home)
    owners = _Owners(paths)
    for number, path in enumerate(paths):
        result: Export | TensorloupeError
        try:
            with jobs.step(f"Converting {path.name}", number, len(paths)):
                checkpoint = prepare(path)
                is_folder = needs_folder(checkpoint) or path.is_dir() or conversion.max_shard_size
                target = home / (model_name(checkpoint) if is_folder else model_name(checkpoint) + SUFFIX)
                owners.claim(target, path)
                result = write_plan(checkpoint, target, conversion, partial(owners.check, path))
        except TensorloupeError as error:
            result = error
        yield path, result


def require_folder(home: Path) -> None:
    """Refuse a batch's target if it is, or is named like, a file."""
    if file_names.has_model_suffix(home.name) or (os.path.exists(home) and not home.is_dir()):
        raise TensorloupeError("several models cannot be written to one file.", "Name a folder.", where=home)


class _Owners:
    """Which source of a batch each file and each target belongs to."""

    def __init__(self, sources: Sequence[Path]) -> None:
        self.sources = sources
        self.targets = {_place(source): source for source in sources}

    def claim(self, target: Path, source: Path) -> None:
        """Reserve a target for a source. It may not exist yet, so it goes by its name."""
        owner = self.targets.setdefault(_place(target), source)
        if owner != source:
            raise _taken(target, owner, source)

    def check(self, source: Path, paths: Iterable[Path]) -> None:
        """Refuse to replace or remove a file that another source consists of, under whatever name."""
        for path in filter(os.path.exists, paths):
            others = [owner for owner in self._of_files.get(folders.file_identity(path), ()) if owner != source]
            if others:
                raise _taken(path, others[0], source)

    @cached_property
    def _of_files(self) -> dict[Hashable, list[Path]]:
        """The sources that each file belongs to. This opens them all, so it waits until a file would be replaced."""
        owners: dict[Hashable, list[Path]] = {}
        for source in self.sources:
            for path in _files_of(source):
                owners.setdefault(folders.file_identity(path), []).append(source)
        return owners


def _files_of(source: Path) -> set[Path]:
    """Return a source's own files. Those of one that does not open are all that it is, or holds."""
    files = {source}
    with suppress(TensorloupeError):
        if source.is_dir():
            files.update(folders.files_below(source))
    with suppress(TensorloupeError):
        entries = open_checkpoint(source).model_files.entries
        files.update(entry.path for entry in entries if entry.role not in ("unrelated", "other model"))
    return files


def _taken(path: Path, owner: Path, source: Path) -> TensorloupeError:
    return TensorloupeError(f"{path} is taken by {owner}.", "Convert this one on its own.", where=source)


def _place(path: Path) -> str:
    return os.path.realpath(path).casefold()  # Some file systems ignore case.
