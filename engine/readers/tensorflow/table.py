"""LevelDB's table, in which a checkpoint keeps its index: blocks of sorted keys and their values."""

from collections.abc import Iterator

from tensorloupe.engine.core.sources import crc32c
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.places.tree import file_tree
from tensorloupe.engine.readers.common import damage, limits
from tensorloupe.engine.readers.common.cursor import Cursor
from tensorloupe.engine.readers.common.protobuf import Message, Wire, next_varint, varint_at
from tensorloupe.engine.readers.formats.tensorflow import TABLE_MAGIC
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, TensorloupeError

_FOOTER_SIZE = 48
_TRAILER_SIZE = 5  # A block is followed by its compression and its checksum.
_PLAIN, _SNAPPY = 0, 1
_LARGEST_CHECKED = 1 << 22  # A larger block holds a tensor's values, which a listing does not read.


class Table:
    """The entries of a table. Malformed bytes raise a fault."""

    def __init__(self, file: Blob) -> None:
        self.file = file
        self.has_wrong_checksum = False
        self.end = file.size  # `entries` sets this to where the footer should end.
        self._wire = Wire(file)
        self._bytes_read = 0

    def entries(self) -> Iterator[tuple[bytes, Message]]:
        """Yield each key, with its value as a protobuf message."""
        footer = self.file.tail(_FOOTER_SIZE)
        if len(footer) < _FOOTER_SIZE or not footer.endswith(TABLE_MAGIC):
            raise TensorloupeError("this TensorFlow index is cut short.", DOWNLOAD_AGAIN, where=self.file.path)
        _, at = _handle(footer, 0)
        index, _ = _handle(footer, at)
        self.end = index.stop + _TRAILER_SIZE + _FOOTER_SIZE
        reached = count = 0
        for _, index_wire, handle in self._block(index):
            block, _ = _handle(index_wire.take(handle), 0)
            if block.start < reached:
                raise ValueError("its blocks overlap")
            reached = block.stop
            for key, wire, value in self._block(block):
                count += 1
                limits.check(self.file, "index", count, limits.TENSORS, "entries")
                yield key, Message(wire, value)

    def _block(self, place: range) -> Iterator[tuple[bytes, Wire, range]]:
        """Yield a block's keys, and where each value is."""
        wire, place = self._unpacked(place)
        cursor = Cursor(wire.file, place.stop - 4)
        end = place.stop - 4 * (cursor.unpack("<I")[0] + 1)  # The offsets for searching come last.
        cursor.at, key = place.start, b""
        while cursor.at < end:
            shared, own, length = next_varint(cursor), next_varint(cursor), next_varint(cursor)
            if shared > len(key) or shared + own > limits.NAME_LENGTH or cursor.at + own + length > end:
                raise ValueError("an entry overruns its block")
            key = key[:shared] + cursor.take(own)
            self._count(len(key))
            yield key, wire, range(cursor.at, cursor.at + length)
            cursor.at += length

    def _unpacked(self, place: range) -> tuple[Wire, range]:
        """Return where a block's plain bytes are: in the file, or else in memory."""
        if place.stop + _TRAILER_SIZE > self.file.size:
            raise ValueError("a block lies outside it")
        compression, checksum = Cursor(self.file, place.stop).unpack("<BI")
        if len(place) <= _LARGEST_CHECKED:
            found = crc32c.extend(self.file.read(place.start, len(place) + 1))
            self.has_wrong_checksum |= found != crc32c.unmasked(checksum)
        if compression == _PLAIN:
            return self._wire, place
        if compression != _SNAPPY:
            raise damage.Unsupported(f"the compression {compression}")
        packed = self._wire.take(place)
        size, at = varint_at(packed, 0)
        self._count(size)
        folder = file_tree(str(self.file.path), {"block": _unsnapped(packed, at, size)})
        return Wire((folder / "block").open_blob()), range(size)

    def _count(self, size: int) -> None:
        self._bytes_read += size
        limits.check(self.file, "index", self._bytes_read, limits.HEADER_BYTES, "bytes")


def _handle(data: bytes, at: int) -> tuple[range, int]:
    """Return the place of a block, from its offset and size, and the offset after those."""
    start, at = varint_at(data, at)
    size, at = varint_at(data, at)
    return range(start, start + size), at


def _unsnapped(data: bytes, at: int, size: int) -> bytes:
    """Return the `size` bytes that Snappy's literals and copies, from `at` on, stand for."""
    out = bytearray()
    for _ in jobs.paced(range(len(data))):
        if at >= len(data) or len(out) > size:
            break
        length, kind = divmod(data[at], 4)
        width = (max(0, length - 59), 1, 2, 4)[kind]
        number = int.from_bytes(data[at + 1 : at + 1 + width], "little")
        at += 1 + width
        if kind == 0:
            length = (number if width else length) + 1
            out += data[at : at + length]
            at += length
            continue
        distance, length = (length >> 3 << 8 | number, length % 8 + 4) if kind == 1 else (number, length + 1)
        if not 0 < distance <= len(out):
            raise ValueError("a block cannot be unpacked")
        start = len(out) - distance
        out += (out[start : start + length] * (length // distance + 1))[:length]  # A copy may overlap its own result.
    if len(out) != size:
        raise ValueError("a block cannot be unpacked")
    return bytes(out)
