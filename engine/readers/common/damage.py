"""The kinds of damage that many formats share, worded once."""

import struct
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager

from tensorloupe.engine.core.sources.base import Missing
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, Option, Problem, TensorloupeError
from tensorloupe.engine.support.text import plural, some

# What a value of the wrong kind raises, wherever it is first used.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError, struct.error)

DROP, SELECT = Option("drop"), Option("select")
UPGRADE = "Try a newer Tensorloupe, or save the model in another form with the program that wrote it."
GATHER = "Load the checkpoint in the code that trained it, and save a full state dict."


class SpreadOverRanks(Missing, frozen=True, gc=False):
    """The source of a DTensor or a ShardedTensor, of which a file holds only its own rank's piece."""


class Unsupported(ValueError):
    """A version or a type that Tensorloupe does not know. The file may well be sound."""

    def __init__(self, what: str) -> None:
        super().__init__(f"{what} is not known to Tensorloupe")


def cause(error: Exception) -> str:
    return str(error) if type(error) in (ValueError, Unsupported) else "it is described wrongly"


@contextmanager
def parsing(file: Blob, part: str) -> Iterator[None]:
    try:
        yield
    except Unsupported as error:
        raise TensorloupeError(f"{part} cannot be read: {error}.", UPGRADE, where=file.path) from error
    except MALFORMED as error:
        raise TensorloupeError(f"{part} is damaged: {cause(error)}.", DOWNLOAD_AGAIN, where=file.path) from error


def cut_off(file: Blob, name: str) -> Missing:
    return Missing(f"the file is cut short before the end of {name}.", DOWNLOAD_AGAIN, str(file.path))


def cut_short(file: Blob, full_size: int, names: Collection[str], exact: bool = True) -> Problem:
    short = f"{'' if exact else 'at least '}{plural(full_size - file.size, 'byte')}"
    hit = f", which hits {plural(len(names), 'tensor')}: {some(names)}" if names else ""
    remedy = "Download or copy it again, or export only the whole tensors."
    options = (SELECT, DROP) if names else (SELECT,)
    return Problem(
        f"{file.path}: the file is cut short by {short}{hit}. {remedy}",
        kind="lost",
        tensors=tuple(names),
        options=options,
    )


def trailing(file: Blob, end: int) -> Problem:
    extra = plural(file.size - end, "trailing byte")
    return Problem(
        f"{file.path}: the file has {extra} after its last tensor. Export it for a clean copy.", kind="excess"
    )


def unreadable_record(file: Blob, start: int, fault: str, remedy: str = DOWNLOAD_AGAIN) -> Problem:
    """Return the problem of a file in which an object that was appended at `start` cannot be read."""
    message = f"{file.path}: what was appended at byte {start:,} cannot be read: {fault}. {remedy}"
    return Problem(
        f"{message} Or select the tensors that are listed, and export those.", kind="lost", options=(SELECT,)
    )


def unreadable(file: Blob, name: str, fault: Exception) -> Missing:
    """Return the source of a tensor that `fault` keeps from being read."""
    remedy = UPGRADE if isinstance(fault, Unsupported) else DOWNLOAD_AGAIN
    return Missing(f"{name} cannot be read: {cause(fault)}.", remedy, str(file.path))


def unreadable_tensors(file: Blob, faults: Mapping[str, Exception]) -> Iterator[Problem]:
    """Yield one problem for the tensors that are damaged, and one for those of a type that is not known."""
    unsupported = [name for name, fault in faults.items() if isinstance(fault, Unsupported)]
    damaged = [name for name, fault in faults.items() if not isinstance(fault, Unsupported)]
    for names, remedy in ((damaged, "Get a sound copy."), (unsupported, UPGRADE)):
        if names:
            others = f" (nor can {plural(len(names) - 1, 'other')})" if len(names) > 1 else ""
            message = f"{file.path}: the tensor {some(names[:1])} cannot be read{others}: {cause(faults[names[0]])}."
            yield Problem(
                f"{message} {remedy} Any other tensors can still be exported.",
                kind="lost",
                tensors=tuple(names),
                options=(DROP,),
            )


def wrong_size(file: Blob, full_size: int, tensors: Iterable[Tensor], padding: int = 0) -> Iterator[Problem]:
    if full_size > file.size:
        yield cut_short(file, full_size, [tensor.name for tensor in tensors if tensor.missing])
    elif full_size + padding < file.size:
        yield trailing(file, full_size + padding)


def overlaps(file: Blob, ranges: Iterable[tuple[int, int, str]]) -> Iterator[Problem]:
    overlapping: dict[str, None] = {}
    reached, last = 0, ""
    for begin, end, name in jobs.paced(sorted(ranges)):
        if begin < reached and end > begin:
            overlapping |= dict.fromkeys((last, name))
        if end > reached:
            reached, last = end, name
    if overlapping:
        message = f"{file.path}: the offsets of {some(overlapping)} overlap, so their values cannot be trusted. "
        yield Problem(message + DOWNLOAD_AGAIN, kind="ambiguous", tensors=tuple(overlapping))


def repeated_members(file: Blob, names: Iterable[str]) -> Iterator[Problem]:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        message = f"{file.path}: it holds {some(repeated)} more than once, and programs differ in which they take. "
        yield Problem(message + "Ask its author for a sound copy.", kind="ambiguous")
