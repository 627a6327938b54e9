"""Reading TOML files, whether Tensorloupe's own or the user's, and writing values as TOML."""

import re
import tomllib
from pathlib import Path
from typing import Any

from tensorloupe.engine.support.errors import TensorloupeError, from_os
from tensorloupe.engine.support.text import wide_encoding

LARGEST = 16 << 20


class InvalidToml(TensorloupeError):
    """A text is not TOML. `line` is the line at fault, from 1."""

    def __init__(self, reason: str, line: int, where: object) -> None:
        super().__init__(f"this is not valid TOML: {reason}.", "Mend that line.", where=where)
        self.reason, self.line = reason, line


def read_text(path: Path) -> str:
    """Return the text of a recipe, a signature file or a list, which must be UTF-8."""
    try:
        if path.stat().st_size > LARGEST:
            raise TensorloupeError("this is too large to be a text file of rules.", "Check the path.", where=path)
        data = path.read_bytes()
    except OSError as error:
        raise from_os(error, path) from error
    if encoding := wide_encoding(data):
        raise TensorloupeError(f"this is {encoding} text.", "Save it as UTF-8.", where=path)
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeError as error:
        raise TensorloupeError("this is not UTF-8 text.", "Save it as UTF-8.", where=path) from error


def parse(text: str, origin: object) -> dict[str, Any]:
    """Return the table in a TOML text, or raise `InvalidToml` with `origin` as its place."""
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        # Before Python 3.14, tomllib gives the line only in its message, and none at the end of the text.
        position = re.search(r"\(at line ([0-9]+), column [0-9]+\)$", str(error))
        line = int(position[1]) if position else len(text.splitlines())
        raise InvalidToml(str(error), line, origin) from error


def read(path: Path) -> dict[str, Any]:
    """Return the table in a TOML file."""
    return parse(read_text(path), path)


def inline(value: Any) -> str:
    """Return a string, a number, a boolean, or a list or dict of those, as TOML on one line."""
    match value:
        case str():
            return quoted(value)
        case bool():
            return "true" if value else "false"
        case list() | tuple():
            return f"[{', '.join(map(inline, value))}]"
        case dict():
            return f"{{ {', '.join(entry(key, item) for key, item in value.items())} }}"
    return repr(value)


def entry(key: str, value: Any) -> str:
    """Return `key = value` as TOML, with the key in quotes if it needs them."""
    is_bare = re.fullmatch(r"[A-Za-z0-9_-]+", key)
    return f"{key if is_bare else quoted(key)} = {inline(value)}"


def quoted(text: str) -> str:
    """Return a TOML string. A regular expression gets single quotes, where a backslash stands for itself."""
    if "\\" in text and "'" not in text and text.isprintable():
        return f"'{text}'"
    return f'"{"".join(map(_escaped, text))}"'


def _escaped(char: str) -> str:
    if char in '"\\':
        return f"\\{char}"
    return char if char.isprintable() else f"\\U{ord(char):08X}"
