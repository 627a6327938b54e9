"""Where one model is, as far as file names and indexes tell before any weights are read."""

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
    """A model that has been found and not yet opened.

    Attributes:
        path: What it is opened by: a file, an index or a folder.
        entry: Its weights: a file, an index, or any one of a set of numbered shards or of ranks' files.
        is_folder: Whether `path` is a folder that holds this model alone.
        covers_side_files: Whether its verdict answers for the side files of a folder of several models.
        folder_format: The name of its format, if that is one of whole folders.
        repository: The folder of the cached repository that it was found in.
        hub_id: That repository's `owner/name`, if this is its only model.
        other_revisions: The same path in the other snapshots of a download cache.
        store_name: What Ollama's manifests call it.
        is_orphan: Whether it is a blob of Ollama's that no manifest lists.
        companions: The side files under its own name, if it was found by a search.
    """

    path: Location
    entry: Location
    is_index: bool = False
    is_folder: bool = False
    covers_side_files: bool = False
    variant: str | None = None
    folder_format: str | None = None
    repository: Location | None = None
    hub_id: str | None = None
    other_revisions: tuple[Location, ...] = ()
    store_name: str | None = None
    is_orphan: bool = False
    companions: tuple[Location, ...] = ()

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


def shard_names(index: Location) -> frozenset[str]:
    """Return the file names that a shard index lists. Returns none if the file is not a readable index."""
    try:
        return _shards_in(index.open_blob())
    except TensorloupeError:
        return frozenset()


@lru_cache(maxsize=8)
def _shards_in(index: Blob) -> frozenset[str]:
    return frozenset(read_index(index).values())
