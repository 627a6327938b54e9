"""Entries remembered between runs, a small file each, so that any number of running copies can share them."""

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

T = TypeVar("T")

# File systems keep time coarsely, so a file this fresh could change again without its stamp changing.
SETTLED_NS = 50_000_000


def key(versions: Versions) -> str:
    """Changes with any of the files, with the user's signatures, and with the code and rules that judged them."""
    signatures = versions_of(map(DiskPath, user_folders.user_files("signatures")))
    return hashlib.sha256(ascii((_own_version(), signatures, versions)).encode()).hexdigest()


@cache
def _own_version() -> str:
    denylist = find_spec("picklescan")
    roots = [
        Path(__file__).parents[1],
        resources.FOLDER,
        *([Path(denylist.origin).parent] if denylist and denylist.origin else []),
    ]
    files = (
        DiskPath(folder, name)
        for root in roots
        for folder, _, names in os.walk(root)
        for name in names
        if name.endswith((".py", ".toml"))
    )
    return hashlib.sha256(ascii(versions_of(sorted(files))).encode()).hexdigest()


def is_settled(versions: Versions) -> bool:
    return all(time.time_ns() - version.changed > SETTLED_NS for _, version in versions if version)


def encode(value: Any) -> bytes:
    return msgspec.json.encode(value, enc_hook=os.fspath)


def decode(text: bytes | msgspec.Raw, kind: type[T]) -> T:
    return msgspec.json.decode(text, type=kind, dec_hook=lambda _, path: DiskPath(path))


class _Record(msgspec.Struct):
    key: str
    checksum: str
    value: msgspec.Raw


def _path(slot: str) -> Path:
    """A slot holds one record, so a file that keeps changing does not pile them up."""
    return user_folders.cache_folder() / "entries" / hashlib.sha256(os.fsencode(slot)).hexdigest()[:32]


def recall(slot: str, key: str, kind: type[T]) -> T | None:
    with suppress(OSError, ValueError):
        record = msgspec.json.decode(_path(slot).read_bytes(), type=_Record)
        if (record.key, record.checksum) == (key, hashlib.sha256(record.value).hexdigest()):
            return decode(record.value, kind)
    return None


def remember(slot: str, key: str, value: Any) -> None:
    with suppress(OSError, ValueError):  # a cache that cannot be written is only slower
        text, path = encode(value), _path(slot)
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(msgspec.json.encode(_Record(key, hashlib.sha256(text).hexdigest(), msgspec.Raw(text))))
        os.replace(file.name, path)
