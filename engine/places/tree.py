"""A folder whose files are any sources of bytes: the members of an archive, or bytes in memory."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import PurePath, PurePosixPath
from typing import Self

from tensorloupe.engine.core.location import Listing, Location
from tensorloupe.engine.core.sources.base import Memory, Source
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, TensorloupeError
from tensorloupe.engine.support.text import natural

Parts = tuple[str, ...]


def file_tree(name: str, files: Mapping[str, bytes | tuple[Source, int]]) -> Location:
    """Return a folder that is on no disk, which every function that takes a path also takes.

    Args:
        name: What the folder is called, in messages too.
        files: Each file's bytes, or a source and its size, by the file's path with forward slashes.
    """
    return _TreePath(_Tree(name, files), ())


class _Tree:
    def __init__(self, name: str, files: Mapping[str, bytes | tuple[Source, int]]) -> None:
        self.name = name
        self.files: dict[Parts, tuple[Source, int]] = {}
        self.children: dict[Parts, set[str]] = defaultdict(set, {(): set()})
        for path, content in files.items():
            parts = PurePosixPath(path).parts
            self.files[parts] = (Memory(content), len(content)) if isinstance(content, bytes) else content
            for depth, part in enumerate(parts):
                self.children[parts[:depth]].add(part)


class _TreePath(Location):
    __slots__ = ("parts", "tree")

    def __init__(self, tree: _Tree, parts: Parts) -> None:
        self.tree, self.parts = tree, parts

    def __str__(self) -> str:
        return "/".join((self.tree.name, *self.parts))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _TreePath) and (self.tree, self.parts) == (other.tree, other.parts)

    def __hash__(self) -> int:
        return hash(self.parts)

    @property
    def name(self) -> str:
        return self.parts[-1] if self.parts else self.tree.name

    @property
    def parent(self) -> Self:
        return type(self)(self.tree, self.parts[:-1])

    def __truediv__(self, relative: str | PurePath) -> Self:
        path = relative if isinstance(relative, PurePath) else PurePosixPath(relative)
        return type(self)(self.tree, (*self.parts, *path.parts))

    def is_dir(self) -> bool:
        return self.parts in self.tree.children

    def is_file(self) -> bool:
        return self.parts in self.tree.files

    def list_names(self) -> Listing:
        if not self.is_dir():
            raise TensorloupeError("there is no such folder.", "Check the path.", where=self)
        names = sorted(self.tree.children[self.parts], key=natural)
        folders = tuple(name for name in names if (self / name).is_dir())
        return Listing(tuple(name for name in names if name not in folders), folders)

    def open_blob(self) -> Blob:
        if not self.is_file():
            raise TensorloupeError("there is no such file.", "Check the path.", where=self)
        source, size = self.tree.files[self.parts]
        return SourceFile(self, size, source)


class SourceFile(Blob, frozen=True, gc=False):
    """A file whose bytes are those of another source."""

    source: Source

    def read_into(self, out: memoryview, offset: int) -> None:
        if not 0 <= offset <= self.size - len(out):
            raise TensorloupeError("the file points past its own end.", DOWNLOAD_AGAIN, where=self.path)
        self.source.read_into(out, offset)

    def fetches(self) -> bool:
        return self.source.fetches()
