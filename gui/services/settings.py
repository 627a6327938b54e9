"""What the window remembers between runs, in the platform's config folder."""

from pathlib import Path
from typing import Any

from PySide6.QtCore import QSettings

from tensorloupe.engine.api.core import user_folder

RECENT = 12


def _store() -> QSettings:
    return QSettings(str(user_folder("window.ini")), QSettings.Format.IniFormat)


def recall(key: str, default: Any) -> Any:
    """`default` if nothing of its type is stored."""
    value = _store().value(key)
    value = [value] if isinstance(default, list) and isinstance(value, str) else value  # INI has no list of one
    return value if isinstance(value, type(default)) else default


def remember(**values: Any) -> None:
    store = _store()
    for key, value in values.items():
        store.setValue(key, value)


def recent() -> list[Path]:
    return [Path(path) for path in recall("recent", [])]


def add_recent(paths: list[Path]) -> None:
    remember(recent=[str(path) for path in dict.fromkeys([*paths, *recent()])][:RECENT])
