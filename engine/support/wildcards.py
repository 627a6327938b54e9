"""Expanding `~` and `*` in the paths of a command line, which the shells of Windows leave to each program."""

import os
from collections.abc import Iterable


def expand(paths: Iterable[str]) -> list[str]:
    """Return paths as a POSIX shell would have passed them. A pattern that matches nothing stays as it is."""
    return [match for path in paths for match in _matches(path)]


def _matches(pattern: str) -> list[str]:
    """Return the paths that one argument stands for, in order."""
    import glob

    if os.path.lexists(pattern):  # Office's lock files, for one, start with a tilde.
        return [pattern]
    pattern = os.path.expanduser(pattern)
    # Brackets are common in the names of downloads, and are no wildcard on Windows.
    found = glob.glob(pattern.replace("[", "[[]")) if "*" in pattern else []
    return sorted(found) or [pattern]
