"""Where the platform keeps the user's settings, recipes, signatures and caches."""

import os
import sys
from pathlib import Path


def _platform_folder(variable: str, on_linux: str, on_macos: str) -> Path:
    # By hand, because importing platformdirs would add a tenth to the time of a listing.
    default = {"win32": "AppData/Local", "darwin": f"Library/{on_macos}"}.get(sys.platform, on_linux)
    chosen = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else variable)
    return Path(chosen or Path.home() / default, "tensorloupe")


def user_folder(kind: str) -> Path:
    return _platform_folder("XDG_CONFIG_HOME", ".config", "Application Support") / kind


def cache_folder() -> Path:
    return _platform_folder("XDG_CACHE_HOME", ".cache", "Caches")


def user_files(kind: str) -> list[Path]:
    folder = user_folder(kind)
    return sorted(path for path in folder.iterdir() if path.suffix.lower() == ".toml") if folder.is_dir() else []
