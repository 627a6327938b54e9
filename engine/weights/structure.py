"""Tensors in reading order, and the tree that their names make."""

from collections.abc import Iterable, Sequence
from itertools import accumulate

from msgspec import Struct

from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.text import natural
from tensorloupe.engine.weights.counting import tally
from tensorloupe.engine.weights.layer_numbers import INDEX

DEPTH = 40
_FLATTENED = ("lora_", "lycoris_", "oft_")  # these dialects join a module's path with underscores


class Branch(Struct, eq=False, gc=False):
    """The tensors from `start` to `stop` in reading order, whose names all begin with `prefix`."""

    label: str
    prefix: str
    start: int
    stop: int
    parameters: int  # without buffers, optimiser state and EMA copies
    bytes: int
    children: Sequence["Branch"]
    repeats: int = 0  # of its numbered layers

    @property
    def title(self) -> str:
        return f"{self.label} ×{self.repeats}" if self.repeats else self.label or self.prefix


def _dotted(name: str) -> str:
    if not name.startswith(_FLATTENED):
        return name.replace("/", ".")
    module, dot, rest = name.partition(".")
    return module.replace("_", ".") + dot + rest


def in_reading_order(tensors: Iterable[Tensor]) -> list[Tensor]:
    listed = list(tensors)
    keys = [natural(_dotted(tensor.name)) for tensor in jobs.paced(listed)]
    return [listed[row] for row in jobs.sorted_rows(range(len(listed)), keys.__getitem__)]


def _running_totals(tensors: Sequence[Tensor]) -> tuple[list[int], list[int]]:
    """Return the parameters and the bytes that come before each tensor, and after the last."""
    counted = tally(tensors)
    weights = set(map(id, counted.weights))
    stored = weights.union(map(id, counted.buffers), map(id, counted.others))
    parameters = (counted.parameters(tensor) if id(tensor) in weights else 0 for tensor in jobs.paced(tensors))
    sizes = (tensor.nbytes if id(tensor) in stored else 0 for tensor in jobs.paced(tensors))
    return [0, *accumulate(parameters)], [0, *accumulate(sizes)]


def build_tree(tensors: Sequence[Tensor]) -> Branch:
    """Return the tree of tensors that are in reading order. Tied ones count where they first appear."""
    names = [_dotted(tensor.name) for tensor in jobs.paced(tensors)]
    parameters, sizes = _running_totals(tensors)

    def branch(start: int, stop: int, begin: int, end: int, depth: int) -> Branch:
        """Its label is the characters of its names from `begin` to `end`."""
        children, row, inside = [], start, end + 1
        while row < stop and depth < DEPTH:
            dot, first = names[row].find(".", inside), row
            row += 1
            if dot >= 0:
                prefix = names[first][: dot + 1]
                while row < stop and names[row].startswith(prefix):
                    row += 1
                if depth and (first, row) == (start, stop):  # an only child shares its parent's line
                    return branch(start, stop, begin, dot, depth + 1)
                children.append(branch(first, row, inside, dot, depth + 1))
        if stop - start > 8 or not start & 63:
            jobs.breathe()
        name = tensors[start].name if stop > start else ""
        numbered = sum(bool(INDEX.match(child.label)) for child in children) if len(children) > 1 else 0
        return Branch(
            name[begin : max(end, 0)],
            name[:inside],
            start,
            stop,
            parameters[stop] - parameters[start],
            sizes[stop] - sizes[start],
            children or (),
            numbered if numbered == len(children) else 0,
        )

    return branch(0, len(tensors), 0, -1, 0)
