"""The result of a scan."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from msgspec import Struct

Level = Literal["safe", "unverified", "unreadable", "dangerous"]
LEVELS: tuple[Level, ...] = ("safe", "unverified", "unreadable", "dangerous")  # the worst comes last

MEANINGS: dict[Level, str] = {
    "safe": "It holds only data. Loading it runs no code.",
    "unverified": "Loading it would run code that is not known to be harmless. That is common in honest files, so "
    "load it only if you trust its author, or export just the weights.",
    "unreadable": "It could not be read to the end, so nothing can be promised about it. Do not load it elsewhere.",
    "dangerous": "Loading it in PyTorch would run the calls below on your computer. Nothing has been run here, and "
    "you can still export just the weights.",
}


class Finding(Struct, frozen=True):
    level: Level
    name: str  # the class or function, or else the file
    reason: str
    call: str | None = None  # as pseudo-code
    where: str = ""


class Verdict(Struct, frozen=True):
    path: Path
    verdict: Level
    findings: tuple[Finding, ...]  # worst first
    not_inspected: tuple[Path, ...] = ()
    second_opinion: str | None = None  # picklescan's, where there is a pickle


def worst(levels: Iterable[Level]) -> Level:
    return max(levels, key=LEVELS.index, default="safe")
