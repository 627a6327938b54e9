"""Telling whether bytes follow a flatbuffer, which does not state its size.

It is written from back to front, so its last bytes are those of some table, string or vector that its root leads to.
A reader knows only the fields that it needs, and schemas grow, so this follows whatever could be a pointer. It errs
towards a sound file: a few bytes that could be the rest of the last vector, were its items wider, are missed.
"""

from collections.abc import Iterator
from contextlib import suppress
from heapq import heappop, heappush

from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.readers.common import damage, flatbuffers
from tensorloupe.engine.readers.common.flatbuffers import Buffer, Table
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import Problem

_ITEM_SIZES = (1, 2, 4, 8)


def trailing(file: Blob, stop: int | None = None) -> Iterator[Problem]:
    """Yield a problem if a file's flatbuffer ends before `stop`, which by default is the end of the file."""
    stop = file.size if stop is None else stop
    last_bytes = range(damage.start_of_padding(file, stop), stop + 1)
    if not any(end in last_bytes for end in _possible_ends(flatbuffers.model_buffer(file), stop)):
        cause = "the file has trailing bytes after its flatbuffer."
        yield Problem(cause, damage.EXPORT_CLEAN_COPY, str(file.path), "excess")


def _possible_ends(buffer: Buffer, stop: int) -> Iterator[int]:
    """Yield where each object could end. The furthest come first, which leads to the last one in a few steps."""
    pending, seen = [-buffer.follow(0)], set[int]()
    while pending:
        jobs.breathe()
        at = -heappop(pending)
        # What is taken for an object may be any bytes, and lead out of the file.
        with suppress(EOFError, ValueError):
            ends, targets = _as_table(buffer, at, stop) or _as_vector(buffer, at, stop)
            yield from ends
            for target in set(targets) - seen:
                seen.add(target)
                heappush(pending, -target)


def _as_table(buffer: Buffer, at: int, stop: int) -> tuple[list[int], list[int]] | None:
    """Return where a table and its vtable end and where its fields may point, or None if it is no table."""
    vtable = at - buffer.read(at, "<i")[0]
    if vtable == at or vtable % 2 or not 0 <= vtable <= stop - 4:
        return None
    vtable_size, size = buffer.read(vtable, "<HH")
    if vtable_size % 2 or not 4 <= vtable_size <= 4 + 2 * flatbuffers.MOST_FIELDS or size < 4:
        return None
    offsets = Table(buffer, at).offsets
    if any(offset >= size for offset in offsets):
        return None
    fields = (at + offset for offset in offsets if offset and offset % 4 == 0 and offset + 4 <= size)
    targets = [target for field in fields if _is_object(target := buffer.follow(field), field, stop)]
    ends, items = _as_vector(buffer, at, stop)  # A vector's length can look like the way to a vtable.
    return [at + size, vtable + vtable_size, *ends], targets + items


def _as_vector(buffer: Buffer, at: int, stop: int) -> tuple[list[int], list[int]]:
    """Return where a vector or a string ends for each size of item, and where its items point if they are pointers."""
    (length,) = buffer.read(at, "<I")
    start, targets = at + 4, list[int]()
    for item in jobs.paced(range(start, start + 4 * length, 4)) if start + 4 * length <= stop else ():
        if not _is_object(target := buffer.follow(item), start + 4 * length - 4, stop):
            targets = []
            break
        targets.append(target)
    return [start + length * size for size in _ITEM_SIZES], targets


def _is_object(target: int, after: int, stop: int) -> bool:
    """Return whether a pointer that is stored at or before `after` could lead to `target`."""
    return after < target <= stop - 4 and target % 4 == 0
