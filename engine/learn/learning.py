"""A recipe from an example: the same weights in two layouts. docs/learning.md says what it finds, and how."""

import re

from msgspec import Struct

from tensorloupe.engine.analysis.comparison import Comparison, compare
from tensorloupe.engine.core import roots
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.learn import checks
from tensorloupe.engine.learn.links import Link, find_links
from tensorloupe.engine.learn.rules import draft_rules, shortened
from tensorloupe.engine.learn.sizes import Sizes
from tensorloupe.engine.learn.writing import recipe_text
from tensorloupe.engine.locate.arguments import AnyModel, as_checkpoint
from tensorloupe.engine.recipes.loading import parse_recipe
from tensorloupe.engine.remap.plan import remap_checkpoint
from tensorloupe.engine.remap.selection import take_root
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import plural, some

MOST_ROOTS = 4


class Learnt(Struct, frozen=True):
    text: str  # the recipe
    unexplained: list[str]  # the tensors of B that it does not produce
    unused: list[str]  # the tensors of A that it does not use
    comparison: Comparison  # of its replay on A with B

    @property
    def summary(self) -> str:
        if not self.unexplained:
            return "The recipe reproduces every tensor of B exactly."
        missed = f"{plural(len(self.unexplained), 'tensor')} of B: {some(self.unexplained)}"
        return f"The recipe does not explain {missed}. It reproduces the rest exactly."


def learn_recipe(a: AnyModel, b: AnyModel) -> Learnt:
    """The recipe that turns `a` into `b`. Names are those inside any wrapper, as a conversion sees them."""
    a, b = as_checkpoint(a), as_checkpoint(b)
    for problem in (*a.problems, *b.problems):
        if problem.kind == "lost":
            raise TensorloupeError(problem.message)
    target_root = _root_keys(b)[0]
    target = take_root(b, target_root)
    found = {key: find_links(take_root(a, key).tensors, target.tensors) for key in _root_keys(a)}
    root = max(found, key=lambda key: len(_made(found[key])))
    if not (links := found[root]):
        raise TensorloupeError(
            f"{b.path}: none of its tensors holds values of {a.path}, so there is no recipe to learn. "
            "Give the same weights in two layouts, with no training or quantisation between them."
        )

    jobs.begin_phase("Writing the recipe")
    source = take_root(a, root)
    made, used = _made(links), {name for link in links if not link.is_constant for name in link.sources}
    unexplained = [name for name in target.tensors if name not in made]
    unused = [name for name in source.tensors if name not in used]
    remarks = {
        "Learnt from one of several sets of weights. Convert with:": [f"--root {root}"] if root else [],
        "Learnt for one of the target's several sets of weights:": [target_root] if target_root else [],
        "Paired by their names alone, since other tensors have the same values. Check them:": _paired_by_name(links),
        "Not explained, and so not produced:": unexplained,
        "Not used, and so dropped:": unused,
    }
    sizes = Sizes(source.tensors, source.config)
    drafts = draft_rules(links, sizes)
    guards = [*checks.single_heads(links, sizes), *checks.depths(drafts, sizes), *checks.assumptions(sizes)]
    if unexplained:
        missed = plural(len(unexplained), "tensor")
        guards.append(checks.notice(f"The recipe does not make {missed} that its example had; see its last lines."))
    keep_config = not target.config or _architecture(source) == _architecture(target)
    if source.config and not keep_config:
        guards.append(checks.notice("The config is left out, since the new layout has another. Supply that one."))
    text = recipe_text(shortened(drafts, source.tensors), sizes, guards, remarks, keep_config or not source.config)

    replay = remap_checkpoint(a, parse_recipe(text, "that was learnt"), root=root)
    comparison = compare(replay, target)
    same = {pair.b for pair in comparison.pairs if pair.status == "same" and pair.a == pair.b}
    if wrong := sorted((made | replay.tensors.keys()) - same):
        raise TensorloupeError(
            f"{b.path}: the rules that were learnt from {a.path} do not reproduce {some(wrong)}, so they are not "
            "offered. Leave those tensors out of the example, and write their rules yourself."
        )
    return Learnt(text, unexplained, unused, comparison)


def _architecture(checkpoint: Checkpoint) -> list[object]:
    """Return what a config says about the code that loads the weights."""
    return [(checkpoint.config or {}).get(key) for key in ("model_type", "architectures", "_class_name")]


def _root_keys(checkpoint: Checkpoint) -> list[str | None]:
    """None where there is nothing to choose."""
    found = roots.find_roots(checkpoint.tensors.values())
    return [root.key for root in found[:MOST_ROOTS]] if len(found) > 1 else [None]


def _paired_by_name(links: list[Link]) -> list[str]:
    """One line for all layers."""
    pairs = (f"{link.sources[0]} -> {link.targets[0]}" for link in links if link.by_name)
    return sorted({re.sub("(?<=[./])[0-9]+(?=[./])", "N", pair) for pair in pairs})


def _made(links: list[Link]) -> set[str]:
    return {name for link in links for name in link.targets}
