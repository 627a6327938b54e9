"""What the window remembers between runs, in the platform's config folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PySide6.QtCore import QSettings

from tensorloupe.engine.api.core import user_folder

MOST_RECENT = 12


def _store() -> QSettings:
    return QSettings(str(user_folder("window.ini")), QSettings.Format.IniFormat)


def recall(key: str, default: Any) -> Any:
    """Return a stored setting, or `default` if no value of the same type is stored."""
    value = _store().value(key)
    if isinstance(default, list) and isinstance(value, str):
        return [value]  # An INI file stores a list of one as a plain string.
    return value if isinstance(value, type(default)) else default


def remember(**values: Any) -> None:
    store = _store()
    for key, value in values.items():
        store.setValue(key, value)


def recent() -> list[Path]:
    """Return the paths that were opened last, newest first."""
    return [Path(path) for path in recall("recent", [])]


def add_recent(paths: Sequence[Path]) -> None:
    """Put paths at the front of the recent ones."""
    unique = dict.fromkeys(str(path) for path in [*paths, *recent()])
    remember(recent=list(unique)[:MOST_RECENT])
