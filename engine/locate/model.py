"""Where one model is, as far as file names and indexes tell before any weights are read."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from msgspec import Struct

from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.places import folders, hub_cache
from tensorloupe.engine.readers.common import file_names
from tensorloupe.engine.readers.common.json_files import read_index
from tensorloupe.engine.readers.ranks.finding import rank_files
from tensorloupe.engine.support.errors import TensorloupeError


class LocatedModel(Struct, frozen=True):
    """A model that has been found and not yet opened."""

    path: Location  # What it is opened by: a file, an index or a folder.
    entry: Location  # Its weights: a file, an index, or any one of a set of numbered shards or of ranks' files.
    is_index: bool = False
    is_folder: bool = False  # Whether `path` is a folder that holds this model alone.
    covers_side_files: bool = False  # Whether its verdict answers for the side files of a folder of several models.
    variant: str | None = None
    folder_format: str | None = None  # The name of its format, if that is one of whole folders.
    repository: Location | None = None  # The folder of the cached repository that it was found in.
    hub_id: str | None = None  # That repository's `owner/name`, if this is its only model.
    other_revisions: tuple[Location, ...] = ()  # The same path in the other snapshots of a download cache.
    store_name: str | None = None  # What Ollama's manifests call it.
    is_orphan: bool = False  # Whether it is a blob of Ollama's that no manifest lists.
    companions: tuple[Location, ...] = ()  # The side files under its own name, if it was found by a search.

    @property
    def home(self) -> Location:
        """The folder that holds the model's config and other side files."""
        return self.path if self.is_folder else self.entry.parent

    @property
    def name(self) -> str:
        """What the model's owner calls it."""
        return self.store_name or self.hub_id or display_name(self.path)

    @property
    def owns_config(self) -> bool:
        """Whether a config beside the weights is this model's even if it does not agree with their shapes."""
        return self.is_folder or self.is_index or file_names.is_librarys_own(self.entry.name)

    def weight_files(self) -> list[Location]:
        """Return the entry and those of its shards that exist, without opening the model."""
        shards = file_names.numbered_shards(self.entry) or []
        if ranks := rank_files(self.entry):
            shards = list(ranks.files)
        if self.is_index:
            for name in sorted(shard_names(self.entry)):
                with suppress(TensorloupeError):
                    shards.append(folders.inside(self.entry.parent, name))
        return [path for path in dict.fromkeys([self.entry, *shards]) if path.is_file()]


def display_name(path: Location) -> str:
    """Return a file's or folder's name. In a download cache, that starts with the repository's id and not a hash."""
    if snapshot := hub_cache.snapshot_of(path):
        return f"{hub_cache.repository_id(snapshot.parent.parent)}/{path.name_from(snapshot)}".removesuffix("/.")
    return hub_cache.repository_id(path) if path.name else str(path)


def distinct_names(paths: Sequence[Location], names: Sequence[str]) -> list[str]:
    """Return the names of some paths. Names that are alike become as much of their paths as tells them apart."""
    alike = defaultdict(list)
    for path, name in zip(paths, names, strict=True):
        alike[name].append(path)
    longer: dict[Location, str] = {}
    for group in alike.values():
        if len(group) > 1:
            longer.update(zip(group, _distinct_ends(group), strict=True))
    return [longer.get(path, name) for path, name in zip(paths, names, strict=True)]


def _distinct_ends(paths: Sequence[Location]) -> list[str]:
    """Return the shortest ends of some paths that all differ."""
    parts = [re.split(r"[/\\]", str(path)) for path in paths]
    for depth in range(2, max(map(len, parts))):
        ends = ["/".join(each[-depth:]) for each in parts]
        if len(set(ends)) == len(ends):
            return ends
    return list(map(str, paths))


def shard_names(index: Location) -> frozenset[str]:
    """Return the file names that a shard index lists. Returns none if the file is not a readable index."""
    try:
        return _shards_in(index.open_blob())
    except TensorloupeError:
        return frozenset()


@lru_cache(maxsize=8)
def _shards_in(index: Blob) -> frozenset[str]:
    return frozenset(read_index(index).values())
