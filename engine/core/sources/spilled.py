"""Bytes that can only be produced from their start, such as deflated data: produced once, into a temporary file."""

import threading
from collections.abc import Iterable, Iterator
from functools import lru_cache

from tensorloupe.engine.core.sources import checksums
from tensorloupe.engine.core.sources.base import Damaged, Source
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, from_os

PIECE = 1 << 18
IN_MEMORY = 8 << 20


class WrongChecksum(Damaged):
    """A producer raises this after its last piece, so the bytes can still be read by a caller who wants them."""


class Spilled(Source, frozen=True, gc=False):
    """`size` bytes that a subclass produces from `base`. Messages call them `label`, in the file `where`."""

    base: Source
    size: int
    where: str
    label: str

    def produce(self) -> Iterator[bytes]:
        """Yield all the bytes from their start, in pieces."""
        raise NotImplementedError

    def inputs(self) -> tuple[Source, ...]:
        return (self.base,)

    def read_into(self, out: memoryview, offset: int) -> None:
        self.read_runs(out, (offset,), len(out))

    def read_runs(self, out: memoryview, offsets: Iterable[int], length: int) -> None:
        self.base.read(0, 0)  # This fails if the file has changed.
        spill = _spill(self)
        with spill.lock:
            for number, offset in enumerate(offsets):
                spill.extend_to(offset + length)
                spill.file.seek(offset)
                spill.file.readinto(out[number * length : (number + 1) * length])
            if spill.wrong_checksum and not checksums.is_left_to_caller():
                raise spill.wrong_checksum

    def damaged(self, cause: str) -> Damaged:
        return Damaged(f"{self.label} is damaged: {cause}.", DOWNLOAD_AGAIN, where=self.where)


class _Spill:
    """The bytes of a source that have been produced so far."""

    def __init__(self, source: Spilled) -> None:
        import weakref
        from tempfile import SpooledTemporaryFile

        self.source = source
        self.lock = threading.Lock()
        self.file = SpooledTemporaryFile(IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        self.pieces, self.length = source.produce(), 0
        self.wrong_checksum: WrongChecksum | None = None

    def extend_to(self, end: int) -> None:
        """Produce bytes until there are at least `end`. After a failure, the next call starts from the beginning."""
        # A read of the last byte runs the producer to its end, where it checks its sum.
        wanted = end + 1 if end == self.source.size else end
        while self.length < wanted:
            jobs.breathe()
            try:
                piece = self._next_piece()
                if piece is None and self.length == end:
                    return
                if piece is None or self.length + len(piece) > self.source.size:
                    raise self.source.damaged("it does not have the length that it declares")
                self.file.seek(self.length)
                self.length += self.file.write(piece)
            except BaseException as error:
                self.pieces, self.length = self.source.produce(), 0
                if isinstance(error, OSError):
                    raise from_os(
                        error, f"Unpacking {self.source.label} of {self.source.where} to the temporary folder"
                    ) from error
                raise

    def _next_piece(self) -> bytes | None:
        try:
            return next(self.pieces, None)
        except WrongChecksum as error:
            self.wrong_checksum = error
            return None


_spill = lru_cache(maxsize=8)(_Spill)
