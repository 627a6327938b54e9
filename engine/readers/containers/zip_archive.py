"""A zip archive as a list of members, whatever they hold."""

from collections.abc import Iterator
from functools import cached_property

from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.readers.common import damage
from tensorloupe.engine.readers.common.span import Span
from tensorloupe.engine.readers.containers import zip, zip_recovery
from tensorloupe.engine.readers.format import Candidate
from tensorloupe.engine.support.errors import Problem

MAGIC = zip.MAGIC


class ZipArchive:
    """The archive that is all of a file, or one that is nested in it."""

    def __init__(self, file: Blob, nested: Span | None = None) -> None:
        """Read the directory. `nested` gives the archive's bytes if they are not the whole file."""
        self.file = file
        self.is_nested = nested is not None
        self.directory = zip.read_directory(file, nested or Span(file, 0, file.size))

    @property
    def is_cut(self) -> bool:
        """Whether the directory at its end is missing or damaged."""
        return self.directory is None

    @cached_property
    def members(self) -> list[zip.Member]:
        """The members in order, repeated names included. Without a directory, these are the ones that are whole."""
        if self.directory is not None:
            return self.directory.members
        return [] if self.is_nested else list(zip_recovery.whole_members(self.file, {}))

    def trailing(self) -> Iterator[Problem]:
        """Yield a problem if bytes follow the archive in its file."""
        if self.directory and not self.is_nested:
            yield from damage.unless_padded(self.file, self.directory.end)

    def names(self) -> list[str]:
        """Return the members' names, in order."""
        return [member.name for member in self.members]

    def as_folder(self) -> Location:
        """Return the archive as a folder, in which its members can be listed and opened."""
        from tensorloupe.engine.places.tree import file_tree

        files = {member.name: (member.source, member.size) for member in self.members if not member.name.endswith("/")}
        return file_tree(self.file.path.name, files)


def of_candidate(file: Candidate) -> ZipArchive:
    """Return the archive that a file is. Pass this to `Candidate.parsed`, so that its directory is read once."""
    return ZipArchive(file.blob)
