"""FlatBuffers tables, whose fields are found by their number."""

import struct
from typing import Any

from tensorloupe.engine.readers.common import limits
from tensorloupe.engine.readers.common.cursor import Cursor


class Buffer(Cursor):
    """Tables can share their parts without end, so what is read in all is limited."""

    spent = 0

    def read(self, at: int, layout: str) -> tuple[Any, ...]:
        self.at, self.spent = at, self.spent + 12 + struct.calcsize(layout)
        if self.spent > limits.FLATBUFFER_BYTES:
            raise ValueError(limits.exceeded("flatbuffer", limits.FLATBUFFER_BYTES, "bytes of tables"))
        return self.unpack(layout)

    def follow(self, at: int) -> int:
        return int(at + self.read(at, "<I")[0])

    def string(self, at: int) -> str:
        data: bytes = self.read(at + 4, f"{self.read(at, '<I')[0]}s")[0]
        return data.decode(errors="backslashreplace")


class Table:
    def __init__(self, buffer: Buffer, at: int) -> None:
        self.buffer, self.at = buffer, at
        layout = at - buffer.read(at, "<i")[0]
        self.offsets = buffer.read(layout + 4, f"<{min(16, max(0, buffer.read(layout, '<H')[0] - 4) // 2)}H")

    def place(self, field: int) -> int | None:
        return self.at + self.offsets[field] if field < len(self.offsets) and self.offsets[field] else None

    def target(self, field: int) -> int | None:
        return (at := self.place(field)) and self.buffer.follow(at)

    def number(self, field: int, code: str = "I") -> Any:
        return self.buffer.read(at, "<" + code)[0] if (at := self.place(field)) else 0

    def string(self, field: int) -> str:
        return self.buffer.string(at) if (at := self.target(field)) else ""

    def table(self, field: int) -> "Table | None":
        return Table(self.buffer, at) if (at := self.target(field)) else None

    def vector(self, field: int) -> tuple[int, int]:
        """Where its items start, and how many there are."""
        return (at + 4, self.buffer.read(at, "<I")[0]) if (at := self.target(field)) else (0, 0)

    def numbers(self, field: int, code: str = "I") -> tuple[Any, ...]:
        start, count = self.vector(field)
        return self.buffer.read(start, f"<{count}{code}")

    def targets(self, field: int) -> list[int]:
        start = self.vector(field)[0]
        return [start + 4 * number + offset for number, offset in enumerate(self.numbers(field))]

    def tables(self, field: int) -> list["Table"]:
        return [Table(self.buffer, at) for at in self.targets(field)]

    def strings(self, field: int) -> list[str]:
        return [self.buffer.string(at) for at in self.targets(field)]
