"""Markers, the words that signatures are written in: part of a tensor's name and, if wanted, a shape.

    attn2.to_{k,v} [*, 768]      layers.20+.mlp      ^conv1.weight$ [64, 3, ...]

A marker matches whole segments anywhere in a name, and takes dots and underscores alike, so one serves every dialect.
"""

import re
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache

from msgspec import Struct

from tensorloupe.engine.core.tensor import Shape
from tensorloupe.engine.support import jobs

MOST_REMEMBERED = 3000  # What is found out about a model with more tensors than this is not kept for the next.
_BATCH = 4096  # This many names are indexed between two breaths.
_NO_DIGITS = str.maketrans("", "", "0123456789")
_WRAPPERS = r"(?:\.(?:module|orig\.mod|model|net|backbone|state\.dict|)){0,6}"


class MarkerMatch(Struct, frozen=True, order=True):
    """A tensor that a marker matches, with the number that stands at each `N` of the marker."""

    name: str
    shape: Shape
    numbers: tuple[int, ...]


class NameIndex:
    """A model's names and shapes, ready to be searched for markers. A length that is not known is 0.

    Attributes:
        text: The names, a line each, with dots for underscores and a dot at both ends.
        outline: The distinct lines without their digits. 90,000 names make a few dozen, so it is quick to search.
    """

    def __init__(self, shapes: Mapping[str, Shape]) -> None:
        self.shapes, self.names = shapes, list(shapes)
        pieces, outlines = [], set()
        for start in range(0, len(self.names), _BATCH):
            batch = self.names[start : start + _BATCH]
            # Editing the joined names is much faster than editing each. A name's own newlines must not start a line.
            joined = "\0".join(batch).replace("\n", " ").replace("_", ".")
            lines = "\n." + joined.replace("\0", ".\n.", len(batch) - 1) + "."
            pieces.append(lines)
            outlines.update(lines.translate(_NO_DIGITS).split("\n"))
            jobs.breathe()
        self.text = "".join(pieces) + "\n"
        self.outline = "\n".join(outlines)
        self._firsts: dict[str, MarkerMatch | None] = {}

    def find(self, marker: str) -> Iterator[MarkerMatch]:
        """Yield every tensor that a marker matches."""
        spellings, shape = parse(marker)
        for spelling in spellings:
            if self._may_have(spelling):
                yield from (match for match in self._matches(spelling) if _shape_matches(match.shape, shape))

    def last_numbers(self, marker: str) -> set[tuple[int, ...]]:
        """Return the distinct last numbers of the tensors that a marker matches. One without numbers gives `()`."""
        spellings, shape = parse(marker)
        if shape is not None or any(spelling.least != (0,) for spelling in spellings):
            return {match.numbers[-1:] for match in self.find(marker)}
        # A layer's number is all that matters here, so its thousands of tensors need not be looked up.
        possible = (spelling for spelling in spellings if self._may_have(spelling))
        return {(int(digits),) for spelling in possible for digits in set(re.findall(spelling.expression, self.text))}

    def _may_have(self, spelling: "Spelling") -> bool:
        return all(word in self.outline for word in spelling.words)

    def first(self, marker: str) -> MarkerMatch | None:
        """Return one tensor that a marker matches, and the same one whatever the order of the keys."""
        if marker not in self._firsts:
            self._firsts[marker] = min(self.find(marker), default=None)
        return self._firsts[marker]

    def _matches(self, spelling: "Spelling") -> Iterator[MarkerMatch]:
        """Yield the tensors whose names match a spelling. The line that a match is on says which tensor it is."""
        line, counted_to = -1, 0
        for match in jobs.paced(re.finditer(spelling.expression, self.text)):
            line += self.text.count("\n", counted_to, match.start() + 1)
            counted_to = match.start() + 1
            numbers = tuple(map(int, match.groups()))
            if all(number >= least for number, least in zip(numbers, spelling.least, strict=True)):
                name = self.names[line]
                yield MarkerMatch(name, self.shapes[name], numbers)


def index_of(shapes: Mapping[str, Shape]) -> NameIndex:
    """Return the index of some shapes by name. The fine-tunes of one model share it, and so its answers."""
    return NameIndex(shapes) if len(shapes) > MOST_REMEMBERED else _remembered(tuple(shapes.items()))


@lru_cache(maxsize=16)
def _remembered(shapes: tuple[tuple[str, Shape], ...]) -> NameIndex:
    return NameIndex(dict(shapes))


class Spelling(Struct, frozen=True):
    """One alternative of a marker's name, compiled.

    Attributes:
        words: Texts that an index's outline must contain for there to be a match.
        expression: The regular expression to search the index's text with. It has a group for each number.
        least: The lowest value that each of those numbers may have.
    """

    words: tuple[str, ...]
    expression: str
    least: tuple[int, ...]


# Each axis has its allowed lengths, or `*` for any. The last may be `...`, for any further axes.
ShapePattern = tuple[frozenset[int] | str, ...]


@cache
def parse(marker: str) -> tuple[tuple[Spelling, ...], ShapePattern | None]:
    """Return a marker's spellings, and its shape pattern if it has one. Raises `ValueError` if it is malformed."""
    name, bracket, shape = marker.partition("[")
    if not name.strip() or name.count("{") != name.count("}") or (bracket and not shape.rstrip().endswith("]")):
        raise ValueError(f'"{marker}" should be a name, then perhaps a shape such as [*, 768]')
    axes = [axis.strip() for axis in shape.rstrip(" ]").split(",") if axis.strip()]
    pattern = tuple(axis if axis in ("*", "...") else frozenset(map(int, axis.split("|"))) for axis in axes)
    return tuple(map(_spelling, _expand(name.strip()))), pattern if bracket else None


def _expand(name: str) -> list[str]:
    """Return every spelling of a name with braces, so that `to_{k,v}` gives `to_k` and `to_v`."""
    before, brace, rest = name.partition("{")
    if not brace:
        return [name]
    options, _, after = rest.partition("}")
    return [before + option + ending for option in options.split(",") for ending in _expand(after)]


def _spelling(name: str) -> Spelling:
    """Compile a name that has no braces."""
    expression = r"\n" + _WRAPPERS if name.startswith("^") else ""
    least = []
    words = ["."]
    for segment in name.strip("^$").replace("_", ".").split("."):
        if segment == "*":
            expression += r"(?:\.[^\n]{0,200})?"
            words.append(".")
        elif segment == "<*>":
            expression += r"\.<[^\n]{1,200}>"
            words[-1] += "<"
            words.append(">.")
        elif segment == "N" or (segment.endswith("+") and segment[:-1].isdecimal()):
            expression += r"\.([0-9]{1,9})"
            least.append(0 if segment == "N" else int(segment[:-1]))
            words[-1] += "."
        else:
            expression += r"\." + re.escape(segment)
            words[-1] += segment.translate(_NO_DIGITS) + "."
    expression += r"(?=\.\n)" if name.endswith("$") else r"(?=\.)"
    return Spelling(tuple(words), expression, tuple(least))


def _shape_matches(shape: Shape, pattern: ShapePattern | None) -> bool:
    if pattern is None:
        return True
    if pattern[-1:] == ("...",):
        pattern, shape = pattern[:-1], shape[: len(pattern) - 1]
    return len(shape) == len(pattern) and all(
        isinstance(allowed, str) or length in allowed for length, allowed in zip(shape, pattern, strict=True)
    )
