"""The TOML files that hold what Tensorloupe knows: its own, and those in the user's config folder."""

import tomllib
from pathlib import Path
from typing import Any

from tensorloupe.engine.errors import TensorloupeError, from_os

LARGEST = 16 << 20


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > LARGEST:
            raise TensorloupeError(f"{path}: this is too large to be a TOML file of rules. Check the path.")
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise from_os(error, path) from error
    except UnicodeError as error:
        raise TensorloupeError(f"{path}: this is not UTF-8 text. Save it as UTF-8.") from error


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
