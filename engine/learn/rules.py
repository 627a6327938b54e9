"""From links between names to rules over patterns. Each rule takes just the tensors that it was learnt from."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from msgspec import Struct, structs

from tensorloupe.engine.learn.links import Link
from tensorloupe.engine.learn.names import NUMBER, SLICE, skeleton, with_number, woven
from tensorloupe.engine.learn.neighbours import module_and_leaf
from tensorloupe.engine.learn.sizes import Sizes
from tensorloupe.engine.learn.spelling import CAPTURE, requirement, spelled
from tensorloupe.engine.recipes.patterns import REST, as_name, as_pattern, pattern
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.text import natural

CAPTURES = "ijklm"
Column = tuple[str, ...]  # one number of a name as it is spelled, link by link


class Draft(Struct, frozen=True):
    sources: tuple[str, ...]
    targets: tuple[str, ...]
    do: tuple[str, ...]
    links: list[Link]
    when: str = ""
    copy: bool = False

    @property
    def taken(self) -> set[str]:
        return {name for link in self.links for name in link.sources}

    @property
    def is_rename(self) -> bool:
        return len(self.sources) == len(self.targets) == 1 and not (self.do or self.when or self.copy)


def draft_rules(links: list[Link], sizes: Sizes) -> list[Draft]:
    """Return the rules for the links, in the order in which they are to run."""
    families: dict[tuple[Any, ...], list[Link]] = defaultdict(list)
    by_source = {link.sources[0]: link for link in links if not link.is_constant}
    for link in jobs.paced(sorted(links, key=lambda link: natural(link.targets[0]))):
        old, new = link.slice_names()
        families[spelled(link, sizes, by_source), len(old), *map(skeleton, (*old, *new))].append(link)
    names_of = _by_skeleton(sizes.tensors, links)
    drafts = [draft for (do, *_), family in families.items() for draft in _generalised(family, do, names_of)]
    drafts = [_with_slice_number(draft) for draft in drafts]
    drafts.sort(key=lambda draft: natural(draft.sources[0]))
    drafts = _with_copies(sorted(drafts, key=lambda draft: (draft.is_rename, not draft.links[0].is_constant)))
    return [*_by_kind([draft for draft in drafts if not draft.is_rename]), *(d for d in drafts if d.is_rename)]


def shortened(drafts: list[Draft], names: Collection[str]) -> list[Draft]:
    """Return the same rules in fewer and plainer lines. `names` are those of the example's source."""
    rules, renames = ([draft for draft in drafts if draft.is_rename == wanted] for wanted in (False, True))
    if not rules and (prefix := _one_prefix(renames, names)):
        return [prefix]
    return _loosened([*rules, *_by_prefix(renames)], names)


def _by_skeleton(names: Collection[str], links: list[Link]) -> dict[tuple[str, ...], list[str]]:
    """Return the names by their skeletons; those like the parts of a stack also without the slice's number."""
    names_of = defaultdict(list)
    for name in jobs.paced(names):
        names_of[skeleton(name)].append(name)
    stacked = {
        (skeleton(name), link.stacking.position)
        for link in links
        if link.stacking
        for name in link.sources[: len(link.stacking.parts)]
        if len(link.targets) == 1
    }
    for texts, position in stacked:
        for name in {with_number(name, position, SLICE) for name in jobs.paced(names_of[texts])}:
            names_of[skeleton(name)].append(name)
    return names_of


def _with_slice_number(draft: Draft) -> Draft:
    sources = tuple(text.replace(SLICE, f"{{{CAPTURE}=#}}") for text in draft.sources)
    targets = tuple(text.replace(SLICE, f"{{{CAPTURE}}}") for text in draft.targets)
    return structs.replace(draft, sources=sources, targets=targets)


def _columns(names: Sequence[str]) -> list[Column]:
    return list(zip(*(NUMBER.findall(name) for name in jobs.paced(names)), strict=True))


def _layer_position(name: str) -> int | None:
    """Of the first number that is a whole segment, as a layer's is and that of `fc1` is not."""
    texts = skeleton(name)
    whole = (n for n in range(len(texts) - 1) if texts[n][-1:] in "./" and texts[n + 1][:1] in "./")
    return next(whole, None)


def _generalised(links: list[Link], do: tuple[str, ...], names_of: dict[tuple[str, ...], list[str]]) -> Iterator[Draft]:
    """One rule for links whose names differ only in their numbers; failing that, one for each value of a number."""
    jobs.breathe()
    if draft := _fitted(links, do, names_of):
        yield draft
    elif len(links) == 1:
        sources, targets = links[0].slice_names()
        yield Draft(tuple(map(as_pattern, sources)), tuple(map(as_name, targets)), do, links)
    else:
        sides = zip(*((*old, *new) for old, new in map(Link.slice_names, links)), strict=True)
        varying = [column for names in sides for column in _columns(names) if len(set(column)) > 1]
        parts = defaultdict(list)
        for value, link in zip(min(reversed(varying), key=lambda column: len(set(column))), links, strict=True):
            parts[value].append(link)
        for part in parts.values():
            yield from _generalised(part, do, names_of)


def _fitted(links: list[Link], do: tuple[str, ...], names_of: dict[tuple[str, ...], list[str]]) -> Draft | None:
    all_sources, all_targets = zip(*map(Link.slice_names, links), strict=True)
    first_sources, first_targets = all_sources[0], all_targets[0]
    old = [_columns(names) for names in zip(*all_sources, strict=True)]
    new = [_columns(names) for names in zip(*all_targets, strict=True)]
    layer = _layer_position(first_sources[0])
    shared = [n for n, columns in enumerate(zip(*old, strict=False)) if len(set(columns)) == 1]
    captured = dict(zip((n for n in shared if len(set(old[0][n])) > 1 or n == layer), CAPTURES, strict=False))
    captures = {letter: old[0][n] for n, letter in captured.items()}
    if any(len(set(column)) > 1 and n not in captured for columns in old for n, column in enumerate(columns)):
        return None

    targets, used = [], set()
    for name, columns in zip(first_targets, new, strict=True):
        numbers = []
        for n, column in enumerate(columns):
            if len(set(column)) > 1:
                options = captures
            else:  # with a single layer to go by, a layer's number still comes from a layer's number
                is_layer = n == _layer_position(name) and layer in captured
                options = {captured[layer]: old[0][layer]} if is_layer and layer is not None else {}
            found = next(filter(None, (_formula(*option, column) for option in _likeliest(options, column))), None)
            if not found and len(set(column)) > 1:
                return None
            numbers.append(f"{{{found}}}" if found else column[0])
            used |= set(re.findall(r"\b[a-z]\b", found or ""))
        targets.append(woven([as_name(text) for text in skeleton(name)], numbers))
    sources = tuple(
        woven(
            [as_pattern(text) for text in skeleton(name)],
            [f"{{{captured[n]}=#}}" if n in captured else column[0] for n, column in enumerate(columns)],
        )
        for name, columns in zip(first_sources, old, strict=True)
    )
    own = set(zip(*captures.values(), strict=True))
    if len(own) < len(links) and captures:
        return None
    matches = [_captured(text, names_of[skeleton(like)]) for text, like in zip(sources, first_sources, strict=True)]
    when = _condition(own, matches, sources[0], is_final=not used.issuperset(captures)) if captures else ""
    if when is None:
        return None
    if _may_depend_on_depth(when):
        depth = len({numbers[0] for numbers in matches[0]})
        reason = f"the example treats some of its {depth} layers differently, and does not show which at other depths"
        do = (requirement(f"{_count(sources[0])} == {depth}", reason), *do)
    return Draft(sources, tuple(targets), do, links, when)


def _may_depend_on_depth(when: str) -> bool:
    """Return whether a condition draws a line among the layers, as at half the depth. That after the first is safe."""
    return when.startswith(("i >= ", "i <= ", "i in ")) and when != "i >= 1"


def _count(source: str) -> str:
    """Return the expression for the number of layers that a rule's pattern matches."""
    # A function's pattern shares the rule's captures, so it needs letters of its own.
    counted = re.sub(r"\{(\w)=#\}", r"{\1\1=#}", source).replace("{ii=#}", "{n=#}").replace(SLICE, "(#)")
    return f"count({counted!r})"


def _captured(text: str, names: list[str]) -> set[Column]:
    found = (pattern(text).match(name) for name in jobs.paced(names))
    return {tuple(map(str, captures.values())) for captures in found if captures is not None}


def _likeliest(options: dict[str, Column], column: Column) -> list[tuple[str, Column]]:
    return sorted(options.items(), key=lambda option: option[1] != column)


def _is_plain(number: str) -> bool:
    """Whether a pattern captures it as a number; `007` is text."""
    return len(number) < 10 and str(int(number)) == number


def _formula(letter: str, old: Column, new: Column) -> str | None:
    """`new` in terms of `old`. Any two points lie on a line, so more than a shift takes three."""
    if old == new:
        return letter
    if not all(map(_is_plain, new)) or max(map(len, old)) > 9:
        return None
    letter = letter if all(map(_is_plain, old)) else f"int({letter})"
    points = sorted(set(zip(map(int, old), map(int, new), strict=True)))
    (x, y), (last_x, last_y) = points[0], points[-1]
    scale = (last_y - y) // (last_x - x) if len(points) > 2 and last_x > x else 1
    shift = y - scale * x
    if scale >= 0 and all(b == scale * a + shift for a, b in points):  # a reversal depends on the depth
        return f"{scale} * " * (scale != 1) + letter + f" {'+-'[shift < 0]} {abs(shift)}" * bool(shift)
    for divisor in (2, 3, 4) if len(points) > 2 else ():
        if all(b == a // divisor for a, b in points):
            return f"{letter} // {divisor}"
    return None


def _condition(own: set[Column], matches: list[set[Column]], source: str, is_final: bool) -> str | None:
    """What tells a rule's own layers from the others that its pattern matches; None if the first number does not."""
    every = set[Column]().union(*matches)
    if every == own:
        return None if is_final and len(own) == 1 else ""
    firsts = {numbers[0] for numbers in own}
    if {numbers for numbers in every if numbers[0] in firsts} != own or not all(_is_plain(n[0]) for n in every):
        return None
    mine, layers = sorted(map(int, firsts)), sorted({int(numbers[0]) for numbers in every})
    if layers == list(range(layers[0], layers[0] + len(layers))) and matches[0] == every and len(source) < 400:
        last = _count(source)
        if layers[0] != 1:
            last += " - 1" if layers[0] == 0 else f" + {layers[0] - 1}"
        if mine == layers[-1:] and is_final:
            return f"i == {last}"
        if mine == layers[:-1] and not is_final:
            return f"i < {last}"
    if len(mine) == 1 and (is_final or mine[0] != layers[-1]):
        return None
    if mine == layers[-len(mine) :]:
        return f"i >= {mine[0]}"
    if mine == layers[: len(mine)]:
        return f"i <= {mine[-1]}"
    period = mine[1] - mine[0]
    if mine == [layer for layer in layers if layer % period == mine[0] % period]:
        return f"i % {period} == {mine[0] % period}"
    return f"i in {mine}" if len(mine) < 100 else None


def _with_copies(drafts: list[Draft]) -> list[Draft]:
    """A rule leaves its inputs if a later one needs them."""
    needed: set[str] = set()
    result = []
    for draft in jobs.paced(reversed(drafts)):
        result.append(structs.replace(draft, copy=not needed.isdisjoint(draft.taken)))
        needed |= draft.taken
    return result[::-1]


def _by_kind(rules: list[Draft]) -> list[Draft]:
    """One rule for a weight and its bias."""
    families: dict[object, list[Draft]] = defaultdict(list)
    for rule in jobs.paced(rules):
        modules, leaves = zip(*map(module_and_leaf, (*rule.sources, *rule.targets)), strict=True)
        has_kind = len(set(leaves)) == 1 and leaves[0].isidentifier()
        families[(modules, len(rule.sources), rule.do, rule.when, rule.copy) if has_kind else id(rule)].append(rule)
    merged = []
    for rule, *others in families.values():
        if others:
            kinds = "|".join(sorted((module_and_leaf(each.sources[0])[1] for each in (rule, *others)), reverse=True))
            sources = tuple(f"{module_and_leaf(text)[0]}{{kind={kinds}}}" for text in rule.sources)
            targets = tuple(module_and_leaf(text)[0] + "{kind}" for text in rule.targets)
            links = [link for each in (rule, *others) for link in each.links]
            rule = structs.replace(rule, sources=sources, targets=targets, links=links)
        merged.append(rule)
    return sorted(merged, key=lambda rule: not rule.copy)


def _matched(text: str, names: Collection[str]) -> set[str]:
    return {name for name in jobs.paced(names) if pattern(text).match(name) is not None}


def _one_prefix(renames: list[Draft], names: Collection[str]) -> Draft | None:
    """Return a single rule if every tensor just changes one prefix. Only then is `*` right for names never seen."""
    links = [link for draft in renames for link in draft.links]
    if not links or {link.sources[0] for link in links} != set(names):
        return None
    old, new, _ = _differing(links[0].sources[0], links[0].targets[0])
    for link in jobs.paced(links):
        rest = link.sources[0].removeprefix(old)
        if not rest or (link.sources[0], link.targets[0]) != (old + rest, new + rest):
            return None
    if NUMBER.search(old + new):
        return None
    return Draft((as_pattern(old) + "*",), (as_name(new) + "*",), (), links)


def _differing(source: str, target: str, shared: str = ".*") -> tuple[str, str, str]:
    """Return two names without the last segments that they share and that match `shared`, and those segments."""
    old, new = (re.split(r"(?<=\.)", text) for text in (source, target))
    tail = ""
    while old and new and old[-1] == new[-1] and re.fullmatch(shared, old[-1]):
        tail = old.pop() + tail
        new.pop()
    return "".join(old), "".join(new), tail


def _by_prefix(renames: list[Draft]) -> list[Draft]:
    """Return one rename for those that change the same prefix. It lists their endings, and so takes no others."""
    families: dict[tuple[str, str], dict[str, Draft]] = defaultdict(dict)
    for draft in jobs.paced(renames):
        old, new, tail = _differing(draft.sources[0], draft.targets[0], r"[\w/-]+\.?")
        families[old, new][tail] = draft
    merged: list[Draft] = []
    for (old, new), by_tail in families.items():
        if len(by_tail) == 1:
            merged += by_tail.values()
        else:
            links = [link for draft in by_tail.values() for link in draft.links]
            merged.append(Draft((f"{old}{{{REST}={'|'.join(by_tail)}}}",), (new + "*",), (), links))
    return merged


def _loosened(drafts: list[Draft], names: Collection[str]) -> list[Draft]:
    """`{i}` reads better than `{i=#}`, where it matches no more."""

    def loose(text: str) -> str:
        plain = re.sub(r"(?<![^.])\{(\w)=#\}(?![^.])", r"{\1}", text)
        return plain if plain != text and _matched(plain, names) == _matched(text, names) else text

    return [structs.replace(draft, sources=tuple(map(loose, draft.sources))) for draft in drafts]
