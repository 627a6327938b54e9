"""Making an entry for every model in some folders."""

from collections.abc import Iterator, Sequence
from contextlib import closing

from tensorloupe.engine.core.findings import ScanFinding
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.library.entries import LibraryEntry, describe, remembered
from tensorloupe.engine.library.many_models import map_models
from tensorloupe.engine.locate.arguments import AnyModel, location_of, require_present
from tensorloupe.engine.locate.model import LocatedModel
from tensorloupe.engine.locate.searching import Unsearchable, find_models
from tensorloupe.engine.readers import registry
from tensorloupe.engine.support import jobs


def scan_paths(*paths: AnyModel) -> Iterator[LibraryEntry]:
    """Scan every model at or below some paths. Nothing in them is run.

    Args:
        paths: Models, or folders to search.

    Yields:
        An entry for each model, and an `unreadable` one for each folder that cannot be searched.

    Raises:
        TensorloupeError: A path does not exist.
    """
    roots = [location_of(path) for path in paths]
    for path in roots:
        require_present(path)
    jobs.begin_phase("Searching")
    models: dict[Location, LocatedModel] = {}
    unsearchable: list[Unsearchable] = []
    for root in roots:
        for result in find_models(root):
            if isinstance(result, Unsearchable):
                unsearchable.append(result)
            else:
                models.setdefault(result.path.normalised(), result)
    yield from describe_all(list(models.values()))
    for folder in unsearchable:
        name, message = folder.path.name, str(folder.error)
        yield LibraryEntry(
            folder.path, "unreadable", (ScanFinding("unreadable", name, message),), name=name, problems=(message,)
        )


def describe_all(models: Sequence[LocatedModel]) -> Iterator[LibraryEntry]:
    """Yield each model's entry. Those that may have external data come first, and their data is passed over."""
    suffixes = [suffix for format in registry.BUILT_IN if format.has_external_data for suffix in format.suffixes]
    graphs = [model for model in models if model.entry.suffix.lower() in suffixes]
    covered: set[Location] = set()
    for entry in _cached_or_new_entries(graphs):
        covered.update(entry.external_data)
        yield entry
    covered.update(model.path for model in graphs)
    yield from _cached_or_new_entries([model for model in models if model.path not in covered])


def _cached_or_new_entries(models: Sequence[LocatedModel]) -> Iterator[LibraryEntry]:
    """Yield each model's entry in order, and read only the models that the cache does not have."""
    known = []
    for model in models:
        jobs.breathe()
        known.append(remembered(model))
    new = [model for model, entry in zip(models, known, strict=True) if not entry]
    with closing(map_models("Scanning models", describe, new)) as fresh:
        for entry in known:
            yield entry or next(fresh)
            jobs.breathe()
