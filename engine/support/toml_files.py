"""The TOML files that hold what Tensorloupe knows: its own, and those in the user's config folder."""

import tomllib
from pathlib import Path
from typing import Any

from tensorloupe.engine.support.errors import TensorloupeError, from_os
from tensorloupe.engine.support.text import wide_encoding

LARGEST = 16 << 20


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
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise TensorloupeError(f"{origin}: this is not valid TOML: {error}. Mend that line.") from error


def read(path: Path) -> dict[str, Any]:
    return parse(read_text(path), path)


def quoted(text: str) -> str:
    """A TOML string. A regular expression reads best in single quotes, where a backslash stands for itself."""
    if "\\" in text and "'" not in text and text.isprintable():
        return f"'{text}'"
    escaped = (f"\\{char}" if char in '"\\' else char if char.isprintable() else f"\\U{ord(char):08X}" for char in text)
    return f'"{"".join(escaped)}"'
