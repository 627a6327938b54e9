"""A greedy search for a few replacements that turn one set of names into another."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from tensorloupe.engine.fitting.matching import LAYER
from tensorloupe.engine.recipes import edits
from tensorloupe.engine.recipes.recipe import Step
from tensorloupe.engine.support import jobs
from tensorloupe.engine.weights.name_matching import segment_distance

MOST_STEPS = 40
ROLES_TRIED = 60  # Each round takes its candidate steps from this many roles.


class _Change(NamedTuple):
    """The segments of a name from `start` to `stop`, and those that should stand in their place."""

    start: int
    stop: int
    segments: list[str]


def renaming_steps(goals: dict[str, str]) -> Iterator[Step]:
    """Yield steps that give each role the name that `goals` has for it.

    Each round takes the replacement that brings the names nearest to their goals and none further from its own.
    A role that is still wrong after that gets a step to itself.
    """
    names, wanted = list(goals), list(goals.values())
    for _ in range(MOST_STEPS):
        unsettled = [(name, goal) for name, goal in zip(names, wanted, strict=True) if name != goal]
        candidates = {step.replace: step for name, goal in unsettled[:ROLES_TRIED] for step in _candidates(name, goal)}
        best, best_gain = None, 0
        for step in candidates.values():
            if (gain := _gain(names, _renamed(names, step), wanted)) > best_gain:
                best, best_gain = step, gain
        if best is None:
            break
        yield best
        names = _renamed(names, best)
    for name, goal in zip(names, wanted, strict=True):
        if name != goal:
            yield _whole_rename(name, goal)


def _renamed(names: list[str], step: Step) -> list[str]:
    jobs.breathe()
    assert step.replace
    pattern, replacement = step.replace
    expression = re.compile(pattern)
    return [expression.sub(replacement, name) for name in names]


def _gain(before: list[str], after: list[str], goals: list[str]) -> int:
    """Return how much nearer a change brings names to their goals: 0 if two collide, or one changes for no gain."""
    if len(set(after)) < len(after):
        return 0
    total = 0
    for old, new, goal in zip(before, after, goals, strict=True):
        if new != old:
            gain = segment_distance(old, goal) - segment_distance(new, goal)
            if gain <= 0:
                return 0
            total += gain
    return total


def _whole_rename(old: str, new: str) -> Step:
    """Return the step that renames one role, in every layer, and nothing else."""
    before, _, after = map(re.escape, old.partition(LAYER))
    expression = f"^{before}([0-9]+){after}$" if LAYER in old else f"^{before}$"
    return edits.find_and_replace(expression, new.replace("\\", "\\\\").replace(LAYER, r"\g<1>"))


def _candidates(name: str, goal: str) -> Iterator[Step]:
    """Yield replacements for each run of segments in which a name differs from its goal."""
    old, new = name.split("."), goal.split(".")
    for kind, start, stop, new_start, new_stop in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if kind == "equal":
            continue
        segments = new[new_start:new_stop]
        if kind == "insert" and start == 0 and old[0] == LAYER:
            yield edits.replace_with_text(edits.BEFORE_LEADING_NUMBER, _as_prefix(segments))
        yield from _replacements(old, _Change(start, stop, segments))
        if stop - start == len(segments) > 1:  # The segments may also have changed one by one.
            for position, segment in enumerate(segments, start):
                yield from _replacements(old, _Change(position, position + 1, [segment]))


def _replacements(old: list[str], change: _Change) -> Iterator[Step]:
    """Yield steps that make a change to the segments `old`: alone, and with a neighbour on either side as context."""
    for left, right in ((0, 0), (1, 0), (0, 1)):
        before = old[max(0, change.start - left) : change.start]
        after = old[change.stop : change.stop + right]
        sought = [*before, *old[change.start : change.stop], *after]
        replacement = [*before, *change.segments, *after]
        if LAYER in "".join(sought + replacement):
            continue
        if change.start == 0 and change.stop + right < len(old):
            yield edits.change_prefix(_as_prefix(sought), _as_prefix(replacement))
        if sought and replacement:
            yield edits.replace_with_text(rf"\b{re.escape('.'.join(sought))}\b", ".".join(replacement))


def _as_prefix(segments: list[str]) -> str:
    return "".join(f"{segment}." for segment in segments)
