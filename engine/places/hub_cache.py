"""The layout of huggingface_hub's cache.

hub/models--owner--name/refs/main            the commit that a branch points to
                       /snapshots/COMMIT/    the repository's files, as links into blobs/
                       /blobs/HASH           their contents, or a link on into the shared blobs
                       /blobs/HASH.incomplete
hub/blobs/HA/HASH                            large contents that repositories share
"""

import re
from contextlib import suppress
from pathlib import Path

from tensorloupe.engine.core.location import Location
from tensorloupe.engine.support.errors import TensorloupeError

_REPOSITORY = re.compile(r"(?:models|datasets|spaces)--(.+)")
_SHARED_BLOB = r"[0-9a-f]{64}"
_SHARED_MARKER = ".huggingface-shared-blobs"


def is_repository(folder: Location) -> bool:
    """Return whether a folder is one repository's part of a cache, even if it was renamed."""
    if not isinstance(folder, Path):
        return False
    if _REPOSITORY.fullmatch(folder.name):
        return (folder / "snapshots").is_dir() or (folder / "blobs").is_dir()
    return (folder / "snapshots").is_dir() and (folder / "blobs").is_dir()


def is_shared_store(folder: Location) -> bool:
    """Return whether a folder holds the blobs that the repositories of a cache share."""
    return folder.name == "blobs" and (folder / _SHARED_MARKER).is_present()


def snapshot_of(path: Location) -> Location | None:
    """Return the snapshot that a path is, or lies in. Returns None outside a cache."""
    if not isinstance(path, Path) or "snapshots" not in path.parts:  # A cache is always on a disk.
        return None
    for folder in (path, *path.parents):
        repository = folder.parent.parent
        # The name is tried first, since the window asks this too and must not wait for a disk.
        if folder.parent.name == "snapshots" and (_REPOSITORY.fullmatch(repository.name) or is_repository(repository)):
            return folder
    return None


def repository_of(path: Location) -> Location | None:
    """Return the repository whose snapshot holds a path. Returns None outside a cache."""
    snapshot = snapshot_of(path)
    return snapshot.parent.parent if snapshot else None


def repository_id(repository: Location) -> str:
    """Return the `owner/name` of a repository's folder."""
    folder_name = repository.normalised().name
    match = _REPOSITORY.fullmatch(folder_name)
    return match[1].replace("--", "/") if match else folder_name


def snapshots(repository: Location) -> list[Location]:
    """Return a repository's snapshots: the main branch's first, and then the others, newest first."""
    main = ""
    with suppress(TensorloupeError):
        main = (repository / "refs" / "main").open_blob().head(100).decode(errors="replace").strip()

    def order(snapshot: Location) -> tuple[bool, int]:
        version = snapshot.version()
        return snapshot.name != main, -version.modified if version else 0

    folder = repository / "snapshots"
    names = folder.list_names().folders if folder.is_dir() else ()
    return sorted((folder / name for name in names), key=order)


def is_download_in_progress(path: Location) -> bool:
    """Return whether a file is a blob that has not finished downloading."""
    return path.suffix == ".incomplete"


def has_unfinished_download(repository: Location) -> bool:
    """Return whether a download into a repository is under way, or was interrupted."""
    blobs = repository / "blobs"
    return blobs.is_dir() and any(is_download_in_progress(blobs / name) for name in blobs.list_names().files)


def is_blob_of(real_path: Location, folder: Location) -> bool:
    """Return whether a file is a blob of the cache that `folder` is in. Both paths have had their links resolved."""
    repository = repository_of(folder)
    if repository is None:
        return False
    if real_path.parent == repository / "blobs":
        return True
    is_in_shared_store = real_path.parent.parent == repository.parent / "blobs"
    return is_in_shared_store and re.fullmatch(_SHARED_BLOB, real_path.name) is not None


def revision_title(snapshot: Location) -> str:
    """Return a snapshot's short commit, followed by the branches and tags that point to it: `607a30d (main)`."""
    refs = snapshot.parent.parent / "refs"
    pending, names = [refs], []
    while pending:
        folder = pending.pop()
        with suppress(TensorloupeError):
            listing = folder.list_names()
            if folder.name_from(refs).count("/") < 2:  # The deepest are those of pull requests: `refs/pr/1`.
                pending += [folder / name for name in listing.folders]
            for name in listing.files:
                if (folder / name).open_blob().head(100).decode(errors="replace").strip() == snapshot.name:
                    names.append((folder / name).name_from(refs))
    return snapshot.name[:7] + (f" ({', '.join(sorted(names))})" if names else "")
