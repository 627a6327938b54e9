"""A file on any web server, with the files beside it that it names, such as an index's shards."""

from base64 import b64encode
from urllib.parse import SplitResult, quote, unquote, urlunsplit

from tensorloupe.engine.core.location import Listing
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.places.remote.paths import Once, Parts, RemotePath, Site
from tensorloupe.engine.support.errors import TensorloupeError


class WebSite(Site):
    """A server lists no folders, so only the given file is listed. Nothing outside its folder is ever asked for."""

    def __init__(self, address: SplitResult) -> None:
        self.name = address.netloc.rpartition("@")[2]
        self.label = f"{address.scheme}://{self.name}"
        self.given = tuple(unquote(part) for part in address.path.split("/") if part) or ("index.html",)
        self.has_secret = bool(address.query or address.username or address.password)
        self.key = self.label, address.netloc, address.query
        self._url = urlunsplit((address.scheme, self.name, address.path, address.query, ""))
        self._credentials = {}
        if address.username or address.password:
            login = unquote(f"{address.username}:{address.password or ''}")
            self._credentials["Authorization"] = f"Basic {b64encode(login.encode()).decode()}"
        self.forget()

    def forget(self) -> None:
        self._files = Once[Blob]()

    def spell(self, parts: Parts) -> str:
        return "/".join((self.label, *(quote(part, safe="+=,@()", errors="replace") for part in parts)))

    def kind_of(self, parts: Parts) -> str | None:
        from tensorloupe.engine.places.remote.files import Absent

        if parts == self.given[: len(parts)]:
            return "file" if parts == self.given else "folder"
        if not self._may_ask_for(parts):
            return None
        try:
            self.open(RemotePath(self, parts))
        except Absent:
            return None
        except TensorloupeError:
            pass
        return "file"

    def listing(self, folder: RemotePath) -> Listing:
        if folder.parts == self.given[:-1]:
            return Listing(self.given[-1:], ())
        return Listing((), ())

    def open(self, file: RemotePath) -> Blob:
        from tensorloupe.engine.places.remote.client import Client
        from tensorloupe.engine.places.remote.files import RemoteBlob, RemoteFile

        if file.parts != self.given and not self._may_ask_for(file.parts):
            raise TensorloupeError("there is no such file.", "Check the address.", where=file)

        def ask() -> Blob:
            url = self._url if file.parts == self.given else self.spell(file.parts)
            remote = RemoteFile(file, Client(self.label, self._credentials), url)
            return RemoteBlob(file, remote.size, remote)

        return self._files.get(file.parts, ask)

    def _may_ask_for(self, parts: Parts) -> bool:
        """Return whether a file may be part of the given model. Configs are looked for only beside an index."""
        folder = self.given[:-1]
        below = parts[len(folder) :]
        if parts[: len(folder)] != folder or not below:
            return False
        if any(part == ".." or not set(part).isdisjoint(":/\\") for part in below):
            return False
        return self.given[-1].endswith(".json") or not below[-1].endswith((".json", ".xml"))
