"""Guessing which of a checkpoint's names stands for which of a target's, from names and shapes alone.

The unit is a role: a name with its layer number replaced by `LAYER`, which stands for that tensor in every layer.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from tensorloupe.engine.core.tensor import Shape
from tensorloupe.engine.support import jobs
from tensorloupe.engine.weights.layer_numbers import LAYER_NUMBER
from tensorloupe.engine.weights.name_matching import likeness, prefix_votes

LAYER = "9876543210"  # It is made of digits, so that a regular expression for a layer number matches it.
MOST_COMPARED = 60_000
MOST_RIVALS = 3
CLOSE = 0.15  # A rival whose score is within this of the best is offered as an alternative.
TRANSPOSED_FIT = 0.7  # The score of a shape that fits once transposed, where an equal shape scores 1.
_IN_NAMED_STACK = re.compile(r"(?<=layers\.|blocks\.)[0-9]{1,9}(?=\.)")
_SYNONYMS = {"gamma": "weight", "kernel": "weight", "w": "weight", "scale": "weight", "beta": "bias", "b": "bias"}

LayerShapes = dict[int | None, Shape | None]  # The key is None for a tensor outside the layers.
Roles = dict[str, LayerShapes]


class Match(Struct, frozen=True):
    """A role of the checkpoint, and the role of the target that it probably is.

    Attributes:
        shift: What to add to its layer numbers.
        rivals: Other roles of the target that are about as likely.
    """

    old: str
    new: str
    shift: int
    rivals: list[str]


class _Candidate(NamedTuple):
    score: float
    old: str
    new: str


def roles_of(shapes: Mapping[str, Shape | None]) -> Roles:
    """Group the shapes of tensors by role."""
    roles: Roles = defaultdict(dict)
    for name, shape in jobs.paced(shapes.items()):
        if number := _find_layer_number(name):
            roles[name[: number.start()] + LAYER + name[number.end() :]][int(number[0])] = shape
        else:
            roles[name][None] = shape
    return roles


def _find_layer_number(name: str) -> re.Match[str] | None:
    """Find a name's layer number. The members of a list called `layers` count too, since they may need renumbering."""
    module, dot, leaf = name.rpartition(".")
    return LAYER_NUMBER.search(module + dot + _SYNONYMS.get(leaf, leaf)) or _IN_NAMED_STACK.search(name)


def match_roles(ours: Roles, theirs: Roles) -> list[Match]:
    """Match our roles to the target's: by equal names, then by the commonest change of prefix, then by likeness."""
    matches: dict[str, Match] = {}
    taken: set[str] = set()

    def take(old: str, new: str, rivals: list[str]) -> None:
        matches[old] = Match(old, new, _shift(ours[old], theirs[new]), rivals)
        taken.add(new)

    def unmatched() -> tuple[Roles, Roles]:
        return (
            {role: shapes for role, shapes in ours.items() if role not in matches},
            {role: shapes for role, shapes in theirs.items() if role not in taken},
        )

    for role in ours.keys() & theirs.keys():
        take(role, role, [])

    moved = _with_commonest_prefix_change(*unmatched())
    for old, new in moved.items():
        if new in theirs and new not in taken:
            take(old, new, [])

    candidates = _ranked_candidates(*unmatched(), moved)
    by_old = defaultdict(list)
    for candidate in candidates:
        by_old[candidate.old].append(candidate)
    for score, old, new in jobs.paced(candidates):
        if old not in matches and new not in taken:
            rivals = [rival.new for rival in by_old[old] if rival.new != new and rival.score > score - CLOSE]
            take(old, new, rivals[:MOST_RIVALS])
    return [matches[role] for role in ours if role in matches]


def _first_layer(shapes: LayerShapes) -> int | None:
    return min(shapes, key=lambda layer: layer or 0)


def _shift(ours: LayerShapes, theirs: LayerShapes) -> int:
    """Return how far the target's layer numbers are from ours, or 0 if the counts of layers differ."""
    if len(ours) != len(theirs):
        return 0
    return (_first_layer(theirs) or 0) - (_first_layer(ours) or 0)


def _with_commonest_prefix_change(ours: Roles, theirs: Roles) -> dict[str, str]:
    """Return what each of our roles is called after the change of prefix that matches the most of the target's."""
    votes = Counter((old, new) for old, new, _ in prefix_votes(ours, theirs))
    old, new = max(votes, key=lambda prefixes: (votes[prefixes], -len("".join(prefixes))), default=("", ""))
    return {role: new + role.removeprefix(old) if role.startswith(old) else role for role in ours}


def _ranked_candidates(ours: Roles, theirs: Roles, moved: Mapping[str, str]) -> list[_Candidate]:
    """Return the pairs of roles whose kinds and shapes agree, best first. `moved` has our roles' new prefixes."""
    theirs_by_kind = defaultdict(list)
    for role, shapes in theirs.items():
        theirs_by_kind[_kind(role, shapes)].append(role)
    candidates: list[_Candidate] = []
    for old, shapes in ours.items():
        if len(candidates) >= MOST_COMPARED:
            break
        for new in jobs.paced(theirs_by_kind[_kind(old, shapes)]):
            if fit := _shape_fit(shapes, theirs[new]):
                candidates.append(_Candidate(fit + likeness(moved[old], new), old, new))
    return sorted(candidates, key=lambda candidate: -candidate.score)


def _kind(role: str, shapes: LayerShapes) -> tuple[bool, int, str]:
    """Return what two roles must share to match: being in layers, the number of layers, and being a weight or bias."""
    leaf = role.rpartition(".")[2]
    leaf = _SYNONYMS.get(leaf, leaf)
    is_standard = leaf in ("weight", "bias") or leaf.startswith(("running_", "num_"))
    return LAYER in role, len(shapes), leaf if is_standard else ""


def _shape_fit(ours: LayerShapes, theirs: LayerShapes) -> float:
    """Return a score for how well the shape in our first layer suits that in the target's. 0 means not at all."""
    actual, expected = ours[_first_layer(ours)], theirs[_first_layer(theirs)]
    if expected is None or expected == actual:
        return 1
    if actual and len(actual) == 2 and expected == actual[::-1]:
        return TRANSPOSED_FIT
    return 0
