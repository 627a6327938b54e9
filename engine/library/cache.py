"""The cache of library entries. Each is a small file of its own, so that running copies can share the cache."""

import hashlib
import os
import tempfile
import time
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from tensorloupe import resources
from tensorloupe.engine.library.file_versions import Versions, versions_of
from tensorloupe.engine.places.disk import DiskPath
from tensorloupe.engine.support import user_folders
from tensorloupe.engine.support.text import path_text

T = TypeVar("T")

# File systems keep time coarsely, so a file this fresh could change again without its version changing.
SETTLED_NS = 50_000_000


def key(versions: Versions) -> str:
    """Return a key that changes with a model's files, the user's signatures, and the code and rules that judge it."""
    signatures = versions_of(map(DiskPath, user_folders.user_files("signatures")))
    return hashlib.sha256(ascii((_own_version(), signatures, versions)).encode()).hexdigest()


@cache
def _own_version() -> str:
    """Return a hash of the versions of the engine's files, its resources, and picklescan with its denylist."""
    roots = [Path(__file__).parents[1], resources.FOLDER]
    picklescan = find_spec("picklescan")
    if picklescan and picklescan.origin:
        roots.append(Path(picklescan.origin).parent)
    files = []
    for root in roots:
        for folder, _, names in os.walk(root):
            files += [DiskPath(folder, name) for name in names if name.endswith((".py", ".toml", ".catalogue"))]
    return hashlib.sha256(ascii(versions_of(sorted(files))).encode()).hexdigest()


def is_settled(versions: Versions) -> bool:
    """Return whether the files are old enough that any further change would alter their versions."""
    return all(time.time_ns() - version.changed > SETTLED_NS for _, version in versions if version)


def decode_path(_: type, text: str) -> DiskPath:
    """Turn text in JSON back into a location. This is a `dec_hook` for msgspec."""
    return DiskPath(text)


class _Record(msgspec.Struct):
    """The content of one file of the cache. `checksum` is the SHA-256 of `value`."""

    key: str
    checksum: str
    value: msgspec.Raw


def _path(slot: str) -> Path:
    """Return the file of a slot. A slot holds one record, so a model that keeps changing does not pile them up."""
    return user_folders.cache_folder() / "entries" / hashlib.sha256(os.fsencode(slot)).hexdigest()[:32]


def recall(slot: str, key: str, value_type: type[T]) -> T | None:
    """Return the value in a slot, or None unless it is intact and was stored under this key."""
    with suppress(OSError, ValueError):
        record = msgspec.json.decode(_path(slot).read_bytes(), type=_Record)
        if record.key == key and record.checksum == hashlib.sha256(record.value).hexdigest():
            return msgspec.json.decode(record.value, type=value_type, dec_hook=decode_path)
    return None


def remember(slot: str, key: str, value: Any) -> None:
    """Store a value in a slot, in place of what it held."""
    with suppress(OSError, ValueError):  # A cache that cannot be written only makes the next run slower.
        text = msgspec.json.encode(value, enc_hook=path_text)
        path = _path(slot)
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(msgspec.json.encode(_Record(key, hashlib.sha256(text).hexdigest(), msgspec.Raw(text))))
        os.replace(file.name, path)
