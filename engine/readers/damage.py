"""The kinds of damage that many formats share, worded once."""

import struct
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager

from tensorloupe.engine import jobs
from tensorloupe.engine.errors import DOWNLOAD_AGAIN, Problem, TensorloupeError
from tensorloupe.engine.sources.base import Missing
from tensorloupe.engine.sources.file import File
from tensorloupe.engine.tensor import Tensor
from tensorloupe.engine.text import plural, some

# What a value of the wrong kind raises, wherever it is first used.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError, struct.error)


def cause(error: Exception) -> str:
    return str(error) if type(error) is ValueError else "it is described wrongly"


@contextmanager
def parsing(file: File, part: str) -> Iterator[None]:
    try:
        yield
    except MALFORMED as error:
        raise TensorloupeError(f"{file.path}: {part} is damaged: {cause(error)}. {DOWNLOAD_AGAIN}") from error


def cut_off(file: File, name: str) -> Missing:
    return Missing(f"{file.path}: the file is cut short before the end of {name}. {DOWNLOAD_AGAIN}")


def cut_short(file: File, full_size: int, names: Collection[str], exact: bool = True) -> Problem:
    short = f"{'' if exact else 'at least '}{plural(full_size - file.size, 'byte')}"
    hit = f", which hits {plural(len(names), 'tensor')}: {some(names)}" if names else ""
    remedy = "Download or copy it again, or select the whole tensors and export those (--select)."
    return Problem(f"{file.path}: the file is cut short by {short}{hit}. {remedy}", "lost", tuple(names))


def trailing(file: File, end: int) -> Problem:
    extra = plural(file.size - end, "trailing byte")
    return Problem(f"{file.path}: the file has {extra} after its last tensor. Export it for a clean copy.", "excess")


def unreadable_tensors(file: File, faults: Mapping[str, str]) -> Iterator[Problem]:
    """One problem for all the tensors that cannot be read, given the cause for each."""
    if faults:
        name, cause = next(iter(faults.items()))
        others = f" (nor can {plural(len(faults) - 1, 'other')})" if len(faults) > 1 else ""
        message = f"{file.path}: the tensor {some([name])} cannot be read{others}: {cause}. "
        yield Problem(
            message + "Get a sound copy, or leave that out and export the rest (--drop).", "lost", tuple(faults)
        )


def wrong_size(file: File, full_size: int, tensors: Iterable[Tensor], padding: int = 0) -> Iterator[Problem]:
    if full_size > file.size:
        yield cut_short(file, full_size, [tensor.name for tensor in tensors if tensor.missing])
    elif full_size + padding < file.size:
        yield trailing(file, full_size + padding)


def overlaps(file: File, ranges: Iterable[tuple[int, int, str]]) -> Iterator[Problem]:
    overlapping: dict[str, None] = {}
    reached, last = 0, ""
    for begin, end, name in jobs.paced(sorted(ranges)):
        if begin < reached and end > begin:
            overlapping |= dict.fromkeys((last, name))
        if end > reached:
            reached, last = end, name
    if overlapping:
        message = f"{file.path}: the offsets of {some(overlapping)} overlap, so their values cannot be trusted. "
        yield Problem(message + DOWNLOAD_AGAIN, "ambiguous", tuple(overlapping))


def repeated_members(file: File, names: Iterable[str]) -> Iterator[Problem]:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        message = f"{file.path}: it holds {some(repeated)} more than once, and programs differ in which they take. "
        yield Problem(message + "Ask its author for a sound copy.", "ambiguous")
