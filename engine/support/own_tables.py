"""Tensorloupe's own TOML files. Parsing them takes a tenth of a listing, so the result is kept in the cache folder."""

import zlib
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec

from tensorloupe import resources
from tensorloupe.engine.support.user_folders import cache_folder


@cache
def read(name: str) -> dict[str, Any]:
    """Return the table in a file of `resources/`, such as `signatures/models.toml`. Callers share it."""
    path = resources.FOLDER / name
    kept = cache_folder() / "tables" / f"{path.stem}-{zlib.crc32(path.read_bytes()):08x}.bin"
    with suppress(OSError, zlib.error):  # zlib's checksum tells a copy that is damaged or half written.
        table: dict[str, Any] = msgspec.json.decode(zlib.decompress(kept.read_bytes()))
        return table

    from tensorloupe.engine.support import toml_files

    table = toml_files.read(path)
    with suppress(OSError):
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_bytes(zlib.compress(msgspec.json.encode(table)))
    return table
