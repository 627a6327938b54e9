"""Experts or layers that one layout numbers and the other stacks into a single tensor."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, permutations

from msgspec import Struct

from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.learn import steps as finding
from tensorloupe.engine.learn.names import INDEX, NUMBER, SLICE, with_number
from tensorloupe.engine.learn.sketches import MODULUS, Sketch, sketch
from tensorloupe.engine.learn.steps import Steps, Tensors
from tensorloupe.engine.recipes.stacking import STACK, UNSTACK, unstack
from tensorloupe.engine.support import jobs

MOST_PARTS = 3  # of one slice, for which every order is tried
MOST_SIBLINGS = 8  # tensors of one expert, among which the parts of a slice are sought


class Numbering(Struct, frozen=True):
    """Names that repeat for each number from 0."""

    parts: tuple[str, ...]  # the names of one slice, with SLICE in place of its number
    count: int
    position: int  # among the numbers in a name

    def names(self) -> list[str]:
        """Return all the names, slice by slice."""
        return [part.replace(SLICE, str(number)) for number in range(self.count) for part in self.parts]

    def orders(self) -> Iterator["Numbering"]:
        """Yield it with each likely order of its parts."""
        for parts in permutations(self.parts) if len(self.parts) <= MOST_PARTS else [self.parts]:
            yield Numbering(parts, self.count, self.position)


def find_numbering(names: Sequence[str]) -> Numbering | None:
    """Return how the names repeat for two or more numbers, if they do."""
    for position in range(min(len(NUMBER.findall(name)) for name in names)):
        parts = tuple(dict.fromkeys(with_number(name, position, SLICE) for name in jobs.paced(names)))
        numbering = Numbering(parts, len(names) // len(parts), position)
        if numbering.count > 1 and set(numbering.names()) == set(names):
            return numbering
    return None


def proposals(sources: Tensors, targets: Tensors, count: int) -> Iterator[Steps]:
    """Yield steps that stack or unstack `count` slices. Each is right for the first slice."""
    is_stacking = len(targets) == 1
    (whole,), parts = (targets, sources) if is_stacking else (sources, targets)
    first_parts = parts[: len(parts) // count]
    for opening, closing in _views(whole.shape, count):
        first_slice = unstack(finding.run(opening, [whole]))[0]
        old, new = (first_parts, first_slice) if is_stacking else (first_slice, first_parts)
        steps = finding.first_exact(finding.proposals(old, new), old, new)
        if steps is not None and is_stacking:
            yield *steps, (STACK, len(first_parts)), *closing
        elif steps is not None:
            yield *opening, (UNSTACK,), *steps


def _views(shape: tuple[int, ...], count: int) -> Iterator[tuple[Steps, Steps]]:
    """Yield the steps that bring `count` slices to a tensor's first axis, each with the steps that undo them."""
    for axis in sorted(range(len(shape)), key=lambda axis: shape[axis] != count):
        if shape[axis] % count:
            continue
        opening: Steps = ()
        closing: Steps = ()
        rank = len(shape)
        if shape[axis] > count:
            opening = (("reshape", *shape[:axis], count, shape[axis] // count, *shape[axis + 1 :]),)
            closing = (("reshape", *shape),)
            rank += 1
        if axis:
            opening = (*opening, ("permute", axis, *range(axis), *range(axis + 1, rank)))
            closing = (("permute", *range(1, axis + 1), 0, *range(axis + 1, rank)), *closing)
        yield opening, closing


class Bundles:
    """Sets of one expert's tensors, by the hash of all their values, which finds them in a slice in any arrangement."""

    def __init__(self, sketches: Mapping[str, Sketch]) -> None:
        self.sketches = sketches
        first_experts = defaultdict(list)
        for name in jobs.paced(sketches):
            for found in INDEX.finditer(name):
                if found[0] == "0":
                    prefix = name[: found.start()]
                    first_experts[prefix].append(prefix + SLICE + name[found.end() :])
        self.by_total: dict[int, tuple[str, ...]] = {}
        for siblings in jobs.paced(first_experts.values()):
            for size in range(2, MOST_PARTS + 1) if len(siblings) <= MOST_SIBLINGS else ():
                for parts in combinations(siblings, size):
                    self.by_total[self._total([part.replace(SLICE, "0") for part in parts])] = parts

    def _total(self, names: Sequence[str]) -> int:
        return sum(self.sketches[name].total for name in names) % MODULUS

    def stacked_in(self, whole: Tensor, total: int) -> list[str]:
        """Return the names of the tensors that fill `whole`, whose hash is `total`, along its first axis; or none."""
        if not self.by_total or len(whole.shape) < 2 or not 1 < whole.shape[0] <= len(self.sketches):
            return []
        parts = self.by_total.get(sketch(unstack([whole])[0][0]).total, ())
        names = [part.replace(SLICE, str(number)) for number in range(whole.shape[0]) for part in parts]
        is_complete = all(name in self.sketches for name in names) and self._total(names) == total
        return names if is_complete else []
