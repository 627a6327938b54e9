"""Searching opened folders for models, and for changes since the last search. All of this runs on the worker."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tensorloupe.engine.api.browsing import LocatedModel, file_versions, find_models
from tensorloupe.engine.api.core import Location, Problem

if TYPE_CHECKING:
    from tensorloupe.engine.api.library import LibraryEntry


class SearchResult(NamedTuple):
    """A model with the versions of its files, or a folder with the reason why it could not be searched."""

    path: Location
    root: Location  # The path that the user opened.
    model: LocatedModel | None = None
    versions: object = None
    problem: Problem | None = None


class Changes(NamedTuple):
    """How the disk differs from the file tree."""

    new_or_changed: Sequence[SearchResult] = ()
    gone: Sequence[Location] = ()


def search(root: Location) -> Iterator[SearchResult]:
    """Yield the models at or below a path, and the folders that cannot be searched."""
    for found in find_models(root):
        if isinstance(found, LocatedModel):
            yield SearchResult(found.path, root, found, file_versions.of_model(found))
        else:
            yield SearchResult(found.path, root, problem=Problem.from_error(found.error))


def find_changes(
    roots: Sequence[Location],
    listed: Mapping[Location, object],
    with_external_data: Sequence["LibraryEntry"],
    closed: set[Location],
) -> Changes:
    """Search again, and return what differs from the file tree.

    Args:
        roots: The paths that the user opened.
        listed: The versions of each listed model's files when it was last seen.
        with_external_data: The entries of the listed models that have external data. Only reading a graph tells
            which files those are, so a search does not know them.
        closed: The paths that the user closed, which do not count as new.
    """
    present = {result.path: result for root in roots for result in search(root)}
    outdated = {entry.path for entry in with_external_data if entry.is_outdated()}
    hidden = set(closed)
    for entry in with_external_data:
        if entry.path in present:
            hidden.update(entry.external_data)
    new_or_changed = []
    for path, result in present.items():
        differs = path in outdated or result.versions != listed.get(path)
        if differs and (path in listed or path not in hidden):
            new_or_changed.append(result)
    gone = [path for path in listed if path not in present and any(map(path.is_relative_to, roots))]
    return Changes(new_or_changed, gone)
