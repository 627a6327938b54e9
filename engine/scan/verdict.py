"""The result of a scan."""

from msgspec import Struct

from tensorloupe.engine.core.findings import Level, ScanFinding
from tensorloupe.engine.core.location import Location

MEANINGS: dict[Level, str] = {
    "safe": "It holds only data. Loading it runs no code.",
    "unverified": "Loading it would run code that is not known to be harmless. That is common in honest files, so "
    "load it only if you trust its author, or export just the weights.",
    "unreadable": "It could not be read to the end, so nothing can be promised about it. Do not load it elsewhere.",
    "dangerous": "Loading it in its own library would run the calls below on your computer. Nothing has been run "
    "here, and you can still export just the weights.",
}


class Verdict(Struct, frozen=True):
    """What the scan concludes about one model, and the findings that it rests on."""

    path: Location
    verdict: Level
    findings: tuple[ScanFinding, ...]  # The worst come first.
    not_inspected: tuple[str, ...] = ()  # Each is a path from the model's folder, with forward slashes.
    second_opinion: str | None = None  # This is picklescan's opinion, if there is a pickle.
    summary: str | None = None  # This says whose classes an unverified model names, if they are well known.
