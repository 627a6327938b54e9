"""The members of a zip that has lost its directory, found by walking its local headers."""

import struct
from collections.abc import Iterator, Mapping

from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.readers.containers import zip
from tensorloupe.engine.support import jobs

_DESCRIPTOR = b"PK\x07\x08"
_SIZES_FOLLOW = 8  # the flag of a member whose sizes come after its data


def whole_members(file: Blob, expected: Mapping[str, int]) -> Iterator[tuple[str, zip.Member]]:
    """`expected` may gain members' sizes as the walk goes on, which spares searching for their ends."""
    header = 0
    while header + zip.LOCAL.size <= file.size:
        signature, flags, method, checksum, packed, size, name_length, extra = zip.LOCAL.unpack(
            file.read(header, zip.LOCAL.size)
        )
        start = header + zip.LOCAL.size + name_length + extra
        if signature != zip.MAGIC or start > file.size:
            return
        variable = bytes(file.read(header + zip.LOCAL.size, name_length + extra))
        name = variable[:name_length].decode("utf-8", "backslashreplace")
        try:
            size, packed = zip.widened(variable[name_length:], size, packed)
        except struct.error:
            return
        end = start + packed
        if flags & _SIZES_FOLLOW:
            if not (found := _descriptor(file, start, expected.get(name, 0) if method == 0 else 0)):
                return
            checksum, packed, size, end = found
        if start + packed > file.size:
            return
        yield name, zip.member(file, name, zip.Stored(file, packed, checksum, header), method, size)
        header = end
        jobs.breathe()


def _descriptor(file: Blob, start: int, least: int) -> tuple[int, int, int, int] | None:
    """The checksum, both sizes and the end of the first descriptor that tells the truth about its distance."""
    at, length = start + least, 64
    while at < file.size:
        data = file.read(at, min(length + 32, file.size - at)).ljust(32, b"\0")
        found = -1
        while 0 <= (found := data.find(_DESCRIPTOR, found + 1)) < length:
            tail = data[found : found + 32].ljust(32, b"\0")
            for layout in ("<4xIII", "<4xIQQ"):
                checksum, packed, size = struct.unpack_from(layout, tail)
                end = at + found + struct.calcsize(layout)
                follows = tail[struct.calcsize(layout) :][:2] == b"PK" or end + 2 > file.size
                if packed == at + found - start and follows:
                    return checksum, packed, size, end
        at, length = at + length, 1 << 20
        jobs.breathe()
    # The data of a stored member may be whole though the file ends before its descriptor does.
    return (0, least, least, file.size) if least and start + least <= file.size < start + least + 24 else None
