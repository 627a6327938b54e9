"""Telling equal tensors apart by their names, where values say nothing: which zero bias or unit norm is which.

Two names correspond as far as the tensors around them, which their values have paired, are the same ones. A name's
home is its longest prefix under which some tensor is paired. Where homes do not decide, the words in the names do.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

from msgspec import Struct

from tensorloupe.engine.learn.names import NUMBER, module_and_leaf
from tensorloupe.engine.support import jobs
from tensorloupe.engine.weights.name_matching import longest_shared_run

# These words tell a layer's first norm from its second.
_ORDINALS = {
    **dict.fromkeys(("attn", "attention", "att", "input", "before", "pre", "first", "a"), 1),
    **dict.fromkeys(("ffn", "ff", "mlp", "feedforward", "after", "post", "second", "final", "b"), 2),
}
_END_OF_PREFIX = re.compile("[./]|(?<=[0-9])_")
_UP_TO_LAYER_NUMBER = re.compile(r"^.*?[0-9]+[./](?=.)")
_IN_A_LAYER = re.compile("[0-9][./_].*[./_]|[./][0-9]+[./]")


class _Merit(NamedTuple):
    """The evidence that two names belong together. Merits compare as tuples, so the weightiest comes first."""

    same_name: bool
    overlap: float  # the share of the pairs under either home that are under both
    same_leaf: bool
    same_words: bool
    ordinals: int  # 1 if they agree, -1 if they differ, and 0 if a name has none
    same_numbers: bool
    shared_words: int
    shared_characters: int


class _ParsedName(Struct, frozen=True):
    name: str
    leaf: str
    is_in_layer: bool
    words: list[str]  # after the layer's number, and without the leaf
    ordinal: int  # among its like in the layer, from 1; 0 if the name does not say


class Neighbours:
    """The pairs that values have decided, indexed by the prefixes of their names.

    Args:
        known: The names of the sources and of the targets of each link.
    """

    def __init__(self, known: Sequence[tuple[Sequence[str], Sequence[str]]]) -> None:
        self.source_prefixes = [_all_prefixes(sources) for sources, _ in jobs.paced(known)]
        self.count_under_source = Counter(prefix for prefixes in self.source_prefixes for prefix in prefixes)
        self.known_under_target: dict[str, set[int]] = defaultdict(set)
        for position, (_, targets) in enumerate(jobs.paced(known)):
            for prefix in _all_prefixes(targets):
                self.known_under_target[prefix].add(position)

    def nearest(self, target: str) -> set[int]:
        """Return the positions in `known` of the pairs that share the longest prefix with a target's name."""
        return self.known_under_target[_home(target, self.known_under_target)]

    def pair(self, sources: Iterable[str], targets: Iterable[str]) -> tuple[list[tuple[str, str]], set[str]]:
        """Pair equal tensors by their names, from the best evidence down.

        Returns:
            The (source, target) pairs that the names decide, and the targets for which there is a tie.
        """
        by_merit: dict[_Merit, list[tuple[str, str]]] = defaultdict(list)
        for merit, old, new in jobs.paced(self._merits(sources, targets)):
            by_merit[merit].append((old, new))
        source_of: dict[str, str] = {}
        taken: set[str] = set()
        tied: set[str] = set()
        for merit in jobs.paced(sorted(by_merit, reverse=True)):
            free = [(old, new) for old, new in by_merit[merit] if not (old in taken or new in source_of or new in tied)]
            source_uses, target_uses = Counter(old for old, _ in free), Counter(new for _, new in free)
            for old, new in free:
                if source_uses[old] == target_uses[new] == 1:
                    source_of[new] = old
                    taken.add(old)
                else:
                    tied.add(new)
        return [(old, new) for new, old in source_of.items()], tied

    def _merits(self, sources: Iterable[str], targets: Iterable[str]) -> Iterator[tuple[_Merit, str, str]]:
        """Yield the merit, the source and the target for each two names whose homes have a known pair in common."""
        sources_by_home = _by_home(sources, self.count_under_source)
        for target_home, names in _by_home(targets, self.known_under_target).items():
            around = self.known_under_target.get(target_home, set())
            shared = Counter(prefix for position in jobs.paced(around) for prefix in self.source_prefixes[position])
            # With no known pair at all, any source is as near as any other.
            source_homes = shared.keys() & sources_by_home.keys() if around else sources_by_home.keys()
            for home in source_homes:
                under_either = len(around) + self.count_under_source[home] - shared[home]
                overlap = shared[home] / max(1, under_either)
                for new, old in product(_parsed(names), _parsed(sources_by_home[home])):
                    if old.is_in_layer == new.is_in_layer or overlap == 1:
                        yield _merit(old, new, overlap), old.name, new.name


def _prefixes(name: str) -> list[str]:
    """Return the prefixes of a name that end with a separator, from the empty one to the longest."""
    return ["", *(name[: separator.end()] for separator in _END_OF_PREFIX.finditer(name))]


def _all_prefixes(names: Iterable[str]) -> set[str]:
    return {prefix for name in names for prefix in _prefixes(name)}


def _home(name: str, known_prefixes: Container[str]) -> str:
    return next((prefix for prefix in reversed(_prefixes(name)) if prefix in known_prefixes), "")


def _by_home(names: Iterable[str], known_prefixes: Container[str]) -> dict[str, list[str]]:
    by_home = defaultdict(list)
    for name in jobs.paced(names):
        by_home[_home(name, known_prefixes)].append(name)
    return by_home


def _parsed(names: list[str]) -> Iterator[_ParsedName]:
    """Parse the names of one home together, since only together do they show whether they count from 0 or from 1."""
    all_words = [_words_within_layer(name) for name in jobs.paced(names)]
    first_number = 0 if any("0" in words for words in all_words) else 1
    for name, words in zip(names, all_words, strict=True):
        if numbers := [int(word) for word in words if word.isdecimal()]:
            ordinal = numbers[-1] - first_number + 1
        else:
            ordinal = max((_ORDINALS.get(word, 0) for word in words), default=0)
        _, leaf = module_and_leaf(name)
        yield _ParsedName(name, leaf, bool(_IN_A_LAYER.search(name)), words, ordinal)


def _words_within_layer(name: str) -> list[str]:
    module, _ = module_and_leaf(name)
    return re.findall("[a-z]+|[0-9]{1,9}", _UP_TO_LAYER_NUMBER.sub("", module or name).lower())


def _merit(old: _ParsedName, new: _ParsedName, overlap: float) -> _Merit:
    ordinals = 0
    if old.ordinal and new.ordinal:
        ordinals = 1 if old.ordinal == new.ordinal else -1
    return _Merit(
        same_name=old.name == new.name and overlap > 0.5,
        overlap=overlap,
        same_leaf=old.leaf == new.leaf,
        same_words=old.words == new.words,
        ordinals=ordinals,
        same_numbers=NUMBER.findall(old.name) == NUMBER.findall(new.name),
        shared_words=len(set(old.words) & set(new.words)),
        shared_characters=longest_shared_run(" ".join(old.words), " ".join(new.words)),
    )
