"""Entries as the rows of a table: what each field shows, and the filter over them."""

import os
import re
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

import msgspec

from tensorloupe.engine.core.location import Location
from tensorloupe.engine.library.entries import LibraryEntry
from tensorloupe.engine.probes.identity import Identity
from tensorloupe.engine.probes.summary import kind_in_words, kind_spellings
from tensorloupe.engine.support import spreadsheet


def _families(identity: Identity) -> str:
    """Return the families that a model may be of or, for one that has none, every architecture that fits."""
    return ", ".join(identity.candidates or [name.partition("/")[2] for name in identity.architectures])


FIELDS: dict[str, Callable[[LibraryEntry], Any]] = {
    "verdict": lambda entry: entry.verdict,
    "path": lambda entry: str(entry.path),
    "kind": lambda entry: entry.identity.kind,
    "family": lambda entry: _families(entry.identity),
    "title": lambda entry: entry.identity.title,
    "algorithm": lambda entry: entry.identity.algorithm,
    "trigger": lambda entry: entry.trigger_phrase,
    "format": lambda entry: entry.format,
    "parameters": lambda entry: entry.counts and entry.counts.parameters,
    "dtype": lambda entry: entry.counts and entry.counts.main_dtype,
    "size": lambda entry: entry.size,
    "modified": lambda entry: datetime.fromtimestamp(min(max(entry.modified, 0), 2**32)).isoformat(" ", "minutes"),
    "problems": lambda entry: " ".join(entry.problems),
    "guessed": lambda entry: ", ".join(entry.possible_triggers),
    "name": lambda entry: entry.side.name or entry.name,
    "base": lambda entry: entry.side.base,
    "revision": lambda entry: ", ".join(entry.revisions),
    "blob": lambda entry: "orphaned" if entry.is_orphan else None,
}
# These fields match only whole values, so that family:sdxl leaves out sdxl-refiner.
_EXACT = ("verdict", "family", "algorithm")


def word_matches(word: str, path: Location, entry: LibraryEntry | None) -> bool:
    """Return whether a model matches one word of the filter.

    Args:
        word: A field and a value, such as `family:sdxl`, or text to find in the path, names, title, kind and triggers.
        path: The model's path.
        entry: Its entry, or None if it has not been read yet.
    """
    field, colon, wanted = word.lower().partition(":")
    if colon and field in FIELDS:
        return _field_matches(field, wanted, entry)
    texts = [str(path)]
    if entry:
        texts += [
            entry.name,
            entry.side.name,
            entry.side.base,
            entry.identity.title,
            kind_in_words(entry.identity),
            entry.trigger_phrase or "",
            *entry.possible_triggers,
        ]
    return word.lower() in " ".join(texts).lower()


def _field_matches(field: str, wanted: str, entry: LibraryEntry | None) -> bool:
    if not wanted:
        return True
    if wanted.startswith("=") and entry:  # This asks for a whole cell, with underscores for its spaces.
        cell = kind_in_words(entry.identity) if field == "kind" else str(FIELDS[field](entry) or "")
        return wanted[1:] == cell.lower().replace(" ", "_")
    if field == "kind":
        return entry is not None and wanted in kind_spellings(entry.identity)
    value = str(FIELDS[field](entry) or "").lower() if entry else ""
    if field in _EXACT:
        return wanted in value.split(", ")
    if field == "dtype":
        wanted = re.sub("^(b?)fp?(?=[0-9])", r"\1float", wanted)  # This spells out fp16, f16 and bf16.
    return re.search(rf"(?<![a-z]){re.escape(wanted)}", value) is not None


def serialise(entries: Sequence[LibraryEntry], suffix: str) -> bytes:
    """Return the bytes of a file of entries: JSON for the suffix `.json`, and otherwise CSV."""
    if suffix == ".json":
        return msgspec.json.encode(
            entries, enc_hook=lambda path: os.fsencode(str(path)).decode(errors="backslashreplace")
        )
    return spreadsheet.to_csv(list(FIELDS), ([value(entry) for value in FIELDS.values()] for entry in entries))
