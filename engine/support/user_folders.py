"""Where the platform keeps the user's settings, recipes, signatures and caches."""

from pathlib import Path

APPLICATION = "tensorloupe"


def user_folder(kind: str) -> Path:
    """Return a subfolder of the user's config folder, such as `recipes`. It need not exist."""
    import platformdirs

    return platformdirs.user_config_path(APPLICATION, appauthor=False) / kind


def cache_folder() -> Path:
    """Return the user's cache folder. It need not exist."""
    import platformdirs

    return platformdirs.user_cache_path(APPLICATION, appauthor=False, opinion=False)


def user_files(kind: str) -> list[Path]:
    """Return the TOML files in a subfolder of the user's config folder, in order."""
    folder = user_folder(kind)
    if not folder.is_dir():
        return []
    return sorted(path for path in folder.iterdir() if path.suffix.lower() == ".toml")
