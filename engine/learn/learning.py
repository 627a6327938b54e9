"""Learning a recipe from start to finish. The package's docstring explains the method."""

import re
from functools import cached_property

from msgspec import Struct, structs

from tensorloupe.engine.analysis.comparison import Comparison, compare
from tensorloupe.engine.core import roots
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.tensor import has_codes
from tensorloupe.engine.learn import checks
from tensorloupe.engine.learn.links import Link, made_targets, used_sources
from tensorloupe.engine.learn.rules import draft_rules
from tensorloupe.engine.learn.search import find_links
from tensorloupe.engine.learn.shortening import shorten_rules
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


class Learnt(Struct, frozen=True, dict=True):
    """A recipe that turns a model A into a model B, and how far it does so.

    Attributes:
        text: The recipe, as TOML.
        unexplained: The tensors of B that it does not produce.
        unused: The tensors of A that it does not use.
        result: What it makes of A.
        target: The weights of B.
        root: The one of A's several sets of weights that the recipe is for, which a conversion has to be given.
        target_root: The one of B's several sets that it produces.
    """

    text: str
    unexplained: list[str]
    unused: list[str]
    result: Checkpoint
    target: Checkpoint
    root: str | None = None
    target_root: str | None = None

    @cached_property
    def comparison(self) -> Comparison:
        """Its result for A, compared with B."""
        return compare(self.result, self.target)

    @property
    def summary(self) -> str:
        """A sentence or two on how much of B the recipe reproduces."""
        target = f"B's set {self.target_root}" if self.target_root else "B"
        source = f" It starts from A's set {self.root}." if self.root else ""
        if not self.unexplained:
            return f"The recipe reproduces every tensor of {target} exactly.{source}"
        missed = f"{plural(len(self.unexplained), 'tensor')} of {target}: {some(self.unexplained)}"
        return f"The recipe does not explain {missed}. It reproduces the rest exactly.{source}"


def learn_recipe(a: AnyModel, b: AnyModel) -> Learnt:
    """Work out the recipe that turns one layout of some weights into another.

    Args:
        a: The model in the layout to convert from, or its path.
        b: The same weights in the layout to convert to.

    Returns:
        The recipe, which has been checked on `a`. Its names are those inside any wrapper, as a conversion sees them.

    Raises:
        TensorloupeError: The two have no values in common, or the rules that were found do not reproduce `b`.
    """
    with jobs.collector_paused():
        return _learn(as_checkpoint(a), as_checkpoint(b))


def _learn(a: Checkpoint, b: Checkpoint) -> Learnt:
    for problem in (*a.problems, *b.problems):
        if problem.kind == "lost":
            raise problem.as_error()
    target_root = _root_keys(b)[0]
    target = take_root(b, target_root)
    sources = {key: take_root(a, key) for key in _root_keys(a)}
    links_by_root = {key: find_links(source.tensors, target.tensors) for key, source in sources.items()}
    root = max(links_by_root, key=lambda key: sum(len(link.targets) for link in links_by_root[key]))
    if not (links := links_by_root[root]):
        raise TensorloupeError(
            f"none of its tensors holds values of {a.path}, so there is no recipe to learn.",
            "Give the same weights in two layouts, with no training or quantisation between them.",
            where=b.path,
        )

    jobs.begin_phase("Writing the recipe")
    source = sources[root]
    made, used = made_targets(links), used_sources(links)
    unexplained = [name for name in target.tensors if name not in made]
    unused = [name for name in source.tensors if name not in used]
    remarks = {
        "Learnt from one of several sets of weights. Convert with:": [f"--root {root}"] if root else [],
        "Learnt for one of the target's several sets of weights:": [target_root] if target_root else [],
        "Paired by their names alone, since other tensors have the same values. Check them:": _paired_by_name(links),
        "Not explained, and so not produced:": unexplained,
        "Not used, and so dropped:": unused,
    }
    text = _write(links, source, target, unexplained, remarks)

    replay = remap_checkpoint(a, parse_recipe(text, "that was learnt"), root=root)
    if wrong := sorted((made | replay.tensors.keys()) - _reproduced(replay, target, links, source)):
        raise TensorloupeError(
            f"the rules that were learnt from {a.path} do not reproduce {some(wrong)}, so they are not offered.",
            "Leave those tensors out of the example, and write their rules yourself.",
            where=b.path,
        )
    return Learnt(text, unexplained, unused, replay, target, root, target_root)


def _reproduced(replay: Checkpoint, target: Checkpoint, links: list[Link], source: Checkpoint) -> set[str]:
    """Return the names of the target's tensors whose values the replay has under that name.

    A rename has been checked on every value already, so it is enough that the replay holds that very source.
    """
    renamed = set()
    if not (has_codes(source.tensors) or replay.problems or source.problems or target.problems):
        renames = ((link.sources[0], link.targets[0]) for link in jobs.paced(links) if not link.operations)
        renamed = {new for old, new in renames if replay.tensors.get(new) == source.tensors[old].named(new)}

    def others(side: Checkpoint) -> Checkpoint:
        tensors = {name: tensor for name, tensor in jobs.paced(side.tensors.items()) if name not in renamed}
        return structs.replace(side, tensors=tensors)

    pairs = compare(others(replay), others(target)).pairs
    return renamed | {pair.b for pair in pairs if pair.status == "same" and pair.a == pair.b}


def _write(
    links: list[Link], source: Checkpoint, target: Checkpoint, unexplained: list[str], remarks: dict[str, list[str]]
) -> str:
    """Return the text of the recipe for some links, with its checks and its closing remarks."""
    sizes = Sizes(source.tensors, source.config)
    drafts = draft_rules(links, sizes)
    guards = [*checks.single_heads(links, sizes), *checks.depths(drafts, sizes), *checks.assumptions(sizes)]
    if unexplained:
        missed = plural(len(unexplained), "tensor")
        guards.append(checks.notice(f"The recipe does not make {missed} that its example had; see its last lines."))
    changes_architecture = source.config and target.config and _architecture(source) != _architecture(target)
    if changes_architecture:
        guards.append(checks.notice("The config is left out, since the new layout has another. Supply that one."))
    rules = shorten_rules(drafts, source.tensors)
    return recipe_text(rules, sizes, guards, remarks, keep_config=not changes_architecture)


def _architecture(checkpoint: Checkpoint) -> list[object]:
    """Return what a config says about the code that loads the weights."""
    return [(checkpoint.config or {}).get(key) for key in ("model_type", "architectures", "_class_name")]


def _root_keys(checkpoint: Checkpoint) -> list[str | None]:
    """Return the keys of a checkpoint's first few sets of weights, or just None if there is nothing to choose."""
    rivals = roots.find_roots(checkpoint.tensors.values())
    return [root.key for root in rivals[:MOST_ROOTS]] if len(rivals) > 1 else [None]


def _paired_by_name(links: list[Link]) -> list[str]:
    """Return a line for each pair that rests on names alone, with one for all the layers."""
    pairs = (f"{link.sources[0]} -> {link.targets[0]}" for link in links if link.by_name)
    return sorted({re.sub("(?<=[./])[0-9]+(?=[./])", "N", pair) for pair in pairs})
