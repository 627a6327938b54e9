"""Steps as TOML, and where they stand in a recipe's text, so that an editor can leave the rest of the text alone."""

import re
import tomllib
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct, structs

from tensorloupe.engine.recipes.loading import parse_as_written
from tensorloupe.engine.recipes.mistakes import RecipeError, part_label
from tensorloupe.engine.recipes.recipe import VERSION, Step
from tensorloupe.engine.support import jobs, toml_files

HEADER = f"version = {VERSION}\n"
_NUMBERED_TABLE = re.compile(r"\s*\[\[\s*(step|rule|check)\s*\]\]")
_END_OF_STEP = re.compile(r"\s*\[\[?\s*(?!step\s*\.)[A-Za-z]")  # Any heading ends a step, except one like [step.set].


class WrittenStep(Struct, frozen=True):
    """A step, with the lines of the text that hold it and nothing else."""

    step: Step
    lines: range | None  # They count from 0. Only a step that is written as a [[step]] table has any.


def as_tables(steps: Iterable[Step]) -> str:
    """Return steps as `[[step]]` tables, to follow `HEADER` or any other recipe's text."""
    lines = []
    for step in steps:
        lines += ["", "[[step]]", *(toml_files.entry(key, value) for key, value in _entries(step).items())]
    return "".join(f"{line}\n" for line in lines)


def as_one_line(steps: Iterable[Step]) -> str:
    """Return steps as a single line of TOML, to follow `HEADER`."""
    return toml_files.entry("step", [_entries(step) for step in steps])


def _entries(step: Step) -> dict[str, Any]:
    """Return the keys of a step that differ from their defaults."""
    default = Step()
    return {
        field.encode_name: getattr(step, field.name)
        for field in structs.fields(Step)
        if getattr(step, field.name) != getattr(default, field.name)
    }


def is_blank(text: str) -> bool:
    """Return whether a recipe's text holds nothing but comments and its version."""
    lines = {line.partition("#")[0].replace(" ", "").strip() for line in text.splitlines()}
    return lines <= {"", f"version={VERSION}"}


def split_at_first_step(text: str) -> tuple[str, str]:
    """Return the text before the first `[[step]]`, and the rest."""
    lines = text.split("\n")
    first = _table_lines(lines).get(part_label("step", 1))
    if first is None:
        return text, ""
    return "".join(f"{line}\n" for line in lines[:first]), "\n".join(lines[first:])


def written_steps(text: str, name: str) -> list[WrittenStep]:
    """Return the steps in a recipe's text. Raises `RecipeError` if it is not TOML, or has an unknown key."""
    if is_blank(text):
        return []
    lines = text.split("\n")
    starts = _table_lines(lines)
    written = []
    for number, step in jobs.paced(enumerate(parse_as_written(text, name).steps, 1)):
        start = starts.get(part_label("step", number))
        written.append(WrittenStep(step, None if start is None else _lines_of(step, lines, start)))
    return written


def count_rules(text: str, name: str) -> int:
    """Return how many rules and renames a recipe's text has outside its steps. Raises as `written_steps` does."""
    return 0 if is_blank(text) else len(list(parse_as_written(text, name).all_rules()))


def _lines_of(step: Step, lines: list[str], start: int) -> range | None:
    """Return the lines of the table that begins at `start`, without the comments after it, if it is this step."""
    stop = start + 1
    for number in range(start + 1, len(lines)):
        if _END_OF_STEP.match(lines[number]):
            break
        if lines[number].strip() and not lines[number].lstrip().startswith("#"):
            stop = number + 1
    # A line inside a string of several lines can look like a heading, so these are parsed to be sure.
    try:
        tables = tomllib.loads("\n".join(lines[start:stop]))
        return range(start, stop) if msgspec.convert(tables, dict[str, list[Step]]) == {"step": [step]} else None
    except ValueError:
        return None


def line_of(error: RecipeError, text: str) -> int | None:
    """Return the line of a recipe's text, from 0, at which an error in it lies, if that is known."""
    if error.line is not None:
        return error.line - 1
    return _table_lines(text.split("\n")).get(error.part or "")


def _table_lines(lines: list[str]) -> dict[str, int]:
    """Return the line of the heading of each step, rule and check, by its label."""
    counts = {"step": 0, "rule": 0, "check": 0}
    starts = {}
    for number, line in enumerate(lines):
        if heading := _NUMBERED_TABLE.match(line):
            table = heading[1]
            counts[table] += 1
            starts[part_label(table, counts[table])] = number
    return starts
