"""The hashes by which model sites and trainers know a file."""

import hashlib
import os
from pathlib import Path

from tensorloupe.engine.places.disk import File
from tensorloupe.engine.readers import registry
from tensorloupe.engine.support import jobs

PIECE = 1 << 20


def file_hashes(path: str | os.PathLike[str]) -> dict[str, str]:
    """SHA-256, AutoV1, AutoV2 and, for safetensors, AutoV3, which leaves out the header and so the metadata."""
    file = File.at(Path(path))
    head = file.head(registry.HEAD)
    starts = (
        [0, min(file.size, 8 + int.from_bytes(head[:8], "little"))]
        if registry.reader_for(head) == "safetensors.reading"
        else [0]
    )
    jobs.stage(f"Hashing {file.path.name}", file.size * len(starts))
    whole, *data = jobs.parallel(lambda start: _sha256(file, start, file.size), starts)
    hashes = {"SHA-256": whole, "AutoV1": _sha256(file, 0x100000, min(file.size, 0x110000))[:8], "AutoV2": whole[:10]}
    return hashes | {"AutoV3": data[0][:12]} if data else hashes


def _sha256(file: File, start: int, end: int) -> str:
    digest = hashlib.sha256()
    for at in range(start, end, PIECE):
        digest.update(file.read(at, min(PIECE, end - at)))
        jobs.advance(min(PIECE, end - at))
    return digest.hexdigest()
