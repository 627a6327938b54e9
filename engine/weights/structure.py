"""Tensors in reading order, and the tree that their names make."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from operator import attrgetter

from msgspec import Struct

from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.text import natural
from tensorloupe.engine.weights.counting import tally
from tensorloupe.engine.weights.layer_numbers import INDEX

DEPTH = 40  # Segments of a name beyond this many make no branches.
CONSTANTS = "(small constants)"  # This branch holds a graph's axes, epsilons and the like, and comes last.
_FLATTENED = ("lora_", "lycoris_", "oft_")  # These dialects join a module's path with underscores.


class Branch(Struct, eq=False, gc=False):
    """The tensors from `start` to `stop` in reading order, whose names all begin with `prefix`."""

    label: str
    prefix: str
    start: int
    stop: int
    parameters: int  # Buffers, optimiser state and EMA copies do not count.
    bytes: int
    children: Sequence["Branch"]
    repeats: int = 0  # This is the number of its children if they are all numbered layers.
    is_tensor: bool = False  # If so, it is a single tensor, and its prefix is that tensor's whole name.

    @property
    def path(self) -> str:
        """Its full name."""
        return self.prefix if self.is_tensor else self.prefix[:-1]

    @property
    def title(self) -> str:
        return f"{self.label} ×{self.repeats}" if self.repeats else self.label or self.prefix

    def below(self, prefix: str) -> "Branch":
        """Return the branch with a prefix or, if there is none, the deepest one that would hold it."""
        holders = (child for child in self.children if prefix.startswith(child.prefix))
        holder = max(holders, key=lambda child: len(child.prefix), default=None)
        return holder.below(prefix) if holder else self


def _dotted(name: str) -> str:
    """Return a name with a dot between all its segments. Its length stays the same."""
    if not name.startswith(_FLATTENED):
        return name.replace("/", ".")
    module, dot, rest = name.partition(".")
    return module.replace("_", ".") + dot + rest


def in_reading_order(tensors: Iterable[Tensor], places: Mapping[str, str] = {}) -> list[Tensor]:
    """Return tensors sorted by name, with layers in numerical order and each branch's tensors together.

    Args:
        tensors: The tensors to sort.
        places: The names to go by for some of them, from `recovery.places_of`.
    """
    listed = list(tensors)
    names = (places.get(tensor.name, tensor.name) for tensor in jobs.paced(listed))
    keys = ["\U0010ffff" * name.startswith(CONSTANTS) + natural(_dotted(name)) for name in names]
    return [listed[row] for row in jobs.sorted_rows(range(len(listed)), keys.__getitem__)]


def _running_totals(tensors: Sequence[Tensor]) -> tuple[list[int], list[int]]:
    """Return the parameters and the bytes that come before each tensor, and after the last."""
    counted = tally(tensors)
    weights = set(map(id, counted.weights))
    stored = weights.union(map(id, counted.buffers), map(id, counted.others))
    parameters = (tensor.count if id(tensor) in weights else 0 for tensor in jobs.paced(tensors))
    sizes = (tensor.stored_bytes if id(tensor) in stored else 0 for tensor in jobs.paced(tensors))
    return [0, *accumulate(parameters)], [0, *accumulate(sizes)]


def build_tree(tensors: Sequence[Tensor], places: Mapping[str, str] = {}) -> Branch:
    """Return the tree of tensors in reading order by these `places`. Tied ones count where they first appear."""
    full_names = [places.get(tensor.name, tensor.name) for tensor in jobs.paced(tensors)]
    names = [_dotted(name) for name in jobs.paced(full_names)]
    parameters, sizes = _running_totals(tensors)

    def amounts(start: int, stop: int) -> tuple[int, int]:
        return parameters[stop] - parameters[start], sizes[stop] - sizes[start]

    def leaf(row: int, label_start: int) -> Branch:
        """Return the branch of a single tensor."""
        name = full_names[row]
        label = name[label_start:] or "(no name)"
        return Branch(label, name, row, row + 1, *amounts(row, row + 1), children=(), is_tensor=True)

    def branch(start: int, stop: int, label_start: int, label_end: int, depth: int) -> Branch:
        """Return the branch of the rows from `start` to `stop`, whose label is at those places in their names."""
        if depth and stop - start == 1 and names[start].count(".") < DEPTH:  # Most branches hold a single tensor.
            name, label_end = full_names[start], names[start].rfind(".")
            return Branch(name[label_start:label_end], name[: label_end + 1], start, stop, *amounts(start, stop), ())
        prefix_length = label_end + 1
        children, own_rows = [], []
        row = start
        while row < stop and depth < DEPTH:
            first = row
            row += 1
            dot = names[first].find(".", prefix_length)
            if dot < 0:  # This tensor lies in the branch itself.
                own_rows.append(first)
                continue
            child_prefix = names[first][: dot + 1]
            while row < stop and names[row].startswith(child_prefix):
                row += 1
            if row // 128 > first // 128:  # These rows have passed a multiple of 128.
                jobs.breathe()
            if depth and (first, row) == (start, stop):  # An only child shares its parent's line.
                return branch(start, stop, label_start, dot, depth + 1)
            children.append(branch(first, row, prefix_length, dot, depth + 1))
        name = full_names[start] if stop > start else ""
        is_stack = len(children) > 1 and all(INDEX.match(child.label) for child in children)
        repeats = len(children) if is_stack else 0
        if own_rows and (children or not depth):  # Beside branches, a tensor would otherwise have no row and no tile.
            children += [leaf(row, prefix_length) for row in jobs.paced(own_rows)]
            children.sort(key=attrgetter("start"))
        label = name[label_start : max(label_end, 0)]
        return Branch(label, name[:prefix_length], start, stop, *amounts(start, stop), children or (), repeats)

    return branch(0, len(tensors), label_start=0, label_end=-1, depth=0)  # The root has no label and no prefix.
