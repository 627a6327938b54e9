"""Names that tell some paths apart, such as three files that are all called `model.safetensors`."""

import re
from collections import defaultdict
from collections.abc import Sequence

from tensorloupe.engine.core.location import Location


def distinct_names(paths: Sequence[Location], names: Sequence[str]) -> list[str]:
    """Return the names of some paths. Names that are alike become as much of their paths as tells them apart."""
    alike = defaultdict(list)
    for path, name in zip(paths, names, strict=True):
        alike[name].append(path)
    longer: dict[Location, str] = {}
    for group in alike.values():
        if len(group) > 1:
            longer.update(zip(group, _distinct_ends(group), strict=True))
    return [longer.get(path, name) for path, name in zip(paths, names, strict=True)]


def _distinct_ends(paths: Sequence[Location]) -> list[str]:
    """Return the shortest ends of some paths that all differ."""
    parts = [re.split(r"[/\\]", str(path)) for path in paths]
    for depth in range(2, max(map(len, parts))):
        ends = ["/".join(each[-depth:]) for each in parts]
        if len(set(ends)) == len(ends):
            return ends
    return list(map(str, paths))
