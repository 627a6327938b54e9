"""Turning links between names into rules over patterns. Each rule takes just the tensors that it was learnt from."""

from collections import defaultdict
from collections.abc import Collection

from msgspec import structs

from tensorloupe.engine.learn.drafts import Draft, links_of, rules_and_renames
from tensorloupe.engine.learn.generalising import NamesBySkeleton, generalise
from tensorloupe.engine.learn.links import Link
from tensorloupe.engine.learn.names import (
    SLICE,
    Skeleton,
    by_skeleton,
    module_and_leaf,
    module_of,
    skeleton,
    with_number,
)
from tensorloupe.engine.learn.sizes import Sizes
from tensorloupe.engine.learn.spelling import SLICE_CAPTURE, spell_operations
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.text import natural


def draft_rules(links: list[Link], sizes: Sizes) -> list[Draft]:
    """Return the rules for the links, in the order in which they are to run."""
    by_source = {link.sources[0]: link for link in links if not link.is_constant}
    # A family is the links with one `do` whose names differ only in their numbers.
    families: dict[tuple[tuple[str, ...], int, tuple[Skeleton, ...]], list[Link]] = defaultdict(list)
    # Spelling an operation may name a field after the first link that needs it. Renames only need a fixed order.
    renames = sorted((link for link in links if not link.operations), key=lambda link: link.targets[0])
    others = sorted((link for link in links if link.operations), key=lambda link: natural(link.targets[0]))
    for link in jobs.paced(others + renames):
        sources, targets = link.slice_names()
        do = spell_operations(link, sizes, by_source)
        families[do, len(sources), tuple(map(skeleton, (*sources, *targets)))].append(link)

    source_names = _source_names(sizes.tensors, links)
    drafts: list[Draft] = []
    for (do, _, _), family in families.items():
        drafts += map(_with_slice_capture, generalise(family, do, source_names))

    # Renames run last in any recipe. Constants go first, while the tensors that they lie beside are still there.
    drafts.sort(key=lambda draft: (draft.is_rename, not draft.links[0].is_constant, natural(draft.sources[0])))
    rules, entries = rules_and_renames(_with_copies(drafts))
    return sorted(_merge_leaves(rules), key=lambda rule: not rule.copy) + entries


def _source_names(names: Collection[str], links: list[Link]) -> NamesBySkeleton:
    """Return the names by their skeletons. Those like the parts of a stack are also there with SLICE as a number."""
    groups = by_skeleton(names)
    stacked = set()
    for link in links:
        if link.stacking and len(link.targets) == 1:
            first_slice = link.sources[: len(link.stacking.parts)]
            stacked |= {(skeleton(name), link.stacking.position) for name in first_slice}
    for texts, position in stacked:
        for name in {with_number(name, position, SLICE) for name in jobs.paced(groups[texts])}:
            groups[skeleton(name)].append(name)
    return groups


def _with_slice_capture(draft: Draft) -> Draft:
    """Return a draft with a capture in place of the stand-in for a slice's number."""
    sources = tuple(text.replace(SLICE, f"{{{SLICE_CAPTURE}=#}}") for text in draft.sources)
    targets = tuple(text.replace(SLICE, f"{{{SLICE_CAPTURE}}}") for text in draft.targets)
    return structs.replace(draft, sources=sources, targets=targets)


def _with_copies(drafts: list[Draft]) -> list[Draft]:
    """Return the drafts with `copy` set on each whose inputs a later one needs."""
    needed_later: set[str] = set()
    result = []
    for draft in jobs.paced(reversed(drafts)):
        taken = draft.taken
        result.append(structs.replace(draft, copy=not needed_later.isdisjoint(taken)))
        needed_later |= taken
    result.reverse()
    return result


def _merge_leaves(rules: list[Draft]) -> list[Draft]:
    """Return the rules with one in place of those that differ only in their leaf, as a weight's and its bias's do."""
    alike: dict[object, list[Draft]] = defaultdict(list)
    for rule in jobs.paced(rules):
        modules, leaves = zip(*map(module_and_leaf, (*rule.sources, *rule.targets)), strict=True)
        if len(set(leaves)) == 1 and leaves[0].isidentifier():
            alike[modules, len(rule.sources), rule.do, rule.when, rule.copy].append(rule)
        else:
            alike[id(rule)].append(rule)
    return [group[0] if len(group) == 1 else _for_any_leaf(group) for group in alike.values()]


def _for_any_leaf(rules: list[Draft]) -> Draft:
    """Return one rule that captures the leaf, as `kind`, for rules that differ only in that."""
    leaves = [leaf for _, leaf in (module_and_leaf(rule.sources[0]) for rule in rules)]
    options = "|".join(sorted(leaves, reverse=True))  # This puts `weight` before `bias`.
    first = rules[0]
    sources = tuple(f"{module_of(text)}{{kind={options}}}" for text in first.sources)
    targets = tuple(module_of(text) + "{kind}" for text in first.targets)
    return structs.replace(first, sources=sources, targets=targets, links=links_of(rules))
