"""Numbers, shapes and untrusted text, as people read them."""

import re
from collections.abc import Iterable
from functools import lru_cache
from os import PathLike
from pathlib import PurePath


def printable(text: str) -> str:
    """Return text with an escape in place of each character that could move a cursor, reverse a line or hide."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def printable_lines(text: str) -> str:
    """Return text as `printable` does, but keep its line breaks and expand its tabs."""
    return "\n".join(printable(line.expandtabs(4)) for line in text.splitlines())


def wide_encoding(head: bytes) -> str | None:
    """Return "UTF-16" or "UTF-32" if the first bytes of a file are text in that encoding."""
    if head.startswith((b"\xff\xfe\0\0", b"\0\0\xfe\xff")):
        return "UTF-32"
    has_mark = head.startswith((b"\xff\xfe", b"\xfe\xff"))
    is_spaced_ascii = re.match(rb"\0?([\t\r\n -~]\0){8}", head)
    return "UTF-16" if has_mark or is_spaced_ascii else None


def shorten(text: str, limit: int) -> str:
    """Cut text to at most `limit` characters, with an ellipsis where it was cut."""
    return text if len(text) <= limit else text[: limit - 1] + "…"


def _scaled(number: float, units: tuple[str, ...]) -> str:
    """Return a number with three digits and a unit. Each unit is 1,000 times the one before."""
    for unit in units:
        if number < 999.5 or unit == units[-1]:
            break
        number /= 1000
    return f"{number:.3g} {unit}".strip()


def size_text(size: int) -> str:
    """Return a number of bytes as text such as `2.4 MB`."""
    return _scaled(size, ("B", "kB", "MB", "GB", "TB", "PB"))


def parse_size(text: str) -> int:
    """Return the bytes in a size such as `5GB` or `512MiB`. Raises `ValueError` for any other text."""
    if match := re.fullmatch(r"\s*([0-9]*\.?[0-9]+)\s*([kmgt]?)(i?)b?\s*", text.lower()):
        number, prefix, is_binary = match.groups()
        base = 1024 if is_binary else 1000
        if size := int(float(number) * base ** ["", "k", "m", "g", "t"].index(prefix)):
            return size
    raise ValueError(f"{text} is not a size such as 5GB")


def count_text(count: int) -> str:
    """Return a count as text such as `86.6 M`."""
    return _scaled(count, ("", "k", "M", "B", "T"))


def shape_text(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape)) or "scalar"


def number_text(number: complex | None) -> str:
    """Return an integer in full, any other number to five digits, and a dash for None."""
    if number is None:
        return "–"
    return str(number) if isinstance(number, int) else f"{number:.5g}"


def token_text(token: str | None) -> str:
    """Return a token with the spaces at its ends made visible."""
    if token is None:
        return "(no token)"
    start, end = len(token) - len(token.lstrip(" ")), len(token.rstrip(" "))
    return "␣" * start + token[start:end] + "␣" * (len(token) - max(start, end))


def path_text(path: PathLike[str]) -> str:
    """Return a path as people write it, which `os.fspath` may not do on Windows. Anything else is a `TypeError`."""
    return str(PurePath(path))


def plural(count: int, noun: str) -> str:
    """Return a count with its noun, such as `1 file` or `1,200 files`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: Iterable[str], most: int = 3) -> str:
    """Return the first few names as text such as `a, b, c and 9 more`."""
    listed = list(names)
    shown = ", ".join(shorten(name, 200) or '""' for name in listed[:most])
    return f"{shown} and {len(listed) - most:,} more" if len(listed) > most else shown


_DIGITS = re.compile(r"[0-9]+")
_LONGEST_NUMBER = 90  # In digits. The mark for any longer one would not be ASCII.


def natural(name: str) -> str:
    """Return a sort key that puts 2 before 10, and keeps the names under one dotted prefix together."""
    return "\0".join(map(_natural_segment, name.split(".")))


@lru_cache(maxsize=4096)
def _natural_segment(text: str) -> str:
    """Put a character for its length before each number, so that longer numbers sort later."""

    def with_length(number: re.Match[str]) -> str:
        length_mark = chr(ord(" ") + min(len(number[0]), _LONGEST_NUMBER))
        return f"0{length_mark}{number[0]}"  # The leading digit keeps a number's place among the letters.

    return _DIGITS.sub(with_length, text)
