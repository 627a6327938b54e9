"""The errors, problems and missing sources for the kinds of damage that many formats share."""

import struct
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager

from msgspec import Struct

from tensorloupe.engine.core.sources.base import Missing, Source
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, Option, Problem, TensorloupeError
from tensorloupe.engine.support.text import plural, some

# A value of the wrong type raises one of these wherever it is first used. A reader calls such an exception a fault.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError, struct.error)

DROP = Option("drop")
SELECT = Option("select")

UPGRADE = "Try a newer Tensorloupe, or save the model in another form with the program that wrote it."
GATHER = "Load the checkpoint in the code that trained it, and save a full state dict."
EXPORT_CLEAN_COPY = "Export it for a clean copy."
ASK_AUTHOR = "Ask its author for a sound copy."
_LONGEST_PADDING = 1 << 16


class Unsupported(ValueError):
    """A version or a type that Tensorloupe does not know. The file may well be sound."""

    def __init__(self, what: str) -> None:
        super().__init__(f"{what} is not known to Tensorloupe")


class TensorFault(ValueError):
    """An error that costs only one tensor, so that the reader goes on to the others."""

    def __init__(self, error: TensorloupeError) -> None:
        super().__init__(error.cause)
        self.error = error


class Extent(Struct, order=True, gc=False):
    """The offsets between which a header says that a tensor's bytes lie."""

    begin: int
    end: int
    name: str


def describe(fault: Exception) -> str:
    """Return a clause that says what a fault is. The text of Python's own exceptions would mean nothing to a user."""
    return str(fault) if type(fault) in (ValueError, Unsupported) else "it is described wrongly"


@contextmanager
def parsing(file: Blob, part: str) -> Iterator[None]:
    """Turn a fault in the `with` block into a `TensorloupeError` that names a part of the file, such as its header."""
    try:
        yield
    except Unsupported as fault:
        raise TensorloupeError(f"{part} cannot be read: {fault}.", UPGRADE, where=file.path) from fault
    except MALFORMED as fault:
        raise TensorloupeError(f"{part} is damaged: {describe(fault)}.", DOWNLOAD_AGAIN, where=file.path) from fault


@contextmanager
def parsing_whole(file: Blob, part: str) -> Iterator[None]:
    """Do as `parsing` does, for a part that is of no use if the file ends in it."""
    try:
        with parsing(file, part):
            yield
    except EOFError as fault:
        raise TensorloupeError(f"{part} is cut short.", DOWNLOAD_AGAIN, where=file.path) from fault


def cut_off(file: Blob, name: str) -> Missing:
    """Return the source of a tensor whose bytes reach past the end of the file."""
    return Missing(f"the file is cut short before the end of {name}.", DOWNLOAD_AGAIN, str(file.path))


def unreadable(file: Blob, name: str, fault: Exception) -> Missing:
    """Return the source of a tensor that a fault keeps from being read."""
    error = _as_error(file, fault)
    return Missing(f"{name} cannot be read: {error.cause}", error.remedy, error.where)


def missing_part(tensor: Tensor) -> Missing | None:
    """Return the first of a tensor's sources that is missing, if any is."""
    return next((leaf for leaf in tensor.source.leaves() if isinstance(leaf, Missing)), None)


def file_of(source: Source) -> str | None:
    """Return the path of the first file that a source reads from, for an error's `where`."""
    return next((str(leaf.path) for leaf in source.leaves() if isinstance(leaf, Blob)), None)


def lost_tensors(missing: Missing, names: Collection[str]) -> Problem:
    """Return the problem of the tensors that need a missing source."""
    cause = f"{missing.cause} That affects {some(names)}."
    return Problem(cause, missing.remedy, missing.where, "lost", tuple(names), missing.options)


def cut_short(file: Blob, full_size: int, names: Collection[str], exact: bool = True) -> Problem:
    """Return the problem of a truncated file.

    Args:
        file: The file as it is.
        full_size: The number of bytes that it should have.
        names: The tensors that are not whole.
        exact: False if `full_size` is only a lower bound.
    """
    shortfall = plural(full_size - file.size, "byte")
    if not exact:
        shortfall = f"at least {shortfall}"
    cause = f"the file is cut short by {shortfall}"
    if names:
        cause += f", which affects {plural(len(names), 'tensor')}: {some(names)}"
    remedy = "Download or copy it again, or export only the whole tensors."
    options = (SELECT, DROP) if names else (SELECT,)
    return Problem(f"{cause}.", remedy, str(file.path), "lost", tuple(names), options)


def trailing(file: Blob, end: int) -> Problem:
    """Return the problem of a file that goes on after `end`, where its last tensor ends."""
    cause = f"the file has {plural(file.size - end, 'trailing byte')} after its last tensor."
    return Problem(cause, EXPORT_CLEAN_COPY, str(file.path), "excess")


def start_of_padding(file: Blob, stop: int) -> int:
    """Return where the zeros start that come just before `stop`, as far as a writer may have added them to align."""
    start = max(0, stop - _LONGEST_PADDING)
    return start + len(file.read(start, stop - start).rstrip(b"\0"))


def unless_padded(file: Blob, end: int) -> Iterator[Problem]:
    """Yield a problem if anything but padding follows `end`, where a file should end."""
    if end < file.size and end < start_of_padding(file, file.size):
        yield trailing(file, end)


def wrong_size(file: Blob, full_size: int, tensors: Iterable[Tensor], padding: int = 0) -> Iterator[Problem]:
    """Yield a problem if a file is shorter than `full_size`, or is longer by more than `padding` bytes."""
    if full_size > file.size:
        yield cut_short(file, full_size, [tensor.name for tensor in tensors if tensor.missing])
    elif full_size + padding < file.size:
        yield trailing(file, full_size + padding)


def unreadable_record(file: Blob, start: int, reason: str, remedy: str = DOWNLOAD_AGAIN) -> Problem:
    """Return the problem of a file in which an object that was appended at `start` cannot be read."""
    cause = f"what was appended at byte {start:,} cannot be read: {reason}."
    remedy = f"{remedy} Or select the tensors that are listed, and export those."
    return Problem(cause, remedy, str(file.path), "lost", options=(SELECT,))


def unreadable_tensors(file: Blob, faults: Mapping[str, Exception]) -> Iterator[Problem]:
    """Yield the problems of the tensors that have faults. Tensors with the same remedy share one problem."""
    names_by_remedy = defaultdict(list)
    for name, fault in jobs.paced(faults.items()):
        names_by_remedy[_as_error(file, fault).remedy].append(name)
    for remedy, names in names_by_remedy.items():
        first_error = _as_error(file, faults[names[0]])
        others = f" (nor can {plural(len(names) - 1, 'other')})" if len(names) > 1 else ""
        yield Problem(
            f"the tensor {some(names[:1])} cannot be read{others}: {first_error.cause}",
            f"{remedy} Any other tensors can still be exported.",
            first_error.where,
            "lost",
            tuple(names),
            (DROP,),
        )


def _as_error(file: Blob, fault: Exception) -> TensorloupeError:
    """Return the cause, the remedy and the place of one tensor's fault."""
    if isinstance(fault, TensorFault):
        return fault.error
    remedy = UPGRADE if isinstance(fault, Unsupported) else "Get a sound copy."
    return TensorloupeError(f"{describe(fault)}.", remedy, where=file.path)


def overlaps(file: Blob, extents: Iterable[Extent]) -> Iterator[Problem]:
    """Yield a problem if any tensors claim the same bytes."""
    overlapping: dict[str, None] = {}
    furthest = Extent(0, 0, "")
    for extent in jobs.paced(sorted(extents)):
        if extent.begin < furthest.end and extent.end > extent.begin:
            overlapping |= dict.fromkeys((furthest.name, extent.name))
        if extent.end > furthest.end:
            furthest = extent
    if overlapping:
        cause = f"the offsets of {some(overlapping)} overlap, so their values cannot be trusted."
        yield Problem(cause, DOWNLOAD_AGAIN, str(file.path), "ambiguous", tuple(overlapping))


def repeated_members(file: Blob, names: Iterable[str]) -> Iterator[Problem]:
    """Yield a problem if a file holds several members or tensors under one name."""
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        cause = f"it holds {some(repeated)} more than once, and programs differ in which they take."
        yield Problem(cause, ASK_AUTHOR, str(file.path), "ambiguous")
