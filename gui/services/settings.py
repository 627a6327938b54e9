"""What the window remembers between runs, in the platform's config folder."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from PySide6.QtCore import QSettings

from tensorloupe.engine.api.core import Location, TensorloupeError, as_location, user_folder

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


def recent() -> list[Location]:
    """Return the paths and addresses that were opened last, newest first."""
    locations = []
    for text in recall("recent", []):
        with suppress(TensorloupeError):
            locations.append(as_location(text))
    return locations


def add_recent(paths: Sequence[Location]) -> None:
    """Put paths at the front of the recent ones. An address that holds a secret is left out."""
    unique = dict.fromkeys(str(path) for path in [*paths, *recent()] if not path.has_secret)
    remember(recent=list(unique)[:MOST_RECENT])
