"""Which tensors of the source make which of the target, and by what steps. Each link is checked value by value."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, combinations, islice, permutations

from msgspec import Struct

from tensorloupe.engine.analysis import small_tensors
from tensorloupe.engine.analysis.chunks import is_readable
from tensorloupe.engine.analysis.difference import differences
from tensorloupe.engine.core import ops
from tensorloupe.engine.core.dtypes import item_size
from tensorloupe.engine.core.sources.blob import many_reads
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.learn import stacks
from tensorloupe.engine.learn import steps as finding
from tensorloupe.engine.learn.neighbours import Neighbours, module_and_leaf
from tensorloupe.engine.learn.sketches import MODULUS, Parts, Sketch, sketch
from tensorloupe.engine.learn.stacks import Bundles, Numbering
from tensorloupe.engine.learn.steps import Steps
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import natural
from tensorloupe.engine.weights import casting, quantisation

MOST_SUBSETS = 20_000
MOST_REORDERED = 4  # parts whose every order is tried


class Link(Struct, frozen=True):
    sources: tuple[str, ...]
    targets: tuple[str, ...]
    steps: Steps
    by_name: bool = False  # other sources have the same values
    lacks: tuple[str, ...] = ()  # sources that the model does not have, which stand for zeros
    stacking: Numbering | None = None  # of its sources or its targets, if the steps stack or unstack them

    def slice_names(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Return its sources and its targets, with the names of a single slice for those of a stack."""
        if not self.stacking:
            return self.sources, self.targets
        return (self.stacking.parts, self.targets) if len(self.targets) == 1 else (self.sources, self.stacking.parts)

    @property
    def is_constant(self) -> bool:
        """Then its source only says which layers have it."""
        return bool(self.steps) and self.steps[0][0] == "constant"


def inputs(names: Sequence[str], tensors: Mapping[str, Tensor]) -> list[Tensor]:
    """With zeros for those that are missing, as `missing = "constant(shape, 0)"` makes them."""
    like = next(tensors[name].values for name in names if name in tensors)
    return [tensors.get(name) or ops.filled(like.shape, 0, like.dtype) for name in names]


def find_links(a: Mapping[str, Tensor], b: Mapping[str, Tensor]) -> list[Link]:
    sources, targets = ([t.values for t in jobs.paced(side.values()) if _is_usable(t)] for side in (a, b))
    renames = _renames(sources, targets)
    used, made = {link.sources[0] for link in renames}, {link.targets[0] for link in renames}
    wanted = [tensor for tensor in targets if tensor.name not in made]
    # What was renamed is seldom a part of anything else, so it is searched only if something is left unexplained.
    links = _searched([tensor for tensor in sources if tensor.name not in used], wanted, renames, set(a))
    if renames and sum(len(link.targets) for link in links) < len(targets):
        links = _searched(sources, wanted, renames, set(a))
    return _with_whole_groups(links, a)


def _renames(sources: list[Tensor], targets: list[Tensor]) -> list[Link]:
    """The targets that are the same as just one source. A sample finds them, for far less than a sketch costs."""
    alike = defaultdict(list)
    for tensor, sample in jobs.paced(zip(sources, small_tensors.samples(sources), strict=True)):
        if sample != sample[: (item := item_size(tensor.dtype))] * (len(sample) // item):  # a constant proves nothing
            alike[tensor.dtype, tensor.shape, sample].append(tensor)
    marked = jobs.paced(zip(targets, small_tensors.samples(targets), strict=True))
    pairs = [(old[0], new) for new, sample in marked if len(old := alike.get((new.dtype, new.shape, sample), [])) == 1]
    jobs.begin_phase("Finding the renames", 2 * sum(old.count for old, _ in pairs))
    checked = jobs.paced(zip(pairs, differences(pairs), strict=True))
    return [Link((old.name,), (new.name,), ()) for (old, new), difference in checked if difference.is_none]


def _searched(sources: list[Tensor], targets: list[Tensor], known: list[Link], names: set[str]) -> list[Link]:
    links = list(known)
    if not targets:
        return links
    searches = [_Search(sources, targets, dtype, links, names) for dtype in sorted({t.dtype for t in targets})]
    jobs.begin_phase("Matching tensors")
    with many_reads():
        # Matrices go first, so that a bias can follow its weight.
        for least_rank in (2, 0):
            for search in searches:
                search.by_values(least_rank)
            for search in searches:
                search.by_siblings()
        neighbours = Neighbours([(link.sources, link.targets) for link in links])
        for search in searches:
            search.by_names(neighbours)
    return links


def _with_whole_groups(links: list[Link], a: Mapping[str, Tensor]) -> list[Link]:
    """A recipe may only rename the tensors of a quantised weight, and only all together."""
    renamed = {link.sources[0] for link in links if not link.steps}
    changed = {name for link in links if link.steps for name in link.sources}
    groups = [group.names for group in quantisation.find_groups(a)]
    parted = {name for names in groups if not renamed.issuperset(names) or changed & set(names) for name in names}
    return [link for link in links if parted.isdisjoint(link.sources)]


def _is_usable(tensor: Tensor) -> bool:
    """TOML cannot hold half of a surrogate pair."""
    return is_readable(tensor) and not re.search("[\ud800-\udfff]", tensor.name)


class _Search:
    """For the targets of one dtype, among the sources as a cast to it would leave them."""

    def __init__(
        self, sources: list[Tensor], targets: list[Tensor], dtype: str, links: list[Link], names: set[str]
    ) -> None:
        self.dtype, self.links, self.names = dtype, links, names
        self.can_cast = dtype in casting.TARGETS
        self.cast = {t.name for t in sources if t.dtype != dtype and self.can_cast and casting.is_castable(t)}
        self.a = {t.name: casting.cast(t, dtype) for t in sources if t.dtype == dtype or t.name in self.cast}
        self.b = {t.name: t for t in targets if t.dtype == dtype}  # those still to explain
        jobs.begin_phase("Reading values", sum(t.count for t in chain(self.a.values(), self.b.values())))
        self.old = {name: s for name, s in zip(self.a, jobs.parallel(self._sketch, [*self.a]), strict=True) if s}
        self.new = dict(zip(self.b, jobs.parallel(sketch, [*self.b.values()]), strict=True))
        self.equal: dict[int, list[str]] = defaultdict(list)
        self.leaves: dict[str, list[str]] = defaultdict(list)
        for name, each in jobs.paced(self.old.items()):
            self.equal[each.total].append(name)
            module, leaf = module_and_leaf(name)
            self.leaves[module].append(leaf)
        self.tried: dict[tuple[object, ...], list[Steps]] = defaultdict(list)  # what suited these shapes before

    def _sketch(self, name: str) -> Sketch | None:
        try:
            return sketch(self.a[name])
        except TensorloupeError:
            if name not in self.cast:
                raise
            return None  # it overflows this dtype, so it is the source of none of these

    def _used(self) -> set[str]:
        return {name for link in jobs.paced(self.links) if not link.is_constant for name in link.sources}

    def _link(
        self, old: Sequence[str], new: Sequence[str], first: Iterable[Steps] = (), *, by_name: bool = False
    ) -> bool:
        """Link the tensors if any steps can, as a stack if their names are numbered. The `first` are tried first."""
        many = max(old, new, key=len)
        if len(many) > 1 and all(name in self.a for name in old) and (numbering := stacks.find_numbering(many)):
            first = list(first)
            for order in numbering.orders():
                sources, targets = (order.names(), new) if many is old else (old, order.names())
                if self._link_in_order(sources, targets, first, order, by_name):
                    return True
        return self._link_in_order(old, new, first, None, by_name)

    def _link_in_order(
        self, old: Sequence[str], new: Sequence[str], first: Iterable[Steps], stacking: Numbering | None, by_name: bool
    ) -> bool:
        sources = inputs(old, self.a)
        targets = [self.b[name] for name in new]
        tried = self.tried[len(old), stacking and stacking.count, *(tensor.shape for tensor in (*sources, *targets))]
        # Equal values suit any order of rows, so another tensor's steps would be a guess.
        is_telling = not any(self.new[name].is_constant for name in new)
        given = (steps for steps in first if finding.has_stacking(steps) == bool(stacking))
        known = chain(given, tried if is_telling else ())
        found = stacks.proposals(sources, targets, stacking.count) if stacking else finding.proposals(sources, targets)
        if (steps := finding.first_exact(known, sources, targets)) is None:
            if (steps := finding.first_exact(found, sources, targets)) is None:
                return False
            if is_telling:
                tried.append(steps)
        if not self.cast.isdisjoint(old):
            steps = (("cast", self.dtype), *steps)
        lacks = tuple(name for name in old if name not in self.a)
        self._add(Link(tuple(old), tuple(new), steps, by_name, lacks, stacking))
        return True

    def _add(self, link: Link) -> None:
        self.links.append(link)
        for name in link.targets:
            del self.b[name]

    def by_values(self, least_rank: int) -> None:
        def wanted() -> list[str]:
            return [n for n, t in jobs.paced(self.b.items()) if len(t.shape) >= least_rank and self._is_telling(n)]

        for name in wanted():
            if len(equal := self.equal.get(self.new[name].total, [])) == 1:
                self._link(equal, [name])
            elif 1 < len(equal) <= MOST_REORDERED and not self.new[name].is_constant:
                # The same values in another order, as in a weight that is stored with its transpose.
                same = [old for old in equal if finding.first_exact([()], [self.a[old]], [self.b[name]]) is not None]
                if len(same) == 1:
                    self._link(same, [name])

        parts, bundles = Parts(self.old), Bundles(self.old)
        for name in wanted():
            if self.new[name].total not in self.equal and not self.new[name].is_constant:
                self._join(name, parts, bundles)
        left = {name: self.new[name] for name in wanted() if self.new[name].total not in self.equal}
        parts, bundles = Parts(left), Bundles(left)
        used = self._used()
        for name in sorted(self.old, key=used.__contains__):
            if self.b and len(self.a[name].shape) >= least_rank and not self.old[name].is_constant:
                self._split(name, parts, bundles)

    def _is_telling(self, name: str) -> bool:
        return not self.new[name].is_constant or finding.last_value(self.b[name]) not in (0, 1)

    def _join(self, name: str, parts: Parts, bundles: Bundles) -> None:
        whole = self.b[name]
        if (stacked := bundles.stacked_in(whole, self.new[name].total)) and self._link(stacked, [name]):
            return
        inside = {old: at for old, at in parts.inside(whole).items() if self.a[old].count < whole.count}
        if any(self._link(order, [name]) for order in _orders(inside, self.old, self.new[name].total)):
            return
        for old in inside if self.can_cast else ():
            if self._link([old], [name], finding.paddings(self.a[old], whole)):
                return

    def _split(self, name: str, parts: Parts, bundles: Bundles) -> None:
        whole = self.a[name]
        stacked = bundles.stacked_in(whole, self.old[name].total)
        if stacked and all(new in self.b for new in stacked) and self._link([name], stacked):
            return
        inside = {
            new: at for new, at in parts.inside(whole).items() if new in self.b and self.b[new].count < whole.count
        }
        if not any(self._link([name], order) for order in _orders(inside, self.new, self.old[name].total)):
            for new in inside:
                self._link([name], [new], finding.pieces(whole, self.b[new]))

    def by_siblings(self) -> None:
        """A bias comes from where its weight does, and the same way if it can."""
        known = {module_and_leaf(name)[0]: link for link in jobs.paced(self.links[::-1]) for name in link.targets}
        used = self._used()
        for name in jobs.paced(list(self.b)):
            module, leaf = module_and_leaf(name)
            if name in self.b and module and (link := known.get(module)):
                for old, new in self._like(link, leaf, used):
                    steps = tuple(step for step in link.steps if step[0] != "cast")
                    if self._link(old, new, self._adapted(steps, old, new)):
                        used.update(old)
                        break

    def _like(self, link: Link, leaf: str, used: set[str]) -> Iterator[tuple[list[str], list[str]]]:
        modules = [module_and_leaf(name)[0] for name in link.sources]
        new = [module_and_leaf(name)[0] + leaf for name in link.targets]
        if len(set(new)) < len(new) or len(set(modules)) < len(modules) or not all(name in self.b for name in new):
            return
        leaves = {other for module in modules for other in self.leaves.get(module, ()) if module + other not in used}
        is_piece = any(step[0] == "pick" for step in link.steps)
        if is_piece or leaf in leaves or len(leaves) == 1:
            old = [module + (leaf if is_piece or leaf in leaves else min(leaves)) for module in modules]
            absent = [name for name in old if name not in self.old]
            if len(absent) < len(old) and self.names.isdisjoint(absent):
                yield old, new

    def _adapted(self, steps: Steps, old: list[str], new: list[str]) -> Iterator[Steps]:
        if not any(step[0] == "reshape" for step in steps):
            yield steps
            yield finding.for_vectors(steps)
        elif len(old) + len(new) > 2 and steps[0][0] == "reshape" and all(name in self.a for name in old):
            yield from finding.proposals([self.a[n] for n in old], [self.b[n] for n in new], groups=steps[0][1])

    def by_names(self, neighbours: Neighbours) -> None:
        used, doubtful = self._used(), set[str]()
        alike = defaultdict(list)
        for name in jobs.paced(self.b):
            alike[self.new[name].total].append(name)
        for total, targets in alike.items():
            equal = self.equal.get(total, [])
            free = [name for name in equal if name not in used]
            pairs, undecided = neighbours.pair(free, targets)
            for old, new in pairs:
                self._link([old], [new], by_name=len(free) > 1 and old != new)
            for new in (name for name in targets if name in self.b):
                if self.new[new].is_constant:
                    doubtful |= undecided & {new}
                else:  # tied weights, of which any gives these values
                    best = [old for old, _ in neighbours.pair(equal, [new])[0]]
                    any(self._link([old], [new], by_name=True) for old in (*best, *equal[:MOST_REORDERED]))
        for name in jobs.paced(list(self.b)):
            if self.can_cast and self.new[name].is_constant and name not in doubtful:
                self._constant(name, neighbours)

    def _constant(self, name: str, neighbours: Neighbours) -> None:
        target = self.b[name]
        value = finding.last_value(target)
        near = [self.links[number] for number in neighbours.nearest(name)]
        near = [link for link in near if not link.lacks]
        # One odd number is more likely to have been trained than set.
        if near and not math.isnan(value) and (target.count > 1 or value % (1 / 16) == 0):
            beside = min(near, key=lambda link: natural(link.targets[0])).sources[0]
            steps = (("constant", target.shape, value, self.dtype),)
            if finding.first_exact([steps], [], [target]):
                self._add(Link((beside,), (name,), steps))


def _orders(inside: Mapping[str, float], sketches: Mapping[str, Sketch], total: int) -> Iterator[Sequence[str]]:
    """The sets of parts that hold just the whole's values, each in its likely orders."""
    names = sorted(inside, key=lambda name: (inside[name], natural(name)))
    subsets = chain([tuple(names)], *(combinations(names, size) for size in range(2, min(len(names), 9))))
    for subset in jobs.paced(islice(subsets, MOST_SUBSETS)):
        if len(subset) > 1 and sum(sketches[name].total for name in subset) % MODULUS == total:
            others = permutations(subset) if len(subset) <= MOST_REORDERED else [tuple(sorted(subset, key=natural))]
            yield from dict.fromkeys([subset, *others])
