"""The source interface, and the two sources that need no file."""

from collections.abc import Iterable, Iterator
from typing import NoReturn

from msgspec import Struct

from tensorloupe.engine.support.errors import TensorloupeError


class Damaged(TensorloupeError):
    """Some bytes of a file cannot be unpacked. The rest of the file may be sound."""


class Source(Struct, frozen=True, gc=False):
    """Equal sources hold the same bytes. Reads start and end between elements."""

    def read_into(self, out: memoryview, offset: int) -> None:
        raise NotImplementedError

    def read_runs(self, out: memoryview, offsets: Iterable[int], length: int) -> None:
        """Fill `out` with `length` bytes from each offset."""
        for number, offset in enumerate(offsets):
            self.read_into(out[number * length : (number + 1) * length], offset)

    def read(self, offset: int, length: int) -> bytearray:
        data = bytearray(length)
        self.read_into(memoryview(data), offset)
        return data

    def inputs(self) -> tuple["Source", ...]:
        return ()

    def resolved_inputs(self) -> tuple["Source", ...]:
        """Return the inputs, including any that only reading the file can tell."""
        return self.inputs()

    def least_read(self) -> int:
        """Reads smaller than this waste time; 0 if any size will do."""
        return max((source.least_read() for source in self.inputs()), default=0)

    def leaves(self) -> Iterator["Source"]:
        if not (inputs := self.inputs()):
            yield self
        for source in inputs:
            yield from source.leaves()


class Memory(Source, frozen=True, gc=False):
    data: bytes

    def read_into(self, out: memoryview, offset: int) -> None:
        out[:] = memoryview(self.data)[offset : offset + len(out)]


class Missing(Source, frozen=True, gc=False):
    """Bytes that cannot be had, and why."""

    reason: str

    def read_into(self, out: memoryview, offset: int) -> NoReturn:
        raise TensorloupeError(self.reason)
