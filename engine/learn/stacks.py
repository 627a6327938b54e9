"""Finding the experts or layers that one layout numbers and the other stacks into a single tensor."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, permutations

from msgspec import Struct

from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.learn.candidates import candidates
from tensorloupe.engine.learn.names import NUMBER, SLICE, with_number
from tensorloupe.engine.learn.operations import Operations, Tensors, first_exact, operation, run
from tensorloupe.engine.learn.sketches import Sketch, joint_total, sketch
from tensorloupe.engine.recipes.stacking import STACK, UNSTACK, unstack
from tensorloupe.engine.support import jobs
from tensorloupe.engine.weights.layer_numbers import INDEX

MOST_PARTS = 3  # of one slice, for which every order is tried
MOST_SIBLINGS = 8  # tensors of one expert, among which the parts of a slice are sought


class Numbering(Struct, frozen=True):
    """A set of names that repeats for each number from 0, as the names of a layer's experts do."""

    parts: tuple[str, ...]  # the names of one slice, with SLICE in place of its number
    count: int
    position: int  # among the numbers in a name

    def names(self) -> list[str]:
        """Return all the names, slice by slice."""
        return [part.replace(SLICE, str(number)) for number in range(self.count) for part in self.parts]

    def orders(self) -> Iterator["Numbering"]:
        """Yield this numbering with each likely order of its parts."""
        orders = permutations(self.parts) if len(self.parts) <= MOST_PARTS else [self.parts]
        for parts in orders:
            yield Numbering(parts, self.count, self.position)


def find_numbering(names: Sequence[str]) -> Numbering | None:
    """Return how the names repeat for two or more numbers, if they do."""
    for position in range(min(len(NUMBER.findall(name)) for name in names)):
        parts = tuple(dict.fromkeys(with_number(name, position, SLICE) for name in jobs.paced(names)))
        numbering = Numbering(parts, len(names) // len(parts), position)
        if numbering.count > 1 and set(numbering.names()) == set(names):
            return numbering
    return None


def stacking_candidates(sources: Tensors, targets: Tensors, count: int) -> Iterator[Operations]:
    """Yield operations that stack or unstack `count` slices. Each is known to be right for the first slice."""
    is_stacking = len(targets) == 1
    (whole,), parts = (targets, sources) if is_stacking else (sources, targets)
    first_parts = parts[: len(parts) // count]
    for to_first_axis, back in _slicings(whole.shape, count):
        first_slice = unstack(run(to_first_axis, [whole]))[0]
        old, new = (first_parts, first_slice) if is_stacking else (first_slice, first_parts)
        per_slice = first_exact(candidates(old, new), old, new)
        if per_slice is None:
            continue
        if is_stacking:
            yield *per_slice, operation(STACK, len(first_parts)), *back
        else:
            yield *to_first_axis, operation(UNSTACK), *per_slice


def _slicings(shape: tuple[int, ...], count: int) -> Iterator[tuple[Operations, Operations]]:
    """Yield the operations that bring `count` slices to a tensor's first axis, each with those that undo them."""
    for axis in sorted(range(len(shape)), key=lambda axis: shape[axis] != count):
        if shape[axis] % count:
            continue
        to_first_axis: Operations = ()
        back: Operations = ()
        rank = len(shape)
        if shape[axis] > count:  # The slices lie end to end along this axis.
            to_first_axis = (operation("reshape", *shape[:axis], count, shape[axis] // count, *shape[axis + 1 :]),)
            back = (operation("reshape", *shape),)
            rank += 1
        if axis:
            to_first_axis = (*to_first_axis, operation("permute", axis, *range(axis), *range(axis + 1, rank)))
            back = (operation("permute", *range(1, axis + 1), 0, *range(axis + 1, rank)), *back)
        yield to_first_axis, back


class ExpertIndex:
    """An index of the sets of tensors that one expert has, by their joint total.

    It finds a slice of a stack that is made of several tensors, such as a gate and an up projection, in any order.
    """

    def __init__(self, sketches: Mapping[str, Sketch]) -> None:
        self.sketches = sketches
        first_experts = defaultdict(list)
        for name in jobs.paced(sketches):
            for index in INDEX.finditer(name):
                if index[0] == "0":
                    prefix = name[: index.start()]
                    first_experts[prefix].append(prefix + SLICE + name[index.end() :])
        self.by_total: dict[int, tuple[str, ...]] = {}
        for siblings in jobs.paced(first_experts.values()):
            if len(siblings) > MOST_SIBLINGS:
                continue
            for size in range(2, MOST_PARTS + 1):
                for parts in combinations(siblings, size):
                    self.by_total[self._total([part.replace(SLICE, "0") for part in parts])] = parts

    def _total(self, names: Sequence[str]) -> int:
        return joint_total(self.sketches[name] for name in names)

    def stacked_in(self, whole: Tensor, total: int) -> list[str]:
        """Return the names of the tensors that fill `whole` along its first axis, or none. `total` is its sketch's."""
        if not self.by_total or len(whole.shape) < 2 or not 1 < whole.shape[0] <= len(self.sketches):
            return []
        (first_slice,) = unstack([whole])[0]
        parts = self.by_total.get(sketch(first_slice).total, ())
        names = [part.replace(SLICE, str(number)) for number in range(whole.shape[0]) for part in parts]
        is_complete = all(name in self.sketches for name in names) and self._total(names) == total
        return names if is_complete else []
