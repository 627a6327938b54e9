"""Everyday changes, written as the `[[step]]`s of a recipe."""

import json
import re
from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any

from msgspec import Struct

from tensorloupe.engine.errors import TensorloupeError
from tensorloupe.engine.text import printable, some

HEADER = "version = 1\n"
_LETTERS = "ijklmn"
_LITERALS = {"(": "[(]", ")": "[)]", **{char: f"({char})" for char in "[]{}*"}}


class Edit(Struct, frozen=True):
    description: str
    entries: dict[str, Any]

    @property
    def text(self) -> str:
        lines = (f"{key} = {_toml(value)}\n" for key, value in self.entries.items())
        return f"\n[[step]]  # {printable(self.description)}\n{''.join(lines)}"


def _toml(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, str) and "\\" in value and "'" not in value and value.isprintable():
        return f"'{value}'"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def replacing(description: str, expression: str, text: str) -> Edit:
    return Edit(description, {"replace": [expression, text.replace("\\", "\\\\")]})


def change_prefix(old: str, new: str) -> Edit:
    words = f"rename {old} to {new}" if old and new else f"strip {old}" if old else f"add the prefix {new}"
    return replacing(words, "^" + re.escape(old), new)


def find_and_replace(expression: str, replacement: str) -> Edit:
    return Edit(f"replace {expression} by {replacement}", {"replace": [expression, replacement]})


def _general(name: str, as_target: bool = False) -> str:
    """A pattern for the same tensor in every layer, or the new name that goes with such a pattern."""
    letters = iter(_LETTERS)

    def segment(text: str) -> str:
        if text.isascii() and text.isdecimal() and (letter := next(letters, None)):
            return f"{{{letter}}}" if as_target else f"{{{letter}=#}}"
        if as_target:
            return re.sub(r"[{}*]", lambda char: f"{{'\\x{ord(char[0]):x}'}}", text)
        return "".join(_LITERALS.get(char, char) for char in text)

    return ".".join(map(segment, name.split(".")))


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(map(_general, names)))


def _described(pattern: str) -> str:
    return pattern.replace("=#", "")


def drop(names: Iterable[str]) -> list[Edit]:
    return [Edit(f"drop {_described(each)}", {"from": each, "drop": True}) for each in _distinct(names)]


def transform(names: Iterable[str], step: str) -> list[Edit]:
    return [Edit(f"{step} of {_described(each)}", {"from": each, "do": step}) for each in _distinct(names)]


def rename(old: str, new: str) -> Edit:
    return Edit(f"rename {old} to {new}", {"from": _general(old), "to": _general(new, True)})


def fuse(names: Sequence[str], new: str) -> Edit:
    if len(sources := _distinct(names)) < 2:
        raise TensorloupeError("Select the two or more tensors of one layer that are to be fused, such as q, k and v.")
    return Edit(
        f"fuse {some(map(_described, sources))}", {"from": sources, "to": _general(new, True), "do": "concat(0)"}
    )


def split(name: str, new: Sequence[str]) -> Edit:
    targets = [_general(each, True) for each in new]
    return Edit(f"split {name} in {len(new)}", {"from": _general(name), "to": targets, "do": f"split({len(new)}, 0)"})


def shift_layers(prefix: str, by: int) -> Edit:
    """`prefix` ends with the dot before the number."""
    before = "".join(_LITERALS.get(char, char) for char in prefix)
    entries = {"from": before + "{i=#}.*", "to": f"{_general(prefix, True)}{{i {'+' if by > 0 else '-'} {abs(by)}}}.*"}
    return Edit(f"renumber {prefix}N to {prefix}N{by:+}", entries)


def line_of(message: str, text: str) -> int | None:
    """The line of a recipe's text, from 0, that a message about it points to."""
    lines = text.splitlines()
    if found := re.search(r"at line ([0-9]+)", message):
        return int(found[1]) - 1
    if found := re.search(r"\b(step|rule|check) ([0-9]+)\b", message):
        starts = (number for number, line in enumerate(lines) if line.replace(" ", "").startswith(f"[[{found[1]}]]"))
        return next((number for number, nth in zip(starts, count(1), strict=False) if nth == int(found[2])), None)
    return len(lines) - 1 if "at end of document" in message else None
