"""The fewest steps found that would make a checkpoint fit its target. Made from names and shapes, so always a guess."""

import re
import shlex
from collections.abc import Iterator
from difflib import SequenceMatcher
from functools import lru_cache, partial

from msgspec import Struct

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.fitting.matching import LAYER, match_roles, roles_of
from tensorloupe.engine.fitting.target import Fit, Target, check_fit, shapes_of
from tensorloupe.engine.locate.arguments import AnyModel, as_checkpoint
from tensorloupe.engine.recipes import edits
from tensorloupe.engine.recipes.edits import Edit
from tensorloupe.engine.recipes.loading import parse_recipe
from tensorloupe.engine.remap.plan import remap_checkpoint
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import some

MOST_STEPS = 40
ROLES_TRIED = 60  # for candidate steps, in each round


class Proposal(Struct, frozen=True):
    steps: list[Edit]
    alternatives: list[str]  # where another reading of the names is about as likely
    fit: Fit  # after the steps

    def __str__(self) -> str:
        if all("replace" in step.entries for step in self.steps):
            steps = " ".join(shlex.join(["--rename", *step.entries["replace"]]) for step in self.steps)
        else:
            steps = (
                f"--recipe with a file of two lines, version = 1 and step = [{', '.join(s.inline for s in self.steps)}]"
            )
        left = "" if self.fit.is_exact else f" That would still leave {self.fit}."
        others = f" Or perhaps: {some(self.alternatives, 4)}." if self.alternatives else ""
        return f"A guess from names and shapes alone: {steps}.{left}{others}"


def propose(checkpoint: Checkpoint, target: Target) -> Proposal | None:
    """None if it fits already, or if nothing found would help."""
    shapes = shapes_of(checkpoint)
    before = check_fit(shapes, target)
    if before.is_exact:
        return None
    ours = roles_of(shapes)
    matches = match_roles(ours, roles_of(target.shapes))
    steps = list(_renames({match.old: match.new for match in matches}))
    shifts = {match.new.partition(LAYER)[0]: match.shift for match in matches if match.shift}
    steps += [edits.shift_layers(prefix, by) for prefix, by in shifts.items()]
    try:
        fit = _after(checkpoint, steps, target)
        turned = (name for name, (has, wants) in fit.mismatched.items() if len(has) == 2 and wants == has[::-1])
        steps += edits.transform(turned, "transpose()", every_number=True)
        if fit.unexpected and not fit.missing:  # while something is missing, these may be what it is made of
            steps += _drops(fit.unexpected, target)
        fit = _after(checkpoint, steps, target)
    except TensorloupeError:
        return None
    if _faults(fit) >= _faults(before):
        return None
    rivals = (f"{match.old} is {' or '.join(match.rivals)}".replace(LAYER, "N") for match in matches if match.rivals)
    return Proposal(steps, list(rivals), fit)


def require_fit(checkpoint: AnyModel, target: Target, target_name: object) -> None:
    checkpoint = as_checkpoint(checkpoint)
    if not (fit := check_fit(shapes_of(checkpoint), target)).is_exact:
        remedy = propose(checkpoint, target) or "No renaming would close that gap: check the target, or use a recipe."
        raise TensorloupeError(f"{checkpoint.path}: the result would not fit {target_name}: {fit}. {remedy}")


def _faults(fit: Fit) -> int:
    return len(fit.missing) + len(fit.unexpected) + len(fit.mismatched)


def _after(checkpoint: Checkpoint, steps: list[Edit], target: Target) -> Fit:
    recipe = parse_recipe(edits.HEADER + "".join(step.text for step in steps), "the proposal")
    return check_fit(shapes_of(remap_checkpoint(checkpoint, recipe, root=".") if steps else checkpoint), target)


def _drops(names: list[str], target: Target) -> list[Edit]:
    """In every layer at once, unless that would take what the target wants."""
    drop = partial(edits.drop, every_number=True)
    wanted = {step.entries["from"] for step in drop(jobs.paced(target.shapes))}
    general = [step for step in drop(names) if step.entries["from"] not in wanted]
    single = [name for name in names if drop([name])[0].entries["from"] in wanted]
    expression = f"^({'|'.join(map(re.escape, single))})$"
    return general + [Edit(f"drop {some(single)}", {"drop": expression})] * bool(single)


def _renames(goals: dict[str, str]) -> Iterator[Edit]:
    """Again and again, the replacement that brings the most names nearer to their goals and none further."""
    pairs = list(goals.items())
    for _ in range(MOST_STEPS):
        unsettled = [pair for pair in pairs if pair[0] != pair[1]][:ROLES_TRIED]
        candidates = {
            step.entries["replace"][0] + step.description: step for pair in unsettled for step in _candidates(*pair)
        }
        gains = [(_gain(step, pairs), -number, step) for number, step in enumerate(candidates.values())]
        gain, _, best = max(gains, key=lambda entry: entry[:2], default=(0, 0, None))
        if best is None or gain <= 0:
            break
        yield best
        pairs = [(re.sub(best.entries["replace"][0], best.entries["replace"][1], old), new) for old, new in pairs]
    for old, new in pairs:
        if old != new:
            before, _, after = map(re.escape, old.partition(LAYER))
            replacement = new.replace("\\", "\\\\").replace(LAYER, r"\g<1>")
            expression = f"^{before}([0-9]+){after}$" if LAYER in old else f"^{before}$"
            yield Edit(f"rename {old} to {new}".replace(LAYER, "N"), {"replace": [expression, replacement]})


def _candidates(old: str, new: str) -> Iterator[Edit]:
    """For each run of segments that differs: a replacement of it alone, and of it with a neighbour."""
    a, b = old.split("."), new.split(".")
    for kind, i, j, k, m in SequenceMatcher(None, a, b, autojunk=False).get_opcodes():
        if kind == "equal":
            continue
        if kind == "insert" and i == 0 and a[0] == LAYER:
            prefix = "".join(f"{part}." for part in b[:m])
            yield edits.replacing(f"put {prefix} before the layer numbers", r"^(?=[0-9]+\.)", prefix)
        runs = [(i, j, k, m)] + (
            [(i + n, i + n + 1, k + n, k + n + 1) for n in range(j - i)] if j - i == m - k > 1 else []
        )
        for start, stop, new_start, new_stop in runs:
            for left, right in ((0, 0), (1, 0), (0, 1)):
                found = a[max(0, start - left) : stop + right]
                put = a[max(0, start - left) : start] + b[new_start:new_stop] + a[stop : stop + right]
                if LAYER in "".join(found + put):
                    continue
                if start == 0 and stop + right < len(a):
                    yield edits.change_prefix(
                        "".join(f"{part}." for part in found), "".join(f"{part}." for part in put)
                    )
                if found and put:
                    description = f"rename {'.'.join(found)} to {'.'.join(put)}"
                    yield edits.replacing(description, rf"\b{re.escape('.'.join(found))}\b", ".".join(put))


def _gain(step: Edit, pairs: list[tuple[str, str]]) -> int:
    jobs.breathe()
    expression, total = re.compile(step.entries["replace"][0]), 0
    renamed = [expression.sub(step.entries["replace"][1], old) for old, _ in pairs]
    if len(set(renamed)) < len(renamed):
        return 0
    for (old, goal), new in zip(pairs, renamed, strict=True):
        if new != old:
            if (gain := _distance(old, goal) - _distance(new, goal)) <= 0:
                return 0
            total += gain
    return total


@lru_cache(maxsize=1 << 16)
def _distance(old: str, new: str) -> int:
    a, b = old.split("."), new.split(".")
    return (
        len(a)
        + len(b)
        - 2 * sum(block.size for block in SequenceMatcher(None, a, b, autojunk=False).get_matching_blocks())
    )
