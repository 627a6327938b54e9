"""A repository on the Hugging Face Hub, at one commit. huggingface_hub gives the endpoint, the token and the cache."""

import re
from contextlib import suppress
from typing import TYPE_CHECKING
from urllib.parse import quote

import msgspec
from msgspec import Struct

from tensorloupe.engine.core.location import Listing, Location
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.places import folders
from tensorloupe.engine.places.disk import DiskPath
from tensorloupe.engine.places.remote.paths import SIDE_BY_SIDE, Once, Parts, RemotePath, Site
from tensorloupe.engine.places.tree import SourceFile, file_tree
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError

if TYPE_CHECKING:
    from tensorloupe.engine.places.remote.client import Answer, Client

LISTING_BYTES = 50_000_000
_COMMIT = re.compile(r"[0-9a-f]{40}")
# Opening a model reads these one after another, so they are fetched together beforehand.
_READ_FIRST = re.compile(r"(\w*config|modules|model_index|.*\.index(\.\w+)?)\.json")
_LOG_IN = "log in with `hf auth login`, or set HF_TOKEN"


class _File(Struct):
    rfilename: str
    size: int | None = None


class _Description(Struct):
    """What the Hub says of a revision."""

    sha: str
    siblings: list[_File]


class _Commit:
    """The files of one commit. `names` is a folder of empty files that stand for them."""

    def __init__(self, sha: str, sizes: dict[str, int | None], client: "Client | None") -> None:
        self.sha, self.client = sha, client
        self.sizes = {name: size for name, size in sizes.items() if _is_plain(name)}
        self.names = file_tree("", dict.fromkeys(self.sizes, b""))
        self.files = Once[Blob]()


def _is_plain(name: str) -> bool:
    """Return whether a listed name stays in its repository, on any system."""
    return set(name).isdisjoint(":\\\0") and set(name.split("/")).isdisjoint(("", ".", ".."))


class HubSite(Site):
    """A repository. It is pinned to a commit when it is first looked at.

    Args:
        kind: `model`, `dataset` or `space`.
        repository: Its `owner/name`.
        revision: A branch, a tag or a commit.
    """

    def __init__(self, kind: str, repository: str, revision: str) -> None:
        self.kind, self.repository, self.revision = kind, repository, revision
        self.name = repository.rpartition("/")[2]
        self._prefix = "" if kind == "model" else f"{kind}s/"
        at_revision = "" if revision == "main" else f"@{quote(revision, safe='')}"
        self.key = self.label = f"hf://{self._prefix}{repository}{at_revision}"
        self.forget()

    def forget(self) -> None:
        self._commit = Once[_Commit]()

    def commit(self) -> _Commit:
        return self._commit.get(None, self._pin)

    def unlisted(self) -> str | None:
        with suppress(TensorloupeError):
            if self.commit().client is None:
                return "what is on the Hub and not in its cache here, since the Hub was out of reach"
        return None

    def kind_of(self, parts: Parts) -> str | None:
        if not parts:
            return "folder"
        try:
            place = self.commit().names / "/".join(parts)
        except TensorloupeError:
            return "file"
        if place.is_dir():
            return "folder"
        return "file" if place.is_file() else None

    def listing(self, folder: RemotePath) -> Listing:
        place = self.commit().names / "/".join(folder.parts)
        if not place.is_dir():
            raise TensorloupeError("the repository has no such folder.", "Check the address.", where=folder)
        return place.list_names()

    def open(self, file: RemotePath) -> Blob:
        return self._open(self.commit(), file)

    def _open(self, commit: _Commit, file: RemotePath) -> Blob:
        name = "/".join(file.parts)
        if name not in commit.sizes:
            holder = "repository" if commit.client else "cached copy of the repository"
            raise TensorloupeError(f"the {holder} has no such file.", "Check the address.", where=file)
        return commit.files.get(name, lambda: self._cached_or_remote(commit, name, file))

    def _cached_or_remote(self, commit: _Commit, name: str, file: RemotePath) -> Blob:
        from huggingface_hub import constants

        from tensorloupe.engine.places.remote.files import RemoteBlob, RemoteFile

        size = commit.sizes[name]
        cached = self._cache() / "snapshots" / commit.sha / name
        version = cached.version()
        if commit.client is None or (version and size in (None, version.size)):
            blob = cached.open_blob()
            return SourceFile(file, blob.size, blob)
        url = f"{constants.ENDPOINT}/{self._prefix}{self.repository}/resolve/{commit.sha}/{quote(name)}"
        remote = RemoteFile(file, commit.client, url, size, _refusal)
        return RemoteBlob(file, remote.size, remote)

    def _cache(self) -> DiskPath:
        from huggingface_hub import constants

        return DiskPath(constants.HF_HUB_CACHE, "--".join((f"{self.kind}s", *self.repository.split("/"))))

    def _pin(self) -> _Commit:
        """Return the commit that the revision names: on the Hub or, if that is out of reach, in the cache."""
        from huggingface_hub import constants

        from tensorloupe.engine.places.remote.client import Unreachable

        if constants.is_offline_mode():
            cause = "this is not in the Hub's cache, and offline mode is on."
            failure = TensorloupeError(cause, "Unset HF_HUB_OFFLINE to read it from the Hub.", where=self.label)
        else:
            try:
                commit = self._commit_on_hub()
            except Unreachable as error:
                failure = error
            else:
                self._read_ahead(commit)
                return commit
        if cached := self._commit_in_cache():
            return cached
        raise failure

    def _commit_on_hub(self) -> _Commit:
        from huggingface_hub import constants, get_token

        from tensorloupe.engine.places.remote.client import Client

        token = None if constants.HF_HUB_DISABLE_IMPLICIT_TOKEN else get_token()
        client = Client(constants.ENDPOINT, {"Authorization": f"Bearer {token}"} if token else {})
        url = f"{constants.ENDPOINT}/api/{self.kind}s/{self.repository}/revision/{quote(self.revision, safe='')}"
        answer = client.get(f"{url}?blobs=true", self.label, LISTING_BYTES)
        if answer.status != 200:
            raise _refusal(answer, self.label)
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            found = msgspec.json.decode(answer.body or b"", type=_Description)
            if _COMMIT.fullmatch(found.sha) and all((file.size or 0) >= 0 for file in found.siblings):
                return _Commit(found.sha, {file.rfilename: file.size for file in found.siblings}, client)
        remedy = "Check HF_ENDPOINT, and that your network needs no login."
        raise TensorloupeError("the answer is not the Hub's list of files.", remedy, where=self.label)

    def _commit_in_cache(self) -> _Commit | None:
        sha = self.revision
        with suppress(TensorloupeError):
            if not _COMMIT.fullmatch(sha):
                reference = folders.inside(self._cache(), f"refs/{sha}")
                sha = reference.open_blob().head(100).decode(errors="replace").strip()
            if _COMMIT.fullmatch(sha):
                snapshot: Location = self._cache() / "snapshots" / sha
                names = [path.name_from(snapshot) for path in folders.files_below(snapshot)]
                return _Commit(sha, dict.fromkeys(names), None)
        return None

    def _read_ahead(self, commit: _Commit) -> None:
        def read(name: str) -> None:
            with suppress(TensorloupeError):  # Whatever needs the file reports this.
                self._open(commit, RemotePath(self, (name,))).head(1)

        names = [name for name in commit.names.list_names().files if _READ_FIRST.fullmatch(name)]
        jobs.parallel(read, names[:SIDE_BY_SIDE], SIDE_BY_SIDE)


def _refusal(answer: "Answer", where: object) -> TensorloupeError:
    """Return the error for a refusal, which the Hub names in a header."""
    code = answer.headers.get("X-Error-Code")
    if code == "GatedRepo":
        remedy = f"Ask for access on its page on the Hub, and {_LOG_IN}."
        return TensorloupeError("this model is gated, and you have not been granted access.", remedy, where=where)
    if code == "RevisionNotFound":
        return TensorloupeError("the repository has no such revision.", "Check the address.", where=where)
    if code == "EntryNotFound":
        return TensorloupeError("the repository has no such file.", "Check the address.", where=where)
    remedy = f"Check the name. If it is private, {_LOG_IN}."
    if code == "RepoNotFound" or answer.status in (401, 404):
        return TensorloupeError("the Hub has no such repository, or does not show it to you.", remedy, where=where)
    cause = f"the Hub refuses this (error {answer.status})."
    return TensorloupeError(cause, remedy, where=where)
