"""The TOML files that hold what Tensorloupe knows: its own, and those in the user's config folder."""

import os
import sys
import tomllib
from pathlib import Path
from typing import Any

from tensorloupe.engine.errors import TensorloupeError, from_os

LARGEST = 16 << 20


def user_folder(kind: str) -> Path:
    # By hand, because importing platformdirs would add a tenth to the time of a listing.
    default = {"win32": "AppData/Local", "darwin": "Library/Application Support"}.get(sys.platform, ".config")
    chosen = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CONFIG_HOME")
    return Path(chosen or Path.home() / default, "tensorloupe", kind)


def user_files(kind: str) -> list[Path]:
    folder = user_folder(kind)
    return sorted(path for path in folder.iterdir() if path.suffix.lower() == ".toml") if folder.is_dir() else []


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
