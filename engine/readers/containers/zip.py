"""Where a zip's members are. `zipfile` is slower, refuses files that torch loads, and hides repeated names."""

import struct
from collections.abc import Iterator, Sequence
from functools import lru_cache

from msgspec import structs

from tensorloupe.engine.core.sources.base import Damaged, Missing, Source
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.sources.checksums import Checksummed
from tensorloupe.engine.core.sources.spilled import PIECE, Spilled, WrongChecksum
from tensorloupe.engine.readers.common import limits
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN

MAGIC = b"PK\x03\x04"
LOCAL = struct.Struct("<4s2xHH4xIIIHH")  # signature, flags, method, CRC, both sizes, name and extra lengths
_CENTRAL = struct.Struct("<4s6xH4xIIIHHH8xI")
_TOO_BIG = 0xFFFFFFFF

# A member: its bytes, and how many there are.
Member = tuple[Source, int]


class Stored(Checksummed, frozen=True, gc=False):
    """A member's bytes as they lie. Its local header, a seek away, is read only once they are wanted."""

    header: int

    def fill(self, out: memoryview, offsets: Sequence[int], length: int) -> None:
        start = _data_start(self.base, self.header)
        self.base.read_runs(out, [start + offset for offset in offsets], length)


class Unpacked(Checksummed, frozen=True, gc=False):
    """A deflated member, whose checksum covers the bytes that its `Inflated` base gives."""

    def fill(self, out: memoryview, offsets: Sequence[int], length: int) -> None:
        self.base.read_runs(out, offsets, length)


class Inflated(Spilled, frozen=True, gc=False):
    packed_size: int
    checksum: int

    def damaged(self, cause: str) -> Damaged:
        return super().damaged(f"{cause}, and so fails its checksum" if self.checksum else cause)

    def produce(self) -> Iterator[bytes]:
        from zlib_ng import zlib_ng

        inflater, checksum = zlib_ng.decompressobj(-15), 0
        for at in range(0, self.packed_size, PIECE):
            data = bytes(self.base.read(at, min(PIECE, self.packed_size - at)))
            try:
                while piece := inflater.decompress(data, PIECE):
                    data, checksum = inflater.unconsumed_tail, zlib_ng.crc32(piece, checksum)
                    yield piece
            except zlib_ng.error as error:  # type: ignore[misc]
                raise self.damaged("it cannot be unpacked") from error
        if self.checksum and checksum != self.checksum:
            raise WrongChecksum(f"{self.label} is damaged: its checksum is wrong.", DOWNLOAD_AGAIN, where=self.where)


@lru_cache(maxsize=64)
def _data_start(base: Source, header: int) -> int:
    signature, *_, name_length, extra_length = LOCAL.unpack(base.read(header, LOCAL.size))
    if signature != MAGIC:
        path = next((leaf.path for leaf in base.leaves() if isinstance(leaf, Blob)), "A file")
        raise Damaged(f"the archive is damaged at byte {header:,}.", DOWNLOAD_AGAIN, where=path)
    return int(header + LOCAL.size + name_length + extra_length)


def member(file: Blob, name: str, stored: Stored, method: int, size: int) -> Member:
    """Return the member whose packed bytes are `stored`, which carries the checksum of the unpacked ones."""
    if method == 0:
        return stored, min(size, stored.size)
    if method == 8 and size <= limits.EXPANSION * max(stored.size, 1):
        packed = structs.replace(stored, checksum=0)
        inflated = Inflated(packed, size, str(file.path), name, stored.size, stored.checksum)
        return Unpacked(inflated, size, stored.checksum), size
    cause = "claims an impossible size" if method == 8 else "is compressed in a way that torch and NumPy do not write"
    return Missing(f"{name} {cause}.", "Unpack the archive and zip it again without compression.", str(file.path)), size


def directory(file: Blob, base: Source, start: int, end: int) -> list[tuple[str, Member]] | None:
    """The members of the zip from `start` to `end` of `base`, in `file`; None if its directory is gone or damaged."""
    try:
        count, size, offset, directory_end = _directory_place(base, start, end)
        if start + offset + size != directory_end:  # readers differ in which of the two they believe
            return None
        limits.check(file, "archive", count, 2 * limits.TENSORS, "members")
        limits.check(file, "archive's directory", size, 2 * limits.HEADER_BYTES, "bytes")
        return _members(file, base, range(start, end), bytes(base.read(start + offset, size)), count)
    except (ValueError, struct.error):
        return None


def _directory_place(base: Source, start: int, end: int) -> tuple[int, ...]:
    length = min(end - start, 65_557 + 20)
    tail = base.read(end - length, length)
    at = tail.rindex(b"PK\x05\x06")
    if tail[max(0, at - 20) : at - 16] == b"PK\x06\x07":
        record = start + int.from_bytes(tail[at - 12 : at - 4], "little")
        if record + 56 != end - length + at - 20:
            raise ValueError("the zip64 record is not in its place")
        return *struct.unpack_from("<QQQ", base.read(record, 56), 32), record
    return *struct.unpack_from("<HII", tail, at + 10), end - length + at


def _members(file: Blob, base: Source, place: range, table: bytes, count: int) -> list[tuple[str, Member]]:
    members, at = [], 0
    for _ in jobs.paced(range(count)):
        signature, method, checksum, packed, size, name_length, extra, comment, header = _CENTRAL.unpack_from(table, at)
        if signature != b"PK\x01\x02":
            raise ValueError("not a directory entry")
        at += _CENTRAL.size + name_length
        name = table[at - name_length : at].decode("utf-8", "backslashreplace")
        if extra:
            size, packed, header = widened(table[at : at + extra], size, packed, header)
        at += extra + comment
        if place.start + header + packed > place.stop:
            raise ValueError("a member lies outside the archive")
        stored = Stored(base, packed, checksum, place.start + header)
        members.append((name, member(file, name, stored, method, size)))
    if table[at : at + 4] == b"PK\x01\x02":  # NumPy reads on past the declared count, and torch does not.
        raise ValueError("the directory has more entries than it declares")
    return members


def widened(extra: bytes, *numbers: int) -> list[int]:
    """Those of `numbers` that did not fit 32 bits, from the zip64 field among the extras."""
    while len(extra) >= 4:
        kind, length = struct.unpack_from("<HH", extra)
        if kind == 1:
            wide = list(struct.unpack_from(f"<{length // 8}Q", extra, 4))
            return [wide.pop(0) if number == _TOO_BIG and wide else number for number in numbers]
        extra = extra[4 + length :]
    return list(numbers)
