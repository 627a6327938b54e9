"""The search for links: which tensors of the source make which of the target.

The evidence is taken from the strongest to the weakest: samples, sketches, the link of a module's weight, and names.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, combinations, islice, permutations

from tensorloupe.engine.analysis import batches
from tensorloupe.engine.analysis.chunks import is_readable
from tensorloupe.engine.analysis.difference import differences
from tensorloupe.engine.core.dtypes import item_size
from tensorloupe.engine.core.sources.blob import many_reads
from tensorloupe.engine.core.tensor import Tensor, announce_reading
from tensorloupe.engine.learn.candidates import candidates, for_bias, last_value, paddings, pieces
from tensorloupe.engine.learn.links import Link, made_targets, tensors_or_zeros, used_sources
from tensorloupe.engine.learn.names import SURROGATE, module_and_leaf, module_of
from tensorloupe.engine.learn.neighbours import Neighbours
from tensorloupe.engine.learn.operations import Operations, first_exact, has_any, operation, reproduces
from tensorloupe.engine.learn.sketches import PartIndex, Sketch, joint_total, sketch
from tensorloupe.engine.learn.stacks import ExpertIndex, Numbering, find_numbering, stacking_candidates
from tensorloupe.engine.recipes.stacking import STACK, UNSTACK
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import natural
from tensorloupe.engine.weights import casting, quantisation

MOST_SUBSETS = 20_000
LARGEST_SUBSET = 8  # of the parts found inside a tensor, apart from the set of them all
MOST_REORDERED = 4  # parts whose every order is tried
MOST_EQUAL = 4  # sources with the same values that are tried one by one


def find_links(source: Mapping[str, Tensor], target: Mapping[str, Tensor]) -> list[Link]:
    """Return a link for every tensor of the target that the source explains. Both hold tensors by name."""
    sources, targets = _usable(source), _usable(target)
    renames = _find_renames(sources, targets)
    if len(renames) == len(targets):
        return _without_parted_groups(renames, source)
    used, made = used_sources(renames), made_targets(renames)
    wanted = [tensor for tensor in targets if tensor.name not in made]
    # What was renamed is seldom a part of anything else, so it is searched only if something is left unexplained.
    links = _search([tensor for tensor in sources if tensor.name not in used], wanted, renames, set(source))
    if renames and len(made_targets(links)) < len(targets):
        links = _search(sources, wanted, renames, set(source))
    return _without_parted_groups(links, source)


def _usable(tensors: Mapping[str, Tensor]) -> list[Tensor]:
    """Return the values of the tensors that can be read, and whose names TOML can hold."""
    return [
        tensor.values
        for tensor in jobs.paced(tensors.values())
        if is_readable(tensor) and (tensor.name.isascii() or not SURROGATE.search(tensor.name))
    ]


def _find_renames(sources: list[Tensor], targets: list[Tensor]) -> list[Link]:
    """Link each target that equals just one source. A sample finds those, for far less than a sketch costs."""
    by_sample = defaultdict(list)
    for tensor, sample in jobs.paced(zip(sources, batches.samples(sources), strict=True)):
        if not _repeats_one_value(sample, item_size(tensor.dtype)):  # A constant proves nothing.
            by_sample[tensor.dtype, tensor.shape, sample].append(tensor)
    pairs = []
    for tensor, sample in jobs.paced(zip(targets, batches.samples(targets), strict=True)):
        alike = by_sample.get((tensor.dtype, tensor.shape, sample), [])
        if len(alike) == 1:
            pairs.append((alike[0], tensor))
    longer = [(old, new) for old, new in jobs.paced(pairs) if old.count > batches.SAMPLE]  # The rest were read whole.
    announce_reading(tensor for pair in longer for tensor in pair)
    jobs.begin_phase("Finding the renames", 2 * sum(old.count for old, _ in longer))
    unequal = {new.name for (_, new), gap in zip(longer, differences(longer), strict=True) if not gap.is_none}
    return [Link((old.name,), (new.name,), ()) for old, new in jobs.paced(pairs) if new.name not in unequal]


def _repeats_one_value(sample: bytes, value_size: int) -> bool:
    return sample == sample[:value_size] * (len(sample) // value_size)


def _search(sources: list[Tensor], targets: list[Tensor], known: list[Link], source_names: set[str]) -> list[Link]:
    """Return the `known` links, followed by those that are found for the targets."""
    links = list(known)
    if not targets:
        return links
    dtypes = sorted({tensor.dtype for tensor in targets})
    searches = [_Search(sources, targets, dtype, links, source_names) for dtype in dtypes]
    jobs.begin_phase("Matching tensors")
    with many_reads():
        # Matrices go first, so that a bias can follow its weight.
        for least_rank in (2, 0):
            for search in searches:
                search.link_by_values(least_rank)
            for search in searches:
                search.link_like_siblings()
        neighbours = Neighbours([(link.sources, link.targets) for link in links])
        for search in searches:
            search.link_by_names(neighbours)
    return links


def _without_parted_groups(links: list[Link], source: Mapping[str, Tensor]) -> list[Link]:
    """Leave out the links of a quantised weight unless they rename all its tensors, which is all that a recipe may."""
    if not (groups := quantisation.find_groups(source)):
        return links
    renamed = {link.sources[0] for link in links if not link.operations}
    changed = {name for link in links if link.operations for name in link.sources}
    parted: set[str] = set()
    for group in groups:
        if not renamed.issuperset(group.names) or not changed.isdisjoint(group.names):
            parted.update(group.names)
    return [link for link in links if parted.isdisjoint(link.sources)]


class _Search:
    """The search for the targets of one dtype, among the sources as a cast to that dtype would leave them.

    Throughout, `old` is the name or the names of sources, and `new` of targets.

    Args:
        sources: The tensors to search among, of any dtype.
        targets: The tensors to explain, of any dtype.
        dtype: The dtype of the targets that this search explains.
        links: The links so far. The searches for all dtypes share this list, and add to it.
        source_names: Every name in the source, including those of tensors that are not searched.
    """

    def __init__(
        self, sources: list[Tensor], targets: list[Tensor], dtype: str, links: list[Link], source_names: set[str]
    ) -> None:
        self.dtype, self.links, self.source_names = dtype, links, source_names
        self.can_cast = dtype in casting.TARGETS
        self.cast_sources = {
            tensor.name for tensor in sources if self.can_cast and tensor.dtype != dtype and casting.is_castable(tensor)
        }
        self.sources = {
            tensor.name: casting.cast(tensor, dtype)
            for tensor in sources
            if tensor.dtype == dtype or tensor.name in self.cast_sources
        }
        self.unexplained = {tensor.name: tensor for tensor in targets if tensor.dtype == dtype}

        tensors = chain(self.sources.values(), self.unexplained.values())
        jobs.begin_phase("Reading values", sum(tensor.count for tensor in tensors))
        sketches = zip(self.sources, jobs.parallel(self._sketch_source, [*self.sources]), strict=True)
        self.source_sketches = {name: result for name, result in sketches if result}
        target_sketches = jobs.parallel(sketch, [*self.unexplained.values()])
        self.target_sketches = dict(zip(self.unexplained, target_sketches, strict=True))

        self.sources_by_total: dict[int, list[str]] = defaultdict(list)
        self.leaves_by_module: dict[str, list[str]] = defaultdict(list)
        for name, source_sketch in jobs.paced(self.source_sketches.items()):
            self.sources_by_total[source_sketch.total].append(name)
            module, leaf = module_and_leaf(name)
            self.leaves_by_module[module].append(leaf)
        # The operations that have worked, by the shapes that they worked on. Other layers mostly need the same.
        self.proven: dict[tuple[object, ...], list[Operations]] = defaultdict(list)

    def _sketch_source(self, name: str) -> Sketch | None:
        try:
            return sketch(self.sources[name])
        except TensorloupeError:
            if name not in self.cast_sources:
                raise
            return None  # It overflows this dtype, so it is the source of none of these targets.

    def _sources_equal_to(self, new: str) -> list[str]:
        """Return the sources that hold the same values as a target, in any order."""
        return self.sources_by_total.get(self.target_sketches[new].total, [])

    # Making a link between tensors that are thought to belong together

    def _try_link(
        self, old: Sequence[str], new: Sequence[str], hints: Iterable[Operations] = (), *, by_name: bool = False
    ) -> bool:
        """Link tensors if any operations can, and return whether they could. The `hints` are tried first.

        If the names on one side are numbered, as experts are, a stack is preferred, since it suits any number.
        """
        is_joining = len(old) >= len(new)
        many = old if is_joining else new
        if len(many) > 1 and all(name in self.sources for name in old) and (numbering := find_numbering(many)):
            hints = list(hints)
            for order in numbering.orders():
                sources, targets = (order.names(), new) if is_joining else (old, order.names())
                if self._try_link_in_order(sources, targets, hints, order, by_name):
                    return True
        return self._try_link_in_order(old, new, hints, None, by_name)

    def _try_link_in_order(
        self,
        old: Sequence[str],
        new: Sequence[str],
        hints: Iterable[Operations],
        stacking: Numbering | None,
        by_name: bool,
    ) -> bool:
        operations = self._find_operations(old, new, hints, stacking)
        if operations is None:
            return False
        if not self.cast_sources.isdisjoint(old):
            operations = (operation("cast", self.dtype), *operations)
        absent = tuple(name for name in old if name not in self.sources)
        self._add(Link(tuple(old), tuple(new), operations, by_name, absent, stacking))
        return True

    def _find_operations(
        self, old: Sequence[str], new: Sequence[str], hints: Iterable[Operations], stacking: Numbering | None
    ) -> Operations | None:
        """Return operations that make the targets: a hint, those that worked on these shapes before, or new ones."""
        sources = tensors_or_zeros(old, self.sources)
        targets = [self.unexplained[name] for name in new]
        if any(self.target_sketches[name].is_constant for name in new):
            proven = []  # A constant suits any order of rows, so it neither borrows operations nor proves them.
        else:
            shapes = (tensor.shape for tensor in (*sources, *targets))
            proven = self.proven[len(old), stacking and stacking.count, *shapes]
        suitable_hints = (hint for hint in hints if has_any(hint, STACK, UNSTACK) == bool(stacking))
        operations = first_exact(chain(suitable_hints, proven), sources, targets)
        if operations is None:
            guesses = (
                stacking_candidates(sources, targets, stacking.count) if stacking else candidates(sources, targets)
            )
            operations = first_exact(guesses, sources, targets)
            if operations is not None:
                proven.append(operations)
        return operations

    def _add(self, link: Link) -> None:
        self.links.append(link)
        for name in link.targets:
            del self.unexplained[name]

    # Evidence from values

    def link_by_values(self, least_rank: int) -> None:
        """Link the targets of at least this rank that are a rearranged source, a join of sources, or part of one."""
        for new in self._telling_targets(least_rank):
            self._link_to_equal(new)

        parts, experts = PartIndex(self.source_sketches), ExpertIndex(self.source_sketches)
        for new in self._telling_targets(least_rank):
            if not self._sources_equal_to(new) and not self.target_sketches[new].is_constant:
                self._link_as_join(new, parts, experts)

        unequalled = [new for new in self._telling_targets(least_rank) if not self._sources_equal_to(new)]
        sketches = {new: self.target_sketches[new] for new in unequalled}
        parts, experts = PartIndex(sketches), ExpertIndex(sketches)
        used = used_sources(self.links)
        for old in sorted(self.source_sketches, key=lambda name: name in used):
            has_rank = len(self.sources[old].shape) >= least_rank
            if self.unexplained and has_rank and not self.source_sketches[old].is_constant:
                self._link_as_split(old, parts, experts)

    def _telling_targets(self, least_rank: int) -> list[str]:
        """Return the unexplained targets of at least this rank, except those that are all zeros or all ones."""
        names = []
        for name, tensor in jobs.paced(self.unexplained.items()):
            if len(tensor.shape) < least_rank:
                continue
            if not self.target_sketches[name].is_constant or last_value(tensor) not in (0, 1):
                names.append(name)
        return names

    def _link_to_equal(self, new: str) -> None:
        """Link a target to the source that has its values, if just one has them, or just one has them in its order."""
        equal = self._sources_equal_to(new)
        if 1 < len(equal) <= MOST_EQUAL and not self.target_sketches[new].is_constant:
            # A weight may be stored along with its transpose.
            equal = [old for old in equal if reproduces((), [self.sources[old]], [self.unexplained[new]])]
        if len(equal) == 1:
            self._try_link(equal, [new])

    def _link_as_join(self, new: str, parts: PartIndex, experts: ExpertIndex) -> None:
        """Link a target that is a stack of sources, a join of sources, or one source with padding."""
        whole, total = self.unexplained[new], self.target_sketches[new].total
        stacked = experts.stacked_in(whole, total)
        if stacked and self._try_link(stacked, [new]):
            return
        inside = {old: place for old, place in parts.inside(whole).items() if self.sources[old].count < whole.count}
        for order in _likely_orders(inside, self.source_sketches, total):
            if self._try_link(order, [new]):
                return
        if self.can_cast:  # Padding is a new constant, and those are made only of floats.
            for old in inside:
                if self._try_link([old], [new], paddings(self.sources[old], whole)):
                    return

    def _link_as_split(self, old: str, parts: PartIndex, experts: ExpertIndex) -> None:
        """Link a source to the targets that it is unstacked or split into, or else to each that is a piece of it."""
        whole, total = self.sources[old], self.source_sketches[old].total
        stacked = experts.stacked_in(whole, total)
        if stacked and all(new in self.unexplained for new in stacked) and self._try_link([old], stacked):
            return
        inside = {
            new: place
            for new, place in parts.inside(whole).items()
            if new in self.unexplained and self.unexplained[new].count < whole.count
        }
        for order in _likely_orders(inside, self.target_sketches, total):
            if self._try_link([old], order):
                return
        for new in inside:
            self._try_link([old], [new], pieces(whole, self.unexplained[new]))

    # Evidence from another tensor of the same module

    def link_like_siblings(self) -> None:
        """Link each target whose module has a link already: a bias comes from where its weight does, the same way."""
        first_links: dict[str, Link] = {}
        for link in jobs.paced(self.links):
            for name in link.targets:
                first_links.setdefault(module_of(name), link)
        used = used_sources(self.links)
        for name in jobs.paced(list(self.unexplained)):
            module, leaf = module_and_leaf(name)
            if name not in self.unexplained or not module or module not in first_links:
                continue
            sibling = first_links[module]
            if names := self._names_like(sibling, leaf, used):
                old, new = names
                if self._try_link(old, new, self._operations_like(sibling, old, new)):
                    used.update(old)

    def _names_like(self, sibling: Link, leaf: str, used: set[str]) -> tuple[list[str], list[str]] | None:
        """Return the sources and the targets that are to `leaf` as a sibling's are to its own, if they exist."""
        modules = [module_of(name) for name in sibling.sources]
        new = [module_of(name) + leaf for name in sibling.targets]
        has_repeats = len(set(new)) < len(new) or len(set(modules)) < len(modules)
        if has_repeats or not all(name in self.unexplained for name in new):
            return None
        free_leaves = {
            other for module in modules for other in self.leaves_by_module.get(module, ()) if module + other not in used
        }
        if leaf in free_leaves or has_any(sibling.operations, "pick"):  # One source can give several pieces.
            old = [module + leaf for module in modules]
        elif len(free_leaves) == 1:  # The leaf was renamed, as from `beta` to `bias`.
            (old_leaf,) = free_leaves
            old = [module + old_leaf for module in modules]
        else:
            return None
        # Some of the sources may be absent and stand for zeros, as k's bias often is, but not all.
        absent = [name for name in old if name not in self.source_sketches]
        if len(absent) == len(old) or not self.source_names.isdisjoint(absent):
            return None
        return old, new

    def _operations_like(self, sibling: Link, old: list[str], new: list[str]) -> Iterator[Operations]:
        """Yield a sibling's operations as they would apply to other tensors of the same modules."""
        operations = tuple(current for current in sibling.operations if current.name != "cast")
        if not has_any(operations, "reshape"):
            yield operations
            yield for_bias(operations)
            return
        is_fused_in_groups = len(old) + len(new) > 2 and operations[0].name == "reshape"
        if is_fused_in_groups and all(name in self.sources for name in old):
            groups, *_ = operations[0].arguments
            yield from candidates(
                [self.sources[name] for name in old], [self.unexplained[name] for name in new], groups
            )

    # Evidence from names

    def link_by_names(self, neighbours: Neighbours) -> None:
        """Link the targets that several sources equal, and make constants for those that no source gives."""
        used = used_sources(self.links)
        targets_by_total = defaultdict(list)
        for name in jobs.paced(self.unexplained):
            targets_by_total[self.target_sketches[name].total].append(name)
        doubtful: set[str] = set()
        for total, targets in targets_by_total.items():
            equal = self.sources_by_total.get(total, [])
            free = [name for name in equal if name not in used]
            pairs, undecided = neighbours.pair(free, targets)
            doubtful |= undecided
            for old, new in pairs:
                self._try_link([old], [new], by_name=len(free) > 1 and old != new)
            for new in targets:
                if new in self.unexplained and not self.target_sketches[new].is_constant:
                    self._link_tied(equal, new, neighbours)
        for new in jobs.paced(list(self.unexplained)):
            if self.can_cast and self.target_sketches[new].is_constant and new not in doubtful:
                self._link_as_constant(new, neighbours)

    def _link_tied(self, equal: list[str], new: str, neighbours: Neighbours) -> None:
        """Link a target to one of several tied sources. Any gives its values, so the likeliest by name goes first."""
        pairs, _ = neighbours.pair(equal, [new])
        for old in [old for old, _ in pairs] + equal[:MOST_EQUAL]:
            if self._try_link([old], [new], by_name=True):
                return

    def _link_as_constant(self, new: str, neighbours: Neighbours) -> None:
        """Link a target that holds one value throughout to a source near it, which says what layers have it."""
        target = self.unexplained[new]
        value = last_value(target)
        nearest = (self.links[position] for position in neighbours.nearest(new))
        near = [link for link in nearest if not link.absent]
        # A single number that is not round is more likely to have been trained than set.
        seems_set = target.count > 1 or value % (1 / 16) == 0
        if near and seems_set and not math.isnan(value):
            anchor = min(near, key=lambda link: natural(link.targets[0])).sources[0]
            operations = (operation("constant", target.shape, value, self.dtype),)
            if reproduces(operations, [], [target]):
                self._add(Link((anchor,), (new,), operations))


def _likely_orders(places: Mapping[str, float], sketches: Mapping[str, Sketch], total: int) -> Iterator[Sequence[str]]:
    """Yield the sets of parts that together hold just a whole tensor's values, each in its likely orders.

    Args:
        places: Roughly where in the whole each part lies, by name.
        sketches: The sketches of the parts.
        total: The total in the whole's sketch.
    """
    names = sorted(places, key=lambda name: (places[name], natural(name)))
    smaller = (combinations(names, size) for size in range(2, min(len(names), LARGEST_SUBSET + 1)))
    for subset in jobs.paced(islice(chain([tuple(names)], *smaller), MOST_SUBSETS)):
        if len(subset) > 1 and joint_total(sketches[name] for name in subset) == total:
            others = permutations(subset) if len(subset) <= MOST_REORDERED else [tuple(sorted(subset, key=natural))]
            yield from dict.fromkeys([subset, *others])
