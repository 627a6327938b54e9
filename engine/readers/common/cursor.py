"""A cursor that reads a file's header in small steps, through a buffer that slides over the file."""

import struct
from typing import Any

from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.support import jobs

WINDOW = 1 << 14


class Cursor:
    """A position in a file, which each read advances. Reading past the end of the file raises `EOFError`."""

    def __init__(self, file: Blob, at: int = 0) -> None:
        self.file, self.at = file, at
        self.data, self.base = b"", 0

    def window(self, length: int) -> tuple[bytes, int]:
        """Return a buffer that holds the next `length` bytes, and the cursor's offset in that buffer."""
        if not self.base <= self.at <= self.base + len(self.data) - length:
            if not 0 <= self.at <= self.file.size - length:
                raise EOFError
            jobs.breathe()
            self.base = self.at
            self.data = bytes(self.file.read(self.at, min(max(length, WINDOW), self.file.size - self.at)))
        return self.data, self.at - self.base

    def take(self, length: int) -> bytes:
        """Read the next `length` bytes."""
        data, at = self.window(length)
        self.at += length
        return data[at : at + length]

    def unpack(self, layout: str) -> tuple[Any, ...]:
        """Read the values of a `struct` format string."""
        return struct.unpack(layout, self.take(struct.calcsize(layout)))
