"""Reading FlatBuffers tables, whose fields are found by their numbers."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from msgspec import Struct

from tensorloupe.engine.core.sources.blob import Blob, many_reads
from tensorloupe.engine.readers.common import damage, limits
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, TensorloupeError

MOST_FIELDS = 20  # No table of any format that is read has more.
_PAGE = 1 << 14
_MOST_PAGES = 256


class Vector(Struct):
    """Where a vector's items start, and how many there are."""

    start: int
    length: int


class Buffer:
    """The flatbuffers in a file. Tables can share their parts without end, so the total that is read is limited.

    Reading past the end of the file raises `EOFError`.
    """

    def __init__(self, file: Blob, limit: int = limits.FLATBUFFER_BYTES) -> None:
        self.file, self.limit = file, limit
        self.spent = 0
        self._pages: dict[int, bytearray] = {}

    def root(self, start: int = 0) -> "Table":
        """Return the root table of the flatbuffer that starts at an offset."""
        return Table(self, self.follow(start))

    def read(self, at: int, layout: str) -> tuple[Any, ...]:
        """Return the values of a `struct` format string at an offset."""
        size = struct.calcsize(layout)
        if not 0 <= at <= self.file.size - size:
            raise EOFError
        self.spent += 12 + size
        if self.spent > self.limit:
            raise ValueError(limits.exceeded("flatbuffer", self.limit, "bytes of tables"))
        number, offset = divmod(at, _PAGE)
        if offset + size > _PAGE:
            return struct.unpack(layout, self.file.read(at, size))
        return struct.unpack_from(layout, self._pages.get(number) or self._load(number), offset)

    def _load(self, number: int) -> bytearray:
        jobs.breathe()
        if len(self._pages) == _MOST_PAGES:
            self._pages.clear()
        start = number * _PAGE
        page = self._pages[number] = self.file.read(start, min(_PAGE, self.file.size - start))
        return page

    def follow(self, at: int) -> int:
        """Return the offset that the relative pointer at `at` leads to."""
        return int(at + self.read(at, "<I")[0])

    def string(self, at: int) -> str:
        (length,) = self.read(at, "<I")
        data: bytes = self.read(at + 4, f"{length}s")[0]
        return data.decode(errors="backslashreplace")


class Table:
    """The table at an offset. A field that is absent reads as zero, as empty or as None."""

    def __init__(self, buffer: Buffer, at: int) -> None:
        self.buffer = buffer
        self.at = at
        # The vtable has its own size, the table's size, and then each field's offset, in two bytes each.
        (vtable_distance,) = buffer.read(at, "<i")
        vtable = at - vtable_distance
        vtable_size, self._size = buffer.read(vtable, "<HH")
        field_count = min(MOST_FIELDS, max(0, vtable_size - 4) // 2)
        self.offsets = buffer.read(vtable + 4, f"<{field_count}H")

    def place(self, field: int) -> int | None:
        """Return where a field is stored."""
        if field < len(self.offsets) and self.offsets[field]:
            return int(self.at + self.offsets[field])
        return None

    def target(self, field: int) -> int | None:
        """Return where the table, string or vector is that a field points to."""
        at = self.place(field)
        return self.buffer.follow(at) if at else None

    def number(self, field: int, code: str = "I", default: int = 0) -> Any:
        """Return a scalar field, whose type is a `struct` code."""
        at = self.place(field)
        return self.buffer.read(at, "<" + code)[0] if at else default

    def scalars(self) -> dict[int, bytes]:
        """Return the bytes of each field that is not zero, for a table of scalars whose types are not known."""
        fields = {}
        for field, start in enumerate(self.offsets):
            end = min((offset for offset in (*self.offsets, self._size) if offset > start), default=start)
            if start and (data := self.buffer.read(self.at + start, f"{min(end - start, 8)}s")[0].rstrip(b"\0")):
                fields[field] = data
        return fields

    def string(self, field: int) -> str:
        at = self.target(field)
        return self.buffer.string(at) if at else ""

    def table(self, field: int) -> "Table | None":
        at = self.target(field)
        return Table(self.buffer, at) if at else None

    def required(self, field: int) -> "Table":
        """Return a table that has to be there."""
        if (table := self.table(field)) is None:
            raise ValueError("a part of it is missing")
        return table

    def vector(self, field: int) -> Vector:
        at = self.target(field)
        if not at:
            return Vector(0, 0)
        (length,) = self.buffer.read(at, "<I")
        return Vector(at + 4, length)

    def numbers(self, field: int, code: str = "I") -> tuple[Any, ...]:
        """Return a vector of scalars, whose type is a `struct` code."""
        vector = self.vector(field)
        return self.buffer.read(vector.start, f"<{vector.length}{code}")

    def targets(self, field: int) -> list[int]:
        """Return where the tables or strings of a vector are."""
        start = self.vector(field).start
        return [start + 4 * number + offset for number, offset in enumerate(self.numbers(field))]

    def tables(self, field: int) -> list["Table"]:
        return [Table(self.buffer, at) for at in jobs.paced(self.targets(field))]

    def strings(self, field: int) -> list[str]:
        return [self.buffer.string(at) for at in self.targets(field)]


def model_buffer(file: Blob) -> Buffer:
    """Return the buffer of a file that describes a whole graph. A small file has a small limit."""
    return Buffer(file, min(limits.GRAPH_BYTES, (1 << 20) + limits.FLATBUFFER_EXPANSION * file.size))


@contextmanager
def parsing(file: Blob) -> Iterator[None]:
    """Turn a fault in the `with` block, or a read past the end of the file, into a `TensorloupeError`."""
    try:
        with many_reads(), damage.parsing(file, "the flatbuffer"):
            yield
    except EOFError as error:
        raise TensorloupeError("the flatbuffer is cut short or damaged.", DOWNLOAD_AGAIN, where=file.path) from error
