"""What names say where values say nothing: which of several equal tensors is which."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import product

from msgspec import Struct

from tensorloupe.engine.support import jobs

# Words that tell a layer's first norm from its second.
_PLACES = {"attn": 1, "attention": 1, "att": 1, "input": 1, "before": 1, "pre": 1, "first": 1, "a": 1}
_PLACES |= {"ffn": 2, "ff": 2, "mlp": 2, "feedforward": 2, "after": 2, "post": 2, "second": 2, "final": 2, "b": 2}
Merit = tuple[float, ...]


def module_and_leaf(name: str) -> tuple[str, str]:
    cut = max(name.rfind("."), name.rfind("/")) + 1
    return name[:cut], name[cut:]


def _prefixes(name: str) -> list[str]:
    return ["", *(name[: found.end()] for found in re.finditer("[./]|(?<=[0-9])_", name))]


class Neighbours:
    """Two names correspond as far as the tensors around them, which their values paired, are the same ones."""

    def __init__(self, known: Sequence[tuple[Sequence[str], Sequence[str]]]) -> None:
        self.old_prefixes = [{p for name in old for p in _prefixes(name)} for old, _ in jobs.paced(known)]
        self.old = Counter(prefix for prefixes in self.old_prefixes for prefix in prefixes)
        self.new: dict[str, set[int]] = defaultdict(set)
        for number, (_, names) in enumerate(jobs.paced(known)):
            for prefix in {prefix for name in names for prefix in _prefixes(name)}:
                self.new[prefix].add(number)

    def nearest(self, target: str) -> set[int]:
        """The positions of the known pairs that share most of its name."""
        return self.new[self._home(target, self.new)]

    @staticmethod
    def _home(name: str, known: Counter[str] | dict[str, set[int]]) -> str:
        return next((prefix for prefix in reversed(_prefixes(name)) if prefix in known), "")

    def pair(self, sources: Iterable[str], targets: Iterable[str]) -> tuple[list[tuple[str, str]], set[str]]:
        """The pairs that the names decide, and the targets between whose sources they cannot."""
        ranked: dict[Merit, list[tuple[str, str]]] = defaultdict(list)
        for merit, source, target in jobs.paced(self._merits(sources, targets)):
            ranked[merit].append((source, target))
        pairs: dict[str, str] = {}
        taken: set[str] = set()
        doubtful: set[str] = set()
        for merit in jobs.paced(sorted(ranked, reverse=True)):
            free = [(old, new) for old, new in ranked[merit] if not (old in taken or new in pairs or new in doubtful)]
            olds, news = Counter(old for old, _ in free), Counter(new for _, new in free)
            for old, new in free:
                if olds[old] == news[new] == 1:
                    pairs[new] = old
                    taken.add(old)
                else:
                    doubtful.add(new)
        return [(old, new) for new, old in pairs.items()], doubtful

    def _merits(self, sources: Iterable[str], targets: Iterable[str]) -> Iterator[tuple[Merit, str, str]]:
        olds, news = defaultdict(list), defaultdict(list)
        for name in jobs.paced(sources):
            olds[self._home(name, self.old)].append(name)
        for name in jobs.paced(targets):
            news[self._home(name, self.new)].append(name)
        for new_home, names in news.items():
            around = self.new.get(new_home, set())
            shared = Counter(prefix for number in jobs.paced(around) for prefix in self.old_prefixes[number])
            for old_home in shared.keys() & olds.keys() if around else olds:
                overlap = shared[old_home] / max(1, len(around) + self.old[old_home] - shared[old_home])
                for new, old in product(_described(names), _described(olds[old_home])):
                    if old.is_in_layer == new.is_in_layer or overlap == 1:
                        merit = (old.name == new.name and overlap > 0.5, overlap, *_likeness(old, new))
                        yield merit, old.name, new.name


class _Name(Struct, frozen=True):
    name: str
    is_in_layer: bool
    words: list[str]  # after the layer's number, and without the leaf
    place: int  # among its like in the layer, from 1; 0 if the name does not say


def _described(names: list[str]) -> Iterator[_Name]:
    modules = (re.sub(r"^.*?[0-9]+[./](?=.)", "", module_and_leaf(name)[0] or name) for name in names)
    all_words = [re.findall("[a-z]+|[0-9]{1,9}", module.lower()) for module in jobs.paced(modules)]
    from_zero = any("0" in words for words in all_words)
    for name, words in zip(names, all_words, strict=True):
        numbers = [int(word) + from_zero for word in words if word.isdecimal()]
        place = numbers[-1] if numbers else max((_PLACES.get(word, 0) for word in words), default=0)
        yield _Name(name, bool(re.search("[0-9][./_].*[./_]|[./][0-9]+[./]", name)), words, place)


def _likeness(old: _Name, new: _Name) -> Merit:
    common = SequenceMatcher(None, " ".join(old.words)[:200], " ".join(new.words)[:200]).find_longest_match().size
    return (
        module_and_leaf(old.name)[1] == module_and_leaf(new.name)[1],
        old.words == new.words,
        old.place and new.place and (1 if old.place == new.place else -1),
        re.findall("[0-9]+", old.name) == re.findall("[0-9]+", new.name),
        len(set(old.words) & set(new.words)),
        common if common > 2 else 0,  # a letter or two in common is chance
    )
