"""A zip archive as a list of members, whatever they hold."""

from collections.abc import Mapping
from functools import cached_property

from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.sources.base import Source
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.places.tree import file_tree
from tensorloupe.engine.readers.containers import zip, zip_recovery
from tensorloupe.engine.readers.format import Candidate

MAGIC = zip.MAGIC


class ZipArchive:
    """The archive that is all of a file, or one that is nested in it."""

    def __init__(self, file: Blob, nested: tuple[Source, int, int] | None = None) -> None:
        """`nested` is the source that holds the archive, and where in it the archive starts and ends."""
        self.file, self.is_nested = file, nested is not None
        self.directory = zip.directory(file, *(nested or (file, 0, file.size)))

    @property
    def is_cut(self) -> bool:
        """Whether the directory at its end is missing or damaged."""
        return self.directory is None

    @cached_property
    def members(self) -> list[tuple[str, zip.Member]]:
        """Each name with its bytes, repeated names included. Without a directory, those members that are whole."""
        if self.directory is not None:
            return self.directory
        return [] if self.is_nested else list(zip_recovery.whole_members(self.file, {}))

    def names(self) -> list[str]:
        """Return the members' names, in order."""
        return [name for name, _ in self.members]

    def as_folder(self) -> Location:
        """Return the archive as a folder, in which its members can be listed and opened."""
        files: Mapping[str, zip.Member] = {name: member for name, member in self.members if not name.endswith("/")}
        return file_tree(self.file.path.name, files)


def of_candidate(file: Candidate) -> ZipArchive:
    """Return the archive that a file is. Pass this to `Candidate.parsed`, so that its directory is read once."""
    return ZipArchive(file.blob)
