"""The hashes by which model sites and trainers know a file, and comparing two files."""

import hashlib

from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.sources.blob import Blob, many_reads
from tensorloupe.engine.locate.arguments import AnyModel, location_of
from tensorloupe.engine.readers import registry
from tensorloupe.engine.readers.format import HEAD
from tensorloupe.engine.support import fetching, jobs

PIECE = 1 << 20
AUTO_V1_SAMPLE = range(0x100000, 0x110000)  # AutoV1 hashes only these bytes of a file.


def file_hashes(path: AnyModel) -> dict[str, str]:
    """Hash a file in the ways that model sites and trainers do.

    Args:
        path: The file, or a checkpoint that was opened from it.

    Returns:
        `SHA-256`, `AutoV1`, `AutoV2` and, for safetensors, `AutoV3`, which leaves out the header and so the metadata.
    """
    file = location_of(path).open_blob()
    head = file.head(HEAD)
    format = registry.by_start(head)
    data_offset = format.data_offset(head) if format else None
    starts = [0] if data_offset is None else [0, min(file.size, data_offset)]
    if file.fetches():
        fetching.announce(file.size * len(starts))
    jobs.begin_phase(f"Hashing {file.path.name}", file.size * len(starts))
    of_file, *of_data = jobs.parallel(lambda start: _sha256(file, start, file.size), starts)
    of_sample = _sha256(file, AUTO_V1_SAMPLE.start, min(file.size, AUTO_V1_SAMPLE.stop))
    hashes = {"SHA-256": of_file, "AutoV1": of_sample[:8], "AutoV2": of_file[:10]}
    if of_data:
        hashes["AutoV3"] = of_data[0][:12]
    return hashes


def _sha256(file: Blob, start: int, end: int) -> str:
    digest = hashlib.sha256()
    for at in range(start, end, PIECE):
        digest.update(file.read(at, min(PIECE, end - at)))
        jobs.advance(min(PIECE, end - at))
    return digest.hexdigest()


def same_bytes(path: Location, other: Location) -> bool:
    """Return whether two files exist and are equal byte for byte."""
    if not (path.is_file() and other.is_file()):
        return False
    first, second = path.open_blob(), other.open_blob()
    if first.size != second.size:
        return False
    with many_reads():
        for start in range(0, first.size, PIECE):
            length = min(PIECE, first.size - start)
            if first.read(start, length) != second.read(start, length):
                return False
            jobs.breathe()
    return True
