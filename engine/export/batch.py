"""Exporting several models into one folder. One that fails does not stop the rest."""

import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.conversion import WRITE_OPTIONS, Conversion, conversion_from
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.export.exporting import Export, write_plan
from tensorloupe.engine.export.layout import SUFFIX
from tensorloupe.engine.export.naming import model_name, needs_folder
from tensorloupe.engine.locate.arguments import AnyModel, as_checkpoint, as_list, location_of
from tensorloupe.engine.locate.opening import open_checkpoint
from tensorloupe.engine.places import folders
from tensorloupe.engine.places.disk import DiskPath
from tensorloupe.engine.readers.common import file_names
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError


def export_each(
    sources: AnyModel | Iterable[AnyModel],
    folder: str | os.PathLike[str],
    prepare: Callable[[Any], Checkpoint] = as_checkpoint,
    **settings: Any,
) -> Iterator[tuple[Location, Export | TensorloupeError]]:
    """Export each of several models into a folder.

    No result replaces another result, or a file of another source, whatever `force` says.

    Args:
        sources: The models, as paths or checkpoints.
        folder: The folder that holds the results, each under its source's name.
        prepare: Opens a source, and perhaps remaps it.
        settings: The keyword arguments of `export_checkpoint`.

    Yields:
        Each source, with its export or with the error that stopped it.
    """
    return write_each(as_list(sources), Path(folder), prepare, conversion_from(settings, WRITE_OPTIONS))


def write_each(
    sources: Sequence[Checkpoint | Location], home: Path, prepare: Callable[[Any], Checkpoint], conversion: Conversion
) -> Iterator[tuple[Location, Export | TensorloupeError]]:
    """Export several models with those options of a conversion that decide the files, as `export_each` does."""
    require_folder(home)
    paths = [location_of(source) for source in sources]
    owners = _Owners(paths)
    for number, (source, path) in enumerate(zip(sources, paths, strict=True)):
        result: Export | TensorloupeError
        try:
            with jobs.subtask(f"Converting {path.name}", number, len(paths)):
                checkpoint = prepare(source)
                is_folder = needs_folder(checkpoint) or path.is_dir() or conversion.max_shard_size
                target = home / (model_name(checkpoint) if is_folder else model_name(checkpoint) + SUFFIX)
                owners.claim(target, path)
                result = write_plan(checkpoint, target, conversion, partial(owners.check, path))
        except TensorloupeError as error:
            result = error
        yield path, result


def require_folder(home: Path) -> None:
    """Refuse a batch's target if it is, or is named like, a file."""
    if file_names.has_model_suffix(home.name) or DiskPath(home).is_file():
        raise TensorloupeError("several models cannot be written to one file.", "Name a folder.", where=home)


class _Owners:
    """Which source of a batch each file and each target belongs to."""

    def __init__(self, sources: Sequence[Location]) -> None:
        self.sources = sources
        self.targets = {_place(source): source for source in sources}
        self.claimed: set[str] = set()

    def claim(self, target: Path, source: Location) -> None:
        """Reserve a target for a source. It may not exist yet, so it goes by its name."""
        place = _place(DiskPath(target))
        owner = self.targets.setdefault(place, source)
        if owner != source or place in self.claimed:
            raise _taken(target, owner, source)
        self.claimed.add(place)

    def check(self, source: Location, paths: Iterable[Path]) -> None:
        """Refuse to replace or remove a file that another source consists of, under whatever name."""
        for path in filter(os.path.exists, paths):
            others = [owner for owner in self._of_files.get(DiskPath(path).identity(), ()) if owner != source]
            if others:
                raise _taken(path, others[0], source)

    @cached_property
    def _of_files(self) -> dict[Hashable, list[Location]]:
        """The sources that each file belongs to. This opens them all, so it waits until a file would be replaced."""
        owners: dict[Hashable, list[Location]] = {}
        for source in self.sources:
            for path in _files_of(source):
                owners.setdefault(path.identity(), []).append(source)
        return owners


def _files_of(source: Location) -> set[Location]:
    """Return a source's own files. Those of one that does not open are all that it is, or holds."""
    files = {source}
    with suppress(TensorloupeError):
        if source.is_dir():
            files.update(folders.files_below(source))
    with suppress(TensorloupeError):
        entries = open_checkpoint(source).model_files.entries
        files.update(entry.path for entry in entries if entry.role not in ("unrelated", "other model"))
    return files


def _taken(path: Path, owner: Location, source: Location) -> TensorloupeError:
    return TensorloupeError(f"{path} is taken by {owner}.", "Convert this one on its own.", where=source)


def _place(path: Location) -> str:
    return str(path.resolved()).casefold()  # Some file systems ignore case.
