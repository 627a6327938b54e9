"""Checking the CRC-32 of zip members while their bytes are being read for another purpose.

Each range that is read under an `Audit` leaves its CRC behind. The CRCs of neighbouring ranges combine, so only the
bytes that nobody asked for have to be read at the end.
"""

import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from msgspec import Struct

from tensorloupe.engine.core.sources.base import Damaged, Source
from tensorloupe.engine.core.sources.blob import Blob, many_reads
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import Option

BLOCK = 1 << 20
IGNORE = Option("ignore_checksums")


class Checksummed(Source, frozen=True, gc=False):
    """`size` bytes that were saved with a CRC-32. A `checksum` of 0 means that the writer did not compute one."""

    base: Source
    size: int
    checksum: int

    def inputs(self) -> tuple[Source, ...]:
        return (self.base,)

    def read_into(self, out: memoryview, offset: int) -> None:
        self.read_runs(out, (offset,), len(out))

    def read_runs(self, out: memoryview, offsets: Iterable[int], length: int) -> None:
        starts = list(offsets)
        self.fill(out, starts, length)
        # Noting each row of a scattered read would take longer than reading the member again.
        if self.checksum and len(starts) == 1 and (audit := _audit.get()):
            audit.note(self, starts[0], out)

    def fill(self, out: memoryview, offsets: Sequence[int], length: int) -> None:
        """Fill `out` with `length` bytes from each offset."""
        raise NotImplementedError

    def crc(self, data: memoryview | bytearray, previous: int = 0) -> int:
        """Return the CRC of some bytes, given that of the bytes before them. A subclass may have another kind."""
        return _fast_crc32()(data, previous)

    def combine(self, first: int, second: int, second_size: int) -> int:
        """Return the CRC of two neighbouring ranges, given the CRC of each."""
        from zlib_ng.zlib_ng import crc32_combine

        return crc32_combine(first, second, second_size)


class _Range(Struct, frozen=True, gc=False):
    """A range of a member's bytes, with their CRC."""

    start: int
    end: int
    crc: int

    def followed_by(self, other: "_Range", member: Checksummed) -> "_Range":
        return _Range(self.start, other.end, member.combine(self.crc, other.crc, other.end - other.start))


class Audit:
    """The checksums of the members that are read inside `with audit.watching()`, on any of the job's threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pending: dict[Checksummed, dict[int, _Range]] = {}  # Each member's ranges are keyed by their ends.
        self._matches: dict[Checksummed, bool] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Note the CRC of every range that is read inside the block."""
        with _reading_under(self):
            yield

    def note(self, member: Checksummed, offset: int, data: memoryview) -> None:
        """Record that `data` was read from `member` at `offset`."""
        if len(data) == member.size:
            self._matches[member] = member.crc(data) == member.checksum
            return
        if not len(data) or member in self._matches:
            return
        read = _Range(offset, offset + len(data), member.crc(data))
        with self._lock:
            ranges = self._pending.pop(member, {})
            if earlier := ranges.pop(offset, None):
                read = earlier.followed_by(read, member)
            if read.end - read.start == member.size:
                self._matches[member] = read.crc == member.checksum
                return
            if read.end not in ranges or read.start < ranges[read.end].start:
                ranges[read.end] = read
            self._pending[member] = ranges

    def include(self, members: Iterable[Checksummed]) -> None:
        """Check `members` even if nothing reads them."""
        for member in members:
            if member not in self._matches:
                self._pending.setdefault(member, {})

    @property
    def has_members(self) -> bool:
        """Whether anything that was read or included has a checksum."""
        return bool(self._matches or self._pending)

    def mismatches(self) -> set[Checksummed]:
        """Read what is still unread of each member, and return the members whose checksums are wrong."""
        unfinished = [(member, ranges) for member, ranges in self._pending.items() if member not in self._matches]
        batches = [unfinished[start : start + 256] for start in range(0, len(unfinished), 256)]
        with ignored():
            jobs.parallel(self._finish, batches)
        self._pending.clear()
        return {member for member, matches in self._matches.items() if not matches}

    def _finish(self, batch: list[tuple[Checksummed, dict[int, _Range]]]) -> None:
        with many_reads():
            for member, ranges in batch:
                try:
                    self._matches[member] = _whole_crc(member, ranges.values()) == member.checksum
                except Damaged:
                    self._matches[member] = False


class _Unchecked(Audit):
    """An audit that notes nothing."""

    def note(self, member: Checksummed, offset: int, data: memoryview) -> None:
        pass


_audit: ContextVar[Audit | None] = ContextVar("audit", default=None)


@contextmanager
def _reading_under(audit: Audit) -> Iterator[None]:
    token = _audit.set(audit)
    try:
        yield
    finally:
        _audit.reset(token)


@contextmanager
def ignored() -> Iterator[None]:
    """Read without checking any checksum, not even a deflated member's."""
    with _reading_under(_Unchecked()):
        yield


def is_left_to_caller() -> bool:
    """Return whether the caller has taken charge of checksums, so that a read must not raise for a wrong one."""
    return _audit.get() is not None


def is_intact(member: Checksummed) -> bool:
    """Return whether a small member matches its checksum. Importing the faster library would slow a listing down."""
    if not member.checksum:
        return True
    crc = 0
    for start in range(0, member.size, BLOCK):
        crc = zlib.crc32(member.read(start, min(BLOCK, member.size - start)), crc)
        jobs.breathe()
    return crc == member.checksum


def members_of(source: Source) -> Iterator[Checksummed]:
    """Yield the members with checksums that `source` takes its bytes from."""
    if isinstance(source, Blob):
        return
    if isinstance(source, Checksummed) and source.checksum:
        yield source
    for inner in source.resolved_inputs():
        yield from members_of(inner)


def _whole_crc(member: Checksummed, known: Iterable[_Range]) -> int:
    """Return a member's CRC, reading only the bytes that the known ranges do not cover."""
    whole = _Range(0, 0, 0)
    for part in sorted(known, key=lambda part: (part.start, -part.end)):
        if part.start >= whole.end:
            whole = _extended(whole, member, part.start).followed_by(part, member)
    return _extended(whole, member, member.size).crc


def _extended(whole: _Range, member: Checksummed, end: int) -> _Range:
    """Read from the end of `whole` to `end`, and return the longer range."""
    crc = whole.crc
    for start in range(whole.end, end, BLOCK):
        crc = member.crc(member.read(start, min(BLOCK, end - start)), crc)
        jobs.breathe()
    return _Range(whole.start, end, crc)


@cache
def _fast_crc32() -> Callable[[Any, int], int]:
    from zlib_ng.zlib_ng import crc32

    return crc32
