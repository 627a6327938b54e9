"""Saying whose classes an unverified model names. That explains a verdict, and never changes it."""

import re
from collections.abc import Mapping, Sequence
from functools import cache

from tensorloupe import resources
from tensorloupe.engine.core.findings import ScanFinding
from tensorloupe.engine.support import toml_files
from tensorloupe.engine.support.text import plural, some

_CLASS_NAME = re.compile(r"_*(v[0-9]+)?[A-Z]")  # Ultralytics has a class called v10Detect.


@cache
def _libraries() -> dict[str, str]:
    """Return the name of a well-known library for each of its modules."""
    table = toml_files.read(resources.FOLDER / "familiar-classes.toml")
    return {module: library for library, modules in table.items() for module in modules}


def library_of(name: str) -> str | None:
    """Return the well-known library that a dotted name is a class of, if any. A function is never familiar."""
    parts = name.split(".")
    if not _CLASS_NAME.match(parts[-1]):
        return None
    prefixes = (".".join(parts[:length]) for length in range(len(parts), 0, -1))
    return next((_libraries()[prefix] for prefix in prefixes if prefix in _libraries()), None)


def summarise(
    findings: Sequence[ScanFinding], file_of: Mapping[ScanFinding, str], safe_weights: Sequence[str]
) -> str | None:
    """Say which libraries' classes a model names, in which files, and whether its weights are safe by themselves.

    Args:
        findings: The findings of an unverified model.
        file_of: The file in which each finding about a pickle was made.
        safe_weights: The files of the weights if there is no finding about any of them, and otherwise none.

    Returns:
        One line, or None if no finding is about a familiar class.
    """
    familiar = [finding for finding in findings if finding.library]
    if not familiar:
        return None
    files = list(dict.fromkeys(file_of[finding] for finding in familiar))
    libraries = list(dict.fromkeys(finding.library or "" for finding in familiar))
    line = f"{some(files)} {'names' if len(files) == 1 else 'name'} classes of {_listed(libraries)}"
    if others := len(findings) - len(familiar):
        line += f", and there {'is' if others == 1 else 'are'} {plural(others, 'other finding')}"
    if safe_weights:
        return f"{line}. The weights, in {some(safe_weights, 2)}, are safe by themselves."
    return f"{line}. The weights are not known to be safe by themselves."


def _listed(words: list[str]) -> str:
    """Return words as `a, b and c`."""
    *earlier, last = words
    return f"{', '.join(earlier)} and {last}" if earlier else last
