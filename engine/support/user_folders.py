"""Where the platform keeps the user's settings, recipes, signatures and caches."""

import os
import sys
from pathlib import Path

APPLICATION = "tensorloupe"


def user_folder(kind: str) -> Path:
    """Return a subfolder of the user's config folder, such as `recipes`. It need not exist."""
    if sys.platform == "linux":
        return _xdg_folder("XDG_CONFIG_HOME", "~/.config") / kind
    import platformdirs

    return platformdirs.user_config_path(APPLICATION, appauthor=False) / kind


def cache_folder() -> Path:
    """Return the user's cache folder. It need not exist."""
    if sys.platform == "linux":
        return _xdg_folder("XDG_CACHE_HOME", "~/.cache")
    import platformdirs

    return platformdirs.user_cache_path(APPLICATION, appauthor=False, opinion=False)


def _xdg_folder(variable: str, default: str) -> Path:
    """Return our folder by the XDG rule. On Linux, importing platformdirs would take a tenth of a listing."""
    given = os.environ.get(variable, "")
    home = os.path.expanduser(default)
    # A relative folder would lie among the files that came with a model.
    return Path(next(filter(os.path.isabs, (given, home)), os.devnull), APPLICATION)


def user_files(kind: str) -> list[Path]:
    """Return the TOML files in a subfolder of the user's config folder, in order."""
    folder = user_folder(kind)
    if not folder.is_dir():
        return []
    return sorted(path for path in folder.iterdir() if path.suffix.lower() == ".toml")
