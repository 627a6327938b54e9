"""The layout of huggingface_hub's cache.

hub/models--owner--name/refs/main            the commit that a branch points to
                       /snapshots/COMMIT/    the repository's files, as links into blobs/
                       /blobs/HASH           their contents, or a link on into the shared blobs
                       /blobs/HASH.incomplete
hub/blobs/HA/HASH                            large contents that repositories share
"""

import os
import re
from contextlib import suppress
from pathlib import Path

_REPOSITORY = re.compile(r"(?:models|datasets|spaces)--(.+)")
_SHARED_BLOB = re.compile(r"[0-9a-f]{64}")
_SHARED_MARKER = ".huggingface-shared-blobs"


def is_repository(folder: Path) -> bool:
    """Return whether a folder is one repository's part of a cache, even if it was renamed."""
    if _REPOSITORY.fullmatch(folder.name):
        return os.path.isdir(folder / "snapshots") or os.path.isdir(folder / "blobs")
    return os.path.isdir(folder / "snapshots") and os.path.isdir(folder / "blobs")


def is_shared_store(folder: Path) -> bool:
    """Return whether a folder holds the blobs that the repositories of a cache share."""
    return folder.name == "blobs" and os.path.exists(folder / _SHARED_MARKER)


def snapshot_of(path: Path) -> Path | None:
    """Return the snapshot that a path is, or lies in. Returns None outside a cache."""
    if "snapshots" not in path.parts:
        return None
    for folder in (path, *path.parents):
        repository = folder.parent.parent
        # The name is tried first, since the window asks this too and must not wait for a disk.
        if folder.parent.name == "snapshots" and (_REPOSITORY.fullmatch(repository.name) or is_repository(repository)):
            return folder
    return None


def repository_of(path: Path) -> Path | None:
    """Return the repository whose snapshot holds a path. Returns None outside a cache."""
    snapshot = snapshot_of(path)
    return snapshot.parent.parent if snapshot else None


def repository_id(repository: Path) -> str:
    """Return the `owner/name` of a repository's folder."""
    folder_name = Path(os.path.abspath(repository)).name
    match = _REPOSITORY.fullmatch(folder_name)
    return match[1].replace("--", "/") if match else folder_name


def snapshots(repository: Path) -> list[Path]:
    """Return a repository's snapshots: the main branch's first, and then the others, newest first."""
    main = ""
    with suppress(OSError, UnicodeError):
        main = (repository / "refs" / "main").read_text("utf-8").strip()
    found = [path for path in repository.glob("snapshots/*") if os.path.isdir(path)]
    return sorted(found, key=lambda path: (path.name != main, -path.stat().st_mtime_ns))


def is_download_in_progress(path: Path) -> bool:
    """Return whether a file is a blob that has not finished downloading."""
    return path.suffix == ".incomplete"


def has_unfinished_download(repository: Path) -> bool:
    """Return whether a download into a repository is under way, or was interrupted."""
    return any(repository.glob("blobs/*.incomplete"))


def is_blob_of(real_path: Path, folder: Path) -> bool:
    """Return whether a file is a blob of the cache that `folder` is in. Both paths have had their links resolved."""
    repository = repository_of(folder)
    if repository is None:
        return False
    if real_path.parent == repository / "blobs":
        return True
    is_in_shared_store = real_path.parent.parent == repository.parent / "blobs"
    return is_in_shared_store and _SHARED_BLOB.fullmatch(real_path.name) is not None
