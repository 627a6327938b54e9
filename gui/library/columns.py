"""The library's columns, other than the two that depend on what the library is showing."""

import re
from collections.abc import Callable
from typing import Any

from tensorloupe.engine.api.core import LEVELS
from tensorloupe.engine.api.library import FIELDS, kind_in_words
from tensorloupe.engine.api.text import count_text, size_text
from tensorloupe.gui.files.tree import FileItem
from tensorloupe.gui.widgets.labels import capitalised
from tensorloupe.gui.widgets.records import Column, muted


def _field_column(
    title: str, field: str, width: str, text: Callable[[Any], str] = str, **options: Any
) -> Column[FileItem]:
    """Return a column for one of the engine's `FIELDS`. `text` formats a value, and `options` are `Column`'s."""

    def value(item: FileItem) -> Any:
        if item.entry is None:
            return None
        return FIELDS[field](item.entry) or None

    def cell(item: FileItem) -> str:
        shown = value(item)
        return "" if shown is None else text(shown)

    return Column(title, cell, value, width, **options)


def _remark(item: FileItem) -> str:
    """Return the most important thing to say about a model: a dangerous call, a problem, or its trigger phrase."""
    entry = item.entry
    if entry is None:
        return ""
    if entry.verdict == "dangerous":
        return f"Calls {entry.findings[0].name}"
    if entry.problems:
        return capitalised(entry.causes[0])
    if entry.is_orphan:
        return "Orphaned: no model uses it"
    if entry.trigger_phrase:
        return entry.trigger_phrase
    if entry.possible_triggers:
        return f"{', '.join(entry.possible_triggers)} (a guess)"
    return ""


def _remark_hint(item: FileItem) -> str:
    """Return the remark's tooltip, which gives a problem with its remedy."""
    if item.entry and item.entry.problems and item.entry.verdict != "dangerous":
        return item.entry.problems[0]
    return _remark(item)


def _remark_colour(item: FileItem) -> str | None:
    return "dangerous" if item.entry and (item.entry.problems or item.entry.verdict == "dangerous") else None


def _revisions(listed: str) -> str:
    """Return the first of a list of revisions, and the number of the others."""
    first, *others = re.split(r", (?![^(]*\))", listed)
    return f"{first} +{len(others)}" if others else first


VERDICT_COLUMN = Column[FileItem](
    "Verdict",
    text=lambda item: item.entry.verdict.capitalize() if item.entry else "",
    key=lambda item: LEVELS.index(item.entry.verdict) if item.entry else None,
    width="Unreadable",
    colour=lambda item: item.entry.verdict if item.entry else "muted",
    icon=lambda item: item.entry.verdict if item.entry else "pending",
)
FACT_COLUMNS = [
    Column("Kind", lambda item: kind_in_words(item.entry.identity) if item.entry else "", width="Language model"),
    _field_column("Family", "family", "hunyuan-video"),
    _field_column("Format", "format", "safetensors", needs=1000, colour=muted),
    _field_column("Params", "parameters", "88.8 M", count_text, numeric=True),
    _field_column("Dtype", "dtype", "GPTQ 4-bit", needs=1200, colour=muted),
    _field_column("Size", "size", "88.8 MB", size_text, numeric=True),
    _field_column(
        "Modified", "modified", "8888-88-88", lambda time: time[: len("YYYY-MM-DD")], needs=1340, colour=muted
    ),
    Column("Problem or trigger", _remark, width="ink wash, monochrome, mist", hint=_remark_hint, colour=_remark_colour),
    _field_column("Revision", "revision", "8888888 (main) +8", _revisions, colour=muted),
]
