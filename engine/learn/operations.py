"""The operations of a link, with the example's own numbers as their arguments: running them, and testing them."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tensorloupe.engine.analysis.difference import differences
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.learn.strides import seem_equal
from tensorloupe.engine.recipes.operations import OPERATIONS
from tensorloupe.engine.recipes.stacking import STACK, UNSTACK, stack, unstack
from tensorloupe.engine.support import jobs

SMALL = 1 << 16  # values


class Operation(NamedTuple):
    """One entry of a rule's `do`. A list among its arguments is held as a tuple.

    Unlike in a recipe, the argument of `stack` is the number of tensors in each slice, and `unstack` has none.
    """

    name: str
    arguments: tuple[Any, ...] = ()

    def recipe_arguments(self) -> list[Any]:
        """Return the arguments as a recipe has them, with lists in place of tuples."""
        return [list(argument) if isinstance(argument, tuple) else argument for argument in self.arguments]


Operations = tuple[Operation, ...]
Tensors = Sequence[Tensor]


def operation(name: str, *arguments: Any) -> Operation:
    return Operation(name, arguments)


def has_any(operations: Iterable[Operation], *names: str) -> bool:
    """Return whether one of the operations has one of the names."""
    return any(name in names for name, _ in operations)


def run(operations: Operations, tensors: Tensors) -> list[Tensor]:
    """Return the lazy tensors that operations make. The parts of a stack go in, or come out, slice by slice."""
    for position, (name, arguments) in enumerate(operations):
        before, after = operations[:position], operations[position + 1 :]
        if name == STACK:
            (per_slice,) = arguments
            slices = [run(before, tensors[start : start + per_slice]) for start in range(0, len(tensors), per_slice)]
            return run(after, stack(slices))
        if name == UNSTACK:
            slices = unstack(run(before, tensors))
            return [part for one_slice in jobs.paced(slices) for part in run(after, one_slice)]
    result = list(tensors)
    for current in operations:
        result = OPERATIONS[current.name](result, *current.recipe_arguments())
    return result


def reproduces(operations: Operations, sources: Tensors, targets: Tensors) -> bool:
    """Return whether operations make every value of the targets from the sources."""
    jobs.breathe()
    try:
        pairs = list(zip(run(operations, sources), targets, strict=True))
    except (ValueError, LookupError):  # They do not fit these shapes.
        return False
    pairs = [pair for pair in pairs if not _are_small_and_identical(*pair)]
    # A few values rule out most wrong operations, before all are read.
    if not all(seem_equal(*pair) for pair in pairs):
        return False
    return not pairs or all(difference.is_none for difference in differences(pairs))


def _are_small_and_identical(a: Tensor, b: Tensor) -> bool:
    """Return whether two tensors have the same bytes, if reading them all costs less than reading a few values."""
    if (a.dtype, a.shape) != (b.dtype, b.shape) or a.count > SMALL:
        return False
    return a.flat(0, a.count).tobytes() == b.flat(0, b.count).tobytes()


def first_exact(candidates: Iterable[Operations], sources: Tensors, targets: Tensors) -> Operations | None:
    """Return the first of the candidates that reproduces the targets, or None. An empty result is a plain rename."""
    return next((operations for operations in candidates if reproduces(operations, sources, targets)), None)
