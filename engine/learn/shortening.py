"""Writing the same rules in fewer and plainer lines."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from msgspec import structs

from tensorloupe.engine.learn.drafts import Draft, links_of, rules_and_renames
from tensorloupe.engine.learn.names import NUMBER
from tensorloupe.engine.recipes.patterns import REST, as_name, as_pattern, pattern
from tensorloupe.engine.support import jobs

_ANY_SEGMENT = ".*"
_LITERAL_SEGMENT = r"[\w/-]+\.?"  # It holds nothing that is special in a pattern, so it can be one of a choice.


def shorten_rules(drafts: list[Draft], names: Collection[str]) -> list[Draft]:
    """Return rules that do the same to the example. `names` are those of its source."""
    rules, renames = rules_and_renames(drafts)
    if not rules and (prefix_change := _as_one_prefix_change(renames, names)):
        return [prefix_change]
    return [_with_plain_captures(draft, names) for draft in rules + _merge_by_prefix(renames)]


def _as_one_prefix_change(renames: list[Draft], names: Collection[str]) -> Draft | None:
    """Return a single rule if every tensor just changes one prefix. Only then is `*` right for names never seen."""
    links = links_of(renames)
    if not links or {link.sources[0] for link in links} != set(names):
        return None
    old, new, _ = _split_off_ending(links[0].sources[0], links[0].targets[0], _ANY_SEGMENT)
    for link in jobs.paced(links):
        rest = link.sources[0].removeprefix(old)
        if not rest or link.sources[0] != old + rest or link.targets[0] != new + rest:
            return None
    if NUMBER.search(old + new):
        return None
    return Draft((as_pattern(old) + "*",), (as_name(new) + "*",), (), links)


def _split_off_ending(source: str, target: str, segment_expression: str) -> tuple[str, str, str]:
    """Return the prefixes in which two names differ, and their shared ending of segments that match the expression."""
    old, new = re.split(r"(?<=\.)", source), re.split(r"(?<=\.)", target)
    ending = ""
    while old and new and old[-1] == new[-1] and re.fullmatch(segment_expression, old[-1]):
        ending = old.pop() + ending
        new.pop()
    return "".join(old), "".join(new), ending


def _merge_by_prefix(renames: list[Draft]) -> list[Draft]:
    """Return one rename for those that change the same prefix. It lists their endings, and so takes no others."""
    by_prefixes: dict[tuple[str, str], dict[str, Draft]] = defaultdict(dict)
    for draft in jobs.paced(renames):
        old, new, ending = _split_off_ending(draft.sources[0], draft.targets[0], _LITERAL_SEGMENT)
        by_prefixes[old, new][ending] = draft
    merged: list[Draft] = []
    for (old, new), by_ending in by_prefixes.items():
        if len(by_ending) == 1:
            merged += by_ending.values()
        else:
            source = f"{old}{{{REST}={'|'.join(by_ending)}}}"
            merged.append(Draft((source,), (new + "*",), (), links_of(by_ending.values())))
    return merged


def _with_plain_captures(draft: Draft, names: Collection[str]) -> Draft:
    """Return a draft with `{i}` in place of `{i=#}`, which reads better, unless a pattern would then match more."""
    sources = []
    for position, source in enumerate(draft.sources):
        plain = re.sub(r"(?<![^.])\{(\w)=#\}(?![^.])", r"{\1}", source)
        own = {link.sources[position] for link in draft.links}
        others = (name for name in jobs.paced(names) if name not in own)
        sources.append(source if plain == source or _matches_more(plain, source, others) else plain)
    return structs.replace(draft, sources=tuple(sources))


def _matches_more(wider: str, narrower: str, names: Iterable[str]) -> bool:
    wide, narrow = pattern(wider), pattern(narrower)
    return any(wide.match(name) is not None and narrow.match(name) is None for name in names)
