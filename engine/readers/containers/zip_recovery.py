"""Recovering the members of a zip archive that has lost its directory, by walking its local headers."""

import struct
from collections.abc import Iterator, Mapping

from msgspec import Struct

from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.readers.containers import zip
from tensorloupe.engine.support import jobs

_HAS_DESCRIPTOR = 8  # This flag says that a member's checksum and sizes come after its data.
_DESCRIPTOR_MAGIC = b"PK\x07\x08"
_DESCRIPTOR_32 = struct.Struct("<4xIII")
_DESCRIPTOR_64 = struct.Struct("<4xIQQ")
_LOOKAHEAD = 32  # These bytes hold a descriptor and the start of what follows it.


class _Descriptor(Struct):
    """A member's checksum and sizes, and the offset at which the next member starts."""

    checksum: int
    packed_size: int
    size: int
    end: int


def whole_members(file: Blob, expected_sizes: Mapping[str, int]) -> Iterator[zip.Member]:
    """Yield an archive's members from the first on, until one is cut short or damaged.

    Args:
        file: The archive.
        expected_sizes: Members' sizes by name, which spare searching for their ends. The caller may add to it
            between members.
    """
    header = 0
    while (name_start := header + zip.LOCAL_HEADER.size) <= file.size:
        fields = zip.LOCAL_HEADER.unpack(file.read(header, zip.LOCAL_HEADER.size))
        signature, flags, method, checksum, packed_size, size, name_length, extra_length = fields
        start = name_start + name_length + extra_length
        if signature != zip.MAGIC or start > file.size:
            return
        name_and_extra = bytes(file.read(name_start, name_length + extra_length))
        name = name_and_extra[:name_length].decode("utf-8", "backslashreplace")
        try:
            size, packed_size = zip.widened(name_and_extra[name_length:], size, packed_size)
        except struct.error:
            return

        if flags & _HAS_DESCRIPTOR:
            least_size = expected_sizes.get(name, 0) if method == zip.STORED else 0
            descriptor = _find_descriptor(file, start, least_size)
        else:
            descriptor = _Descriptor(checksum, packed_size, size, start + packed_size)
        if descriptor is None or start + descriptor.packed_size > file.size:
            return
        stored = zip.Stored(file, descriptor.packed_size, descriptor.checksum, header)
        yield zip.member(file, name, stored, method, descriptor.size)
        header = descriptor.end
        jobs.breathe()


def _find_descriptor(file: Blob, start: int, least_size: int) -> _Descriptor | None:
    """Return the descriptor of the member whose data starts at `start` and has at least `least_size` bytes."""
    at = start + least_size
    length = 64  # The first read is small, since the expected size is usually right.
    while at < file.size:
        data = file.read(at, min(length + _LOOKAHEAD, file.size - at))
        offset = data.find(_DESCRIPTOR_MAGIC)
        while 0 <= offset < length:
            candidate = data[offset : offset + _LOOKAHEAD].ljust(_LOOKAHEAD, b"\0")
            if descriptor := _parse_descriptor(file, candidate, at + offset, start):
                return descriptor
            offset = data.find(_DESCRIPTOR_MAGIC, offset + 1)
        at += length
        length = 1 << 20
        jobs.breathe()
    # The data of a stored member may be whole though the file ends before its descriptor does.
    if least_size and 0 <= file.size - (start + least_size) < _DESCRIPTOR_64.size:
        return _Descriptor(0, least_size, least_size, file.size)
    return None


def _parse_descriptor(file: Blob, candidate: bytearray, at: int, data_start: int) -> _Descriptor | None:
    """Return the descriptor at `at`, if it gives its true distance from `data_start` and a record follows it."""
    for layout in (_DESCRIPTOR_32, _DESCRIPTOR_64):
        checksum, packed_size, size = layout.unpack_from(candidate)
        end = at + layout.size
        precedes_record = candidate.startswith(b"PK", layout.size) or end + 2 > file.size
        if packed_size == at - data_start and precedes_record:
            return _Descriptor(checksum, packed_size, size, end)
    return None
