"""Entries as the rows of a table: what each field shows, and the filter over them."""

import os
import re
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

import msgspec

from tensorloupe.engine.core.location import Location
from tensorloupe.engine.library.entries import LibraryEntry
from tensorloupe.engine.support import spreadsheet

FIELDS: dict[str, Callable[[LibraryEntry], Any]] = {
    "verdict": lambda entry: entry.verdict,
    "path": lambda entry: str(entry.path),
    "kind": lambda entry: entry.identity.kind,
    "family": lambda entry: ", ".join(entry.identity.candidates),
    "title": lambda entry: entry.identity.title,
    "algorithm": lambda entry: entry.identity.algorithm,
    "trigger": lambda entry: entry.trigger_phrase,
    "format": lambda entry: entry.format,
    "parameters": lambda entry: entry.counts and entry.counts.parameters,
    "dtype": lambda entry: entry.counts and (entry.counts.quantisation or next(iter(entry.counts.dtypes), None)),
    "size": lambda entry: entry.size,
    "modified": lambda entry: datetime.fromtimestamp(min(max(entry.modified, 0), 2**32)).isoformat(" ", "minutes"),
    "problems": lambda entry: " ".join(entry.problems),
    "guessed": lambda entry: ", ".join(entry.possible_triggers),
}
_EXACT = ("verdict", "kind", "family", "algorithm")  # so that family:sdxl leaves out the refiner


def word_matches(word: str, path: Location, entry: LibraryEntry | None) -> bool:
    """Whether a word of the filter fits: `family:sdxl` a field, and any other the name, title or trigger."""
    field, colon, wanted = word.lower().partition(":")
    if not (colon and field in FIELDS):
        known = (entry.identity.title, entry.trigger_phrase or "", *entry.possible_triggers) if entry else ()
        return word.lower() in " ".join((str(path), *known)).lower()
    value = str(FIELDS[field](entry) or "").lower() if entry else ""
    if field == "dtype":
        wanted = re.sub("^(b?)fp?(?=[0-9])", r"\1float", wanted)
    return not wanted or (
        wanted in value.split(", ")
        if field in _EXACT
        else re.search(rf"(?<![a-z]){re.escape(wanted)}", value) is not None
    )


def serialise(entries: Sequence[LibraryEntry], suffix: str) -> bytes:
    """As JSON for `.json`, and otherwise as CSV."""
    if suffix == ".json":
        return msgspec.json.encode(entries, enc_hook=lambda path: os.fsencode(path).decode(errors="backslashreplace"))
    return spreadsheet.to_csv(list(FIELDS), ([value(entry) for value in FIELDS.values()] for entry in entries))
