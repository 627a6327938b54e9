"""What a scan for code finds, and how bad each finding is."""

from typing import Literal

from msgspec import Struct

Level = Literal["safe", "unverified", "unreadable", "dangerous"]
LEVELS: tuple[Level, ...] = ("safe", "unverified", "unreadable", "dangerous")  # The worst comes last.


class ScanFinding(Struct, frozen=True):
    """One reason why a model is not known to be safe to load."""

    level: Level
    name: str  # This is the class or function concerned, or else the file.
    reason: str
    call: str | None = None  # This shows the call as pseudo-code.
    where: str = ""
    library: str | None = None  # This is the well-known library that an unverified class is named after.
