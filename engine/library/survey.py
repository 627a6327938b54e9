"""An entry for every model in some folders."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from tensorloupe.engine.library.entries import Entry, describe, remembered
from tensorloupe.engine.library.many_models import through
from tensorloupe.engine.locate.model import LocatedModel
from tensorloupe.engine.locate.searching import Unsearchable, find_models
from tensorloupe.engine.scan.verdict import Finding
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError


def scan_paths(*paths: str | os.PathLike[str]) -> Iterator[Entry]:
    """An entry for each model at or below the paths, and for each folder that cannot be searched."""
    for path in paths:
        if not os.path.lexists(os.path.abspath(path)):
            raise TensorloupeError(f"{Path(path)}: there is no such file or folder. Check the path.")
    jobs.stage("Searching")
    listed = [found for path in paths for found in find_models(Path(path))]
    models: dict[str, LocatedModel] = {}
    for model in (found for found in listed if isinstance(found, LocatedModel)):
        models.setdefault(os.path.abspath(model.path), model)
    yield from describe_all(list(models.values()))
    for folder in (found for found in listed if isinstance(found, Unsearchable)):
        name, message = folder.path.name, str(folder.error)
        yield Entry(folder.path, "unreadable", (Finding("unreadable", name, message),), name=name, problems=(message,))


def describe_all(models: Sequence[LocatedModel]) -> Iterator[Entry]:
    """ONNX models come first, and the files that turn out to be their data are passed over."""
    graphs = [model for model in models if model.entry.suffix.lower() == ".onnx"]
    parts: set[Path] = set()
    for entry in _described(graphs):
        parts.update(entry.parts)
        yield entry
    parts.update(model.path for model in graphs)
    yield from _described([model for model in models if model.path not in parts])


def _described(models: Sequence[LocatedModel]) -> Iterator[Entry]:
    known = []
    for model in models:
        jobs.breathe()
        known.append(remembered(model))
    new = [model for model, entry in zip(models, known, strict=True) if not entry]
    with closing(through("Scanning models", describe, new)) as fresh:
        for entry in known:
            yield entry or next(fresh)
            jobs.breathe()
