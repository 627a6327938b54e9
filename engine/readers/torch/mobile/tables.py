"""Reading FlatBuffers tables, whose fields are found by their numbers."""

import struct
from typing import Any

from msgspec import Struct

from tensorloupe.engine.readers.common import limits
from tensorloupe.engine.readers.common.cursor import Cursor

MOST_FIELDS = 16  # No table of a mobile model has more.


class Vector(Struct):
    """Where a vector's items start, and how many there are."""

    start: int
    length: int


class Buffer(Cursor):
    """A flatbuffer file. Tables can share their parts without end, so the total that is read is limited."""

    spent = 0

    def read(self, at: int, layout: str) -> tuple[Any, ...]:
        """Return the values of a `struct` format string at an offset."""
        self.at = at
        self.spent += 12 + struct.calcsize(layout)
        if self.spent > limits.FLATBUFFER_BYTES:
            raise ValueError(limits.exceeded("flatbuffer", limits.FLATBUFFER_BYTES, "bytes of tables"))
        return self.unpack(layout)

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
        (vtable_size,) = buffer.read(vtable, "<H")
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

    def number(self, field: int, code: str = "I") -> Any:
        """Return a scalar field, whose type is a `struct` code."""
        at = self.place(field)
        return self.buffer.read(at, "<" + code)[0] if at else 0

    def string(self, field: int) -> str:
        at = self.target(field)
        return self.buffer.string(at) if at else ""

    def table(self, field: int) -> "Table | None":
        at = self.target(field)
        return Table(self.buffer, at) if at else None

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
        return [Table(self.buffer, at) for at in self.targets(field)]

    def strings(self, field: int) -> list[str]:
        return [self.buffer.string(at) for at in self.targets(field)]
