"""The location of a file or a folder at an address. Making one, or working with its name, uses no network."""

import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import PurePath, PurePosixPath
from typing import Generic, Self, TypeVar

from tensorloupe.engine.core.location import FileVersion, Listing, Location
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError

T = TypeVar("T")
Parts = tuple[str, ...]

SIDE_BY_SIDE = 48  # This many files of a model are asked for at once.


class Site:
    """The files that one address leads to. Whatever cannot be found out counts as there, so that opening says why."""

    key: Hashable  # This is equal for equal addresses.
    label: str  # This is the address of the top folder, without any secret.
    name: str
    has_secret = False

    def kind_of(self, parts: Parts) -> str | None:
        """Return `file`, `folder` or None."""
        raise NotImplementedError

    def listing(self, folder: "RemotePath") -> Listing:
        raise NotImplementedError

    def open(self, file: "RemotePath") -> Blob:
        raise NotImplementedError

    def forget(self) -> None:
        """Drop what is known of the files, so that the server is asked again."""
        raise NotImplementedError

    def unlisted(self) -> str | None:
        return None

    def spell(self, parts: Parts) -> str:
        """Return the address of a file or a folder, without any secret."""
        return "/".join((self.label, *parts))


class RemotePath(Location):
    """A file or a folder of a site. Its text never holds a password, a token or a signature."""

    __slots__ = ("parts", "site")
    is_remote = True
    side_by_side = SIDE_BY_SIDE

    def __init__(self, site: Site, parts: Parts) -> None:
        self.site, self.parts = site, parts

    def __str__(self) -> str:
        return self.site.spell(self.parts)

    def __repr__(self) -> str:
        return f"RemotePath({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RemotePath) and (self.site.key, self.parts) == (other.site.key, other.parts)

    def __hash__(self) -> int:
        return hash((self.site.key, self.parts))

    @property
    def has_secret(self) -> bool:
        return self.site.has_secret

    @property
    def name(self) -> str:
        return self.parts[-1] if self.parts else self.site.name

    @property
    def parent(self) -> Self:
        return type(self)(self.site, self.parts[:-1])

    def __truediv__(self, relative: str | PurePath) -> Self:
        path = relative if isinstance(relative, PurePath) else PurePosixPath(relative)
        return type(self)(self.site, (*self.parts, *path.parts))

    def is_dir(self) -> bool:
        return self.site.kind_of(self.parts) == "folder"

    def is_file(self) -> bool:
        return self.site.kind_of(self.parts) == "file"

    def list_names(self) -> Listing:
        return self.site.listing(self)

    def open_blob(self) -> Blob:
        return self.site.open(self)

    def version(self) -> FileVersion | None:
        with suppress(TensorloupeError):
            return super().version()
        return None

    def unlisted(self) -> str | None:
        return self.site.unlisted()

    def refresh(self) -> None:
        self.site.forget()


class Once(Generic[T]):
    """The answers to requests that are each made once, even if several threads want them. Failures are kept too."""

    def __init__(self) -> None:
        self._locks: dict[Hashable, threading.Lock] = {}
        self._answers: dict[Hashable, T | TensorloupeError] = {}

    def get(self, key: Hashable, ask: Callable[[], T]) -> T:
        """Return what `ask` returned for a key, or raise what it raised."""
        if key not in self._answers:
            lock = self._locks.setdefault(key, threading.Lock())
            while not lock.acquire(timeout=0.02):
                jobs.breathe()
            try:
                if key not in self._answers:
                    self._answers[key] = ask()
            except TensorloupeError as error:
                self._answers[key] = error
            finally:
                lock.release()
        answer = self._answers[key]
        if isinstance(answer, TensorloupeError):
            raise answer.with_traceback(None)
        return answer
