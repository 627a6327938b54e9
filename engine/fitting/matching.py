"""Which of a checkpoint's names probably stands for which of a target's, going by names and shapes alone."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from difflib import SequenceMatcher

from msgspec import Struct

from tensorloupe.engine.fitting.target import Shape
from tensorloupe.engine.support import jobs

LAYER = "9876543210"  # stands for the layer's number in a role; in digits, so that expressions take it for one
MOST_COMPARED = 60_000
CLOSE = 0.15  # a rival whose likeness is within this is an alternative
_LAYER_NUMBER = re.compile(
    r"(?<![^.])[0-9]{1,6}(?=\.[^.]+\.)|(?<=layers\.)[0-9]{1,6}(?=\.)|(?<=blocks\.)[0-9]{1,6}(?=\.)"
)
_SYNONYMS = {"gamma": "weight", "kernel": "weight", "w": "weight", "scale": "weight", "beta": "bias", "b": "bias"}

# The same tensor in every layer: its shape by the layer's number, which is None outside the layers.
Roles = dict[str, dict[int | None, Shape | None]]


class Match(Struct, frozen=True):
    old: str
    new: str
    shift: int
    rivals: list[str]


def roles_of(shapes: Mapping[str, Shape | None]) -> Roles:
    roles: Roles = defaultdict(dict)
    for name, shape in jobs.paced(shapes.items()):
        number = _LAYER_NUMBER.search(name)
        roles[name[: number.start()] + LAYER + name[number.end() :] if number else name][
            int(number[0]) if number else None
        ] = shape
    return roles


def match_roles(ours: Roles, theirs: Roles) -> list[Match]:
    """Those with one name are matched; then those under the commonest change of prefix; then the most alike."""
    matches: dict[str, Match] = {}
    taken: set[str] = set()

    def take(old: str, new: str, rivals: list[str]) -> None:
        first, other = (min(layer or 0 for layer in side) for side in (ours[old], theirs[new]))
        matches[old] = Match(old, new, other - first if len(ours[old]) == len(theirs[new]) else 0, rivals)
        taken.add(new)

    for role in ours.keys() & theirs.keys():
        take(role, role, [])
    old_prefix, new_prefix = _prefixes(
        [role for role in ours if role not in matches], [role for role in theirs if role not in taken]
    )
    moved = {role: new_prefix + role.removeprefix(old_prefix) if role.startswith(old_prefix) else role for role in ours}
    for role in ours:
        if role not in matches and moved[role] in theirs and moved[role] not in taken:
            take(role, moved[role], [])

    open_by_kind = defaultdict(list)
    for role in (role for role in theirs if role not in taken):
        open_by_kind[_kind(role, theirs)].append(role)
    scored: list[tuple[float, str, str]] = []
    for old in (role for role in ours if role not in matches):
        for new in jobs.paced(open_by_kind[_kind(old, ours)] if len(scored) < MOST_COMPARED else ()):
            if fit := _shape_fit(ours[old], theirs[new]):
                scored.append((fit + _likeness(moved[old], new), old, new))
    scored.sort(key=lambda entry: -entry[0])
    by_old = defaultdict(list)
    for score, old, new in scored:
        by_old[old].append((score, new))
    for score, old, new in jobs.paced(scored):
        if old not in matches and new not in taken:
            take(old, new, [rival for other, rival in by_old[old] if rival != new and other > score - CLOSE][:3])
    return [matches[role] for role in ours if role in matches]


def _prefixes(ours: list[str], theirs: list[str]) -> tuple[str, str]:
    def cuts(role: str) -> list[int]:
        return [0, *(dot.end() for dot in re.finditer(r"\.", role.partition(LAYER)[0]))][:6]

    endings = defaultdict(list)
    for role in jobs.paced(theirs):
        for cut in cuts(role):
            endings[role[cut:]].append(role[:cut])
    votes = Counter(
        (role[:cut], prefix)
        for role in jobs.paced(ours)
        for cut in cuts(role)
        for prefix in endings.get(role[cut:], [])[:8]
        if "." in role[cut:] or not (cut and prefix)  # any layer has a `weight`
    )
    return max(votes, key=lambda prefixes: (votes[prefixes], -len("".join(prefixes))), default=("", ""))


def _kind(role: str, roles: Roles) -> tuple[bool, int, str]:
    last = role.rpartition(".")[2]
    last = _SYNONYMS.get(last, last)
    return (
        LAYER in role,
        len(roles[role]),
        last if last in ("weight", "bias") or last.startswith(("running_", "num_")) else "",
    )


def _shape_fit(ours: Mapping[int | None, Shape | None], theirs: Mapping[int | None, Shape | None]) -> float:
    has, wants = (side[min(side, key=lambda layer: layer or 0)] for side in (ours, theirs))
    return 1 if wants in (None, has) else 0.7 if has and len(has) == 2 and wants == has[::-1] else 0


def _likeness(old: str, new: str) -> float:
    """Of the segments in which they differ. `q` and `query` start alike, which counts for much."""
    a, b = old.split("."), new.split(".")
    rest_a, rest_b = [part for part in a if part not in b], [part for part in b if part not in a]
    shared = (len(a) - len(rest_a)) / max(len(a), len(b))
    same_start = bool(rest_a and rest_b) and rest_a[-1][:1].lower() == rest_b[-1][:1].lower()
    return (
        shared + SequenceMatcher(None, "".join(rest_a).lower(), "".join(rest_b).lower()).ratio() / 2 + 0.3 * same_start
    )
