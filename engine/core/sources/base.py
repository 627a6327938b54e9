"""The interface of a source, and the two sources that need no file."""

from collections.abc import Iterable, Iterator
from typing import NoReturn

from msgspec import Struct

from tensorloupe.engine.support.errors import Option, TensorloupeError


class Damaged(TensorloupeError):
    """Some bytes of a file cannot be unpacked. The rest of the file may be sound."""


class Source(Struct, frozen=True, gc=False):
    """Bytes that can be read at any offset. Equal sources hold the same bytes. No read splits an element."""

    def read_into(self, out: memoryview, offset: int) -> None:
        """Fill `out` with the bytes from `offset` on."""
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
        """Return the sources that this one takes its bytes from."""
        return ()

    def resolved_inputs(self) -> tuple["Source", ...]:
        """Return the inputs, including any that only reading the file can tell."""
        return self.inputs()

    def least_read(self) -> int:
        """Return the size below which reads waste time, or 0 if any size will do."""
        return max((source.least_read() for source in self.inputs()), default=0)

    def fetches(self) -> bool:
        """Return whether reading this uses the network."""
        return any(source.fetches() for source in self.inputs())

    def leaves(self) -> Iterator["Source"]:
        """Yield the sources at the bottom of this one, which have no inputs."""
        if not (inputs := self.inputs()):
            yield self
        for source in inputs:
            yield from source.leaves()


class Memory(Source, frozen=True, gc=False):
    """Bytes that are held in memory."""

    data: bytes

    def read_into(self, out: memoryview, offset: int) -> None:
        out[:] = memoryview(self.data)[offset : offset + len(out)]


class Missing(Source, frozen=True, gc=False):
    """Bytes that cannot be read. The fields are those of the `TensorloupeError` that reading them raises."""

    cause: str
    remedy: str = ""
    where: str | None = None
    options: tuple[Option, ...] = ()

    @classmethod
    def from_error(cls, error: TensorloupeError) -> "Missing":
        """Return the source of bytes that an error kept from being found."""
        return cls(error.cause, error.remedy, error.where, error.options)

    @property
    def message(self) -> str:
        """The place, the cause and the remedy as one text."""
        return str(self.as_error())

    def as_error(self) -> TensorloupeError:
        """Return the error that reading these bytes raises."""
        return TensorloupeError(self.cause, self.remedy, where=self.where, options=self.options)

    def read_into(self, out: memoryview, offset: int) -> NoReturn:
        raise self.as_error()
