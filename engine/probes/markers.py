"""Markers, the words that signatures are written in: part of a tensor's name and, if wanted, a shape.

    attn2.to_{k,v} [*, 768]      layers.20+.mlp      ^conv1.weight$ [64, 3, ...]

A marker matches whole segments anywhere in a name, and takes dots and underscores alike, so one serves every dialect.
"""

import re
from collections.abc import Iterator, Mapping
from functools import cache

from msgspec import Struct

from tensorloupe.engine.support import jobs

Shape = tuple[int, ...]  # 0 where a length is not known

_NO_DIGITS = str.maketrans("", "", "0123456789")
_WRAPPERS = r"(?:\.(?:module|orig\.mod|model|net|backbone|state\.dict|)){0,6}"


class MarkerMatch(Struct, frozen=True, order=True):
    name: str
    shape: Shape
    numbers: tuple[int, ...]


class NameIndex:
    """A model's names and shapes, ready to be searched."""

    def __init__(self, shapes: Mapping[str, Shape]) -> None:
        self.shapes, self.names = shapes, list(shapes)
        pieces, outlines = [], set()
        for start in range(0, len(self.names), 4096):
            lines = "\0".join(self.names[start : start + 4096]).replace("\n", " ").replace("_", ".")
            pieces.append("\n." + lines.replace("\0", ".\n.", min(4096, len(self.names) - start) - 1) + ".")
            outlines.update(pieces[-1].translate(_NO_DIGITS).split("\n"))
            jobs.breathe()
        self.text = "".join(pieces) + "\n"
        self.outline = "\n".join(outlines)  # without numbers, 90,000 names are a few dozen

    def find(self, marker: str) -> Iterator[MarkerMatch]:
        spellings, shape = parse(marker)
        for spelling in spellings:
            if all(word in self.outline for word in spelling.words):
                yield from (match for match in self._matches(spelling) if _fits(match.shape, shape))

    def first(self, marker: str) -> MarkerMatch | None:
        """The same one whatever the order of the keys."""
        return min(self.find(marker), default=None)

    def _matches(self, spelling: "Spelling") -> Iterator[MarkerMatch]:
        line, reached = -1, 0
        for found in jobs.paced(re.finditer(spelling.expression, self.text)):
            line, reached = line + self.text.count("\n", reached, found.start() + 1), found.start() + 1
            numbers = tuple(map(int, found.groups()))
            if all(number >= least for number, least in zip(numbers, spelling.least, strict=True)):
                yield MarkerMatch(self.names[line], self.shapes[self.names[line]], numbers)


class Spelling(Struct, frozen=True):
    words: tuple[str, ...]  # what the outline must contain
    expression: str
    least: tuple[int, ...]  # for each number


ShapePattern = tuple[frozenset[int] | str, ...]


@cache
def parse(marker: str) -> tuple[tuple[Spelling, ...], ShapePattern | None]:
    name, bracket, shape = marker.partition("[")
    if not name.strip() or name.count("{") != name.count("}") or (bracket and not shape.rstrip().endswith("]")):
        raise ValueError(f'"{marker}" should be a name, then perhaps a shape such as [*, 768]')
    axes = [axis.strip() for axis in shape.rstrip(" ]").split(",") if axis.strip()]
    pattern = tuple(axis if axis in ("*", "...") else frozenset(map(int, axis.split("|"))) for axis in axes)
    return tuple(map(_spelling, _expand(name.strip()))), pattern if bracket else None


def _expand(name: str) -> list[str]:
    before, brace, rest = name.partition("{")
    options, _, after = rest.partition("}")
    return [before + option + end for option in options.split(",") for end in _expand(after)] if brace else [name]


def _spelling(name: str) -> Spelling:
    expression, least, words = r"\n" + _WRAPPERS if name.startswith("^") else "", [], ["."]
    for segment in name.strip("^$").replace("_", ".").split("."):
        if segment == "*":
            expression += r"(?:\.[^\n]{0,200})?"
            words.append(".")
        elif segment == "N" or (segment.endswith("+") and segment[:-1].isdecimal()):
            expression += r"\.([0-9]{1,9})"
            least.append(0 if segment == "N" else int(segment[:-1]))
            words[-1] += "."
        else:
            expression += r"\." + re.escape(segment)
            words[-1] += segment.translate(_NO_DIGITS) + "."
    return Spelling(tuple(words), expression + (r"(?=\.\n)" if name.endswith("$") else r"(?=\.)"), tuple(least))


def _fits(shape: Shape, pattern: ShapePattern | None) -> bool:
    if pattern is None:
        return True
    if pattern[-1:] == ("...",):
        pattern, shape = pattern[:-1], shape[: len(pattern) - 1]
    return len(shape) == len(pattern) and all(
        isinstance(allowed, str) or length in allowed for length, allowed in zip(shape, pattern, strict=True)
    )
