"""What the names of files and subfolders say about their part in a model, by `resources/file-roles.toml`."""

import re
from functools import cache
from typing import Any, Literal

from tensorloupe.engine.core.model_files import FileRole
from tensorloupe.engine.support import own_tables

FolderKind = Literal["library_folders", "twin_folders", "training_folders"]


def role_by_name(name: str) -> FileRole | None:
    """Return the role that a file's name gives it, if any."""
    role: FileRole | None = _first_match("roles", name)
    return role


def private_kind(name: str) -> str | None:
    """Return what a name looks like, if that is `credentials`, `a log` or `data`."""
    kind: str | None = _first_match("private", name)
    return kind


def is_folder_of_kind(name: str, kind: FolderKind) -> bool:
    """Return whether a subfolder's name is one that libraries give to this kind of folder."""
    return _pattern(*_table()[kind]).fullmatch(name.lower()) is not None


def comes_with_assets(name: str) -> bool:
    """Return whether a file's name is that of a model which loads files from the subfolder `assets`."""
    return _pattern(*_table()["files_with_assets"]).fullmatch(name.lower()) is not None


def _first_match(section: str, name: str) -> Any:
    for kind, expressions in _table()[section].items():
        if _pattern(*expressions).fullmatch(name.lower()):
            return kind
    return None


def _table() -> dict[str, Any]:
    return own_tables.read("file-roles.toml")


@cache
def _pattern(*expressions: str) -> re.Pattern[str]:
    return re.compile("|".join(expressions), re.DOTALL)
