"""An entry for every model in some folders."""

import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from tensorloupe.engine import jobs
from tensorloupe.engine.errors import TensorloupeError
from tensorloupe.engine.library.entries import Entry, describe, remembered
from tensorloupe.engine.readers import folders
from tensorloupe.engine.readers.folders import Model
from tensorloupe.engine.scan.verdict import Finding

MANY = 24  # models to read, from which more processes repay their start


def scan_paths(*paths: str | os.PathLike[str]) -> Iterator[Entry]:
    """An entry for each model at or below the paths, and for each folder that cannot be searched."""
    for path in paths:
        if not os.path.lexists(path):
            raise TensorloupeError(f"{Path(path)}: there is no such file or folder. Check the path.")
    jobs.stage("Searching")
    listed = [found for path in paths for found in folders.find_models(Path(path))]
    models: dict[str, Model] = {}
    for model in (found for found in listed if isinstance(found, Model)):
        models.setdefault(os.path.abspath(model.path), model)
    yield from describe_all(list(models.values()))
    for folder, error in (found for found in listed if not isinstance(found, Model)):
        yield Entry(folder, "unreadable", (Finding("unreadable", folder.name, str(error)),), problems=(str(error),))


def describe_all(models: Sequence[Model]) -> Iterator[Entry]:
    """ONNX models come first, and the files that turn out to be their data are passed over."""
    graphs = [model for model in models if model.entry.suffix.lower() == ".onnx"]
    parts: set[Path] = set()
    for entry in _described(graphs, 0, len(models)):
        parts.update(entry.parts)
        yield entry
    parts.update(model.path for model in graphs)
    rest = [model for model in models if model.path not in parts]
    yield from _described(rest, len(graphs), len(graphs) + len(rest))


def _described(models: Sequence[Model], done: int, total: int) -> Iterator[Entry]:
    known = []
    for model in models:
        jobs.breathe()
        known.append(remembered(model))
    with closing(_read([model for model, entry in zip(models, known, strict=True) if not entry])) as fresh:
        for number, entry in enumerate(known, done):
            with jobs.step("Scanning models", number, total):
                entry = entry or next(fresh)
            yield entry


def _read(models: Sequence[Model]) -> Generator[Entry, None, None]:
    if len(models) < MANY:
        yield from map(describe, models)
    else:
        from tensorloupe.engine.library import processes

        yield from processes.describe_each(models)
