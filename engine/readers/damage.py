"""The kinds of damage that many formats share, worded once."""

from collections.abc import Collection, Iterator, Mapping

from tensorloupe.engine.errors import DOWNLOAD_AGAIN, Problem
from tensorloupe.engine.sources.base import Missing
from tensorloupe.engine.sources.file import File
from tensorloupe.engine.text import plural, some


def cut_off(file: File, name: str) -> Missing:
    return Missing(f"{file.path}: the file is cut short before the end of {name}. {DOWNLOAD_AGAIN}")


def cut_short(file: File, full_size: int, names: Collection[str], exact: bool = True) -> Problem:
    short = f"{'' if exact else 'at least '}{plural(full_size - file.size, 'byte')}"
    hit = f", which hits {plural(len(names), 'tensor')}: {some(names)}" if names else ""
    remedy = "Download or copy it again, or export the whole tensors with --select."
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
        yield Problem(message + "Get a sound copy, or export the rest with --drop.", "lost", tuple(faults))
