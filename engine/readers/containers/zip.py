"""The zip format: where an archive's members are, and how to unpack them.

`zipfile` is not used, because it is slower, refuses files that torch loads, and hides repeated names.
"""

import struct
from collections.abc import Iterator, Sequence
from functools import lru_cache

from msgspec import Struct, structs

from tensorloupe.engine.core.sources.base import Damaged, Missing, Source
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.sources.checksums import Checksummed
from tensorloupe.engine.core.sources.spilled import PIECE, Spilled, WrongChecksum
from tensorloupe.engine.readers.common import damage, limits
from tensorloupe.engine.readers.common.span import Span
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN

MAGIC = b"PK\x03\x04"
END_RECORD_MAGIC = b"PK\x05\x06"
ZIP64_RECORD_MAGIC = b"PK\x06\x06"
_ZIP64_LOCATOR_MAGIC = b"PK\x06\x07"
_ENTRY_MAGIC = b"PK\x01\x02"

# A local header has a signature, flags, a method, a CRC, both sizes, and the lengths of its name and extra field.
LOCAL_HEADER = struct.Struct("<4s2xHH4xIIIHH")
_DIRECTORY_ENTRY = struct.Struct("<4s6xH4xIIIHHH8xI")
_END_RECORD = struct.Struct("<10xHIIH")
LONGEST_END_RECORD = 65_557  # That includes the archive's comment.
ZIP64_RECORD_SIZE = 56
_ZIP64_LOCATOR_SIZE = 20
_ZIP64_EXTRA_FIELD = 1
_IN_ZIP64_FIELD = 0xFFFFFFFF  # This stands in for a number that does not fit 32 bits.

STORED = 0
DEFLATED = 8


class Member(Struct, frozen=True, gc=False):
    """One file in an archive. `source` gives its unpacked bytes, of which there are `size`."""

    name: str
    source: Source
    size: int

    @property
    def span(self) -> Span:
        return Span(self.source, 0, self.size)


class Directory(Struct):
    """An archive's members, and the offset in its source at which the archive ends."""

    members: list[Member]
    end: int


class _DirectoryPlace(Struct):
    """What the records at the end of an archive say about its directory."""

    count: int
    size: int
    offset: int  # This counts from the start of the archive.
    end: int  # The records themselves start here in the source.
    archive_end: int


class Stored(Checksummed, frozen=True, gc=False):
    """A member's packed bytes. Its local header costs a seek, so that is read only once the bytes are wanted."""

    header: int  # Its local header starts at this offset in `base`.

    def fill(self, out: memoryview, offsets: Sequence[int], length: int) -> None:
        start = _data_start(self.base, self.header)
        self.base.read_runs(out, [start + offset for offset in offsets], length)


class Unpacked(Checksummed, frozen=True, gc=False):
    """A deflated member, whose checksum covers the bytes that its `Inflated` base gives."""

    def fill(self, out: memoryview, offsets: Sequence[int], length: int) -> None:
        self.base.read_runs(out, offsets, length)


class Inflated(Spilled, frozen=True, gc=False):
    """The unpacked bytes of a deflated member, whose packed bytes are `base`."""

    packed_size: int
    checksum: int

    def damaged(self, cause: str) -> Damaged:
        return super().damaged(f"{cause}, and so fails its checksum" if self.checksum else cause)

    def produce(self) -> Iterator[bytes]:
        from zlib_ng import zlib_ng

        inflater = zlib_ng.decompressobj(-15)  # A negative window size means that there is no zlib header.
        checksum = 0
        for at in range(0, self.packed_size, PIECE):
            data = bytes(self.base.read(at, min(PIECE, self.packed_size - at)))
            try:
                while piece := inflater.decompress(data, PIECE):
                    data = inflater.unconsumed_tail
                    checksum = zlib_ng.crc32(piece, checksum)
                    yield piece
            except zlib_ng.error as error:  # type: ignore[misc]
                raise self.damaged("it cannot be unpacked") from error
        if self.checksum and checksum != self.checksum:
            raise WrongChecksum(f"{self.label} is damaged: its checksum is wrong.", DOWNLOAD_AGAIN, where=self.where)


@lru_cache(maxsize=64)
def _data_start(base: Source, header: int) -> int:
    """Return where the data starts of the member whose local header is at `header`."""
    signature, *_, name_length, extra_length = LOCAL_HEADER.unpack(base.read(header, LOCAL_HEADER.size))
    if signature != MAGIC:
        raise Damaged(f"the archive is damaged at byte {header:,}.", DOWNLOAD_AGAIN, where=damage.file_of(base))
    return int(header + LOCAL_HEADER.size + name_length + extra_length)


def member(file: Blob, name: str, stored: Stored, method: int, size: int) -> Member:
    """Return a member, with the source that unpacks it.

    Args:
        file: The file that holds the archive.
        name: The member's name.
        stored: Its packed bytes, with the checksum of the unpacked ones.
        method: The number of its compression method.
        size: The unpacked size that it declares.
    """
    if method == STORED:
        return Member(name, stored, min(size, stored.size))
    if method != DEFLATED:
        cause = f"{name} is compressed in a way that torch and NumPy do not write."
    elif size > limits.EXPANSION * max(stored.size, 1):
        cause = f"{name} claims an impossible size."
    else:
        packed = structs.replace(stored, checksum=0)
        inflated = Inflated(packed, size, str(file.path), name, stored.size, stored.checksum)
        return Member(name, Unpacked(inflated, size, stored.checksum), size)
    remedy = "Unpack the archive and zip it again without compression."
    return Member(name, Missing(cause, remedy, str(file.path)), size)


def read_directory(file: Blob, archive: Span) -> Directory | None:
    """Return the directory of an archive in a file, or None if it is missing or damaged."""
    try:
        place = _directory_place(archive)
        start = archive.start + place.offset
        if start + place.size != place.end:  # Zip readers differ in which of the two they believe.
            return None
        limits.check(file, "archive", place.count, 2 * limits.TENSORS, "members")
        limits.check(file, "archive's directory", place.size, 2 * limits.HEADER_BYTES, "bytes")
        members = _members(file, archive, bytes(archive.source.read(start, place.size)), place.count)
        return Directory(members, place.archive_end)
    except (ValueError, struct.error):
        return None


def attached_to(file: Blob) -> range | None:
    """Return where the archive is that was appended to a file of another format, if there is one."""
    try:
        place = _directory_place(Span(file, 0, file.size))
        entries = place.end - place.size
        if entries < 0:
            return None
        signature, *_, header = _DIRECTORY_ENTRY.unpack(file.read(entries, min(place.size, _DIRECTORY_ENTRY.size)))
    except (ValueError, struct.error):
        return None
    start = entries - place.offset + header  # Its offsets may count from the start of the file, or from its own.
    is_archive = signature == _ENTRY_MAGIC and 0 <= start < entries and file.read(start, len(MAGIC)) == MAGIC
    return range(start, place.archive_end) if is_archive else None


def _directory_place(archive: Span) -> _DirectoryPlace:
    """Read the record at the end of an archive, or the zip64 record that a locator just before it points to."""
    tail_size = min(archive.size, LONGEST_END_RECORD + _ZIP64_LOCATOR_SIZE)
    tail_start = archive.end - tail_size
    tail = archive.source.read(tail_start, tail_size)
    end_record = tail.rindex(END_RECORD_MAGIC)
    count, size, offset, comment_length = _END_RECORD.unpack_from(tail, end_record)
    archive_end = tail_start + end_record + _END_RECORD.size + comment_length
    locator = end_record - _ZIP64_LOCATOR_SIZE
    if locator < 0 or not tail.startswith(_ZIP64_LOCATOR_MAGIC, locator):
        return _DirectoryPlace(count, size, offset, tail_start + end_record, archive_end)

    (record_offset,) = struct.unpack_from("<8xQ", tail, locator)
    record = archive.start + record_offset
    if record + ZIP64_RECORD_SIZE != tail_start + locator:
        raise ValueError("the zip64 record is not in its place")
    count, size, offset = struct.unpack("<32xQQQ", archive.source.read(record, ZIP64_RECORD_SIZE))
    return _DirectoryPlace(count, size, offset, record, archive_end)


def _members(file: Blob, archive: Span, directory: bytes, count: int) -> list[Member]:
    """Return the members that the `count` entries of a directory describe."""
    members = []
    at = 0
    for _ in jobs.paced(range(count)):
        entry = _DIRECTORY_ENTRY.unpack_from(directory, at)
        signature, method, checksum, packed_size, size, name_length, extra_length, comment_length, header = entry
        if signature != _ENTRY_MAGIC:
            raise ValueError("not a directory entry")
        at += _DIRECTORY_ENTRY.size + name_length
        name = directory[at - name_length : at].decode("utf-8", "backslashreplace")
        if extra_length:
            size, packed_size, header = widened(directory[at : at + extra_length], size, packed_size, header)
        at += extra_length + comment_length
        if archive.start + header + packed_size > archive.end:
            raise ValueError("a member lies outside the archive")
        stored = Stored(archive.source, packed_size, checksum, archive.start + header)
        members.append(member(file, name, stored, method, size))
    if directory.startswith(_ENTRY_MAGIC, at):  # NumPy reads on past the declared count, and torch does not.
        raise ValueError("the directory has more entries than it declares")
    return members


def widened(extra: bytes, *numbers: int) -> list[int]:
    """Return `numbers`, with each that did not fit 32 bits taken from the zip64 field in `extra`."""
    while len(extra) >= 4:
        kind, length = struct.unpack_from("<HH", extra)
        if kind == _ZIP64_EXTRA_FIELD:
            wide = list(struct.unpack_from(f"<{length // 8}Q", extra, 4))
            return [wide.pop(0) if number == _IN_ZIP64_FIELD and wide else number for number in numbers]
        extra = extra[4 + length :]
    return list(numbers)
