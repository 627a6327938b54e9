"""`stack` and `unstack`: the operations of a rule that has a tensor for each of any number of experts or layers."""

import ast
from collections.abc import Sequence

from msgspec import Struct

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.recipes import expressions
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.text import shape_text

STACK, UNSTACK = "stack", "unstack"
MOST_SLICES = 100_000


class Stacking(Struct, frozen=True):
    """A rule's operations, divided at its `stack` or `unstack`."""

    before: list[str]
    operation: str
    capture: str  # This capture numbers the slices.
    after: list[str]


def find_stacking(operations: list[str]) -> Stacking | None:
    """Return the operations divided at their `stack` or `unstack`, or None if they have neither."""
    stackings = []
    for position, text in enumerate(operations):
        match expressions.parse(text):
            case ast.Call(ast.Name(name), [ast.Constant(str(capture))]) if name in (STACK, UNSTACK):
                stackings.append(Stacking(operations[:position], name, capture, operations[position + 1 :]))
            case ast.Call(ast.Name(name)) if name in (STACK, UNSTACK):
                raise ValueError(f"{name}() takes the name of a capture in quotes, as in {name}('e')")
    if len(stackings) > 1:
        raise ValueError("a rule can stack or unstack only once; use a [[step]] for each")
    return stackings[0] if stackings else None


def stack(groups: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    """Join the first tensors of all the groups along a new first axis, and likewise their second, and so on."""
    stacks = []
    for slices in zip(*groups, strict=True):
        kinds = dict.fromkeys(f"{tensor.values.dtype} {shape_text(tensor.shape)}" for tensor in slices)
        if len(kinds) > 1:
            raise ValueError(f"{' and '.join(kinds)} cannot be stacked")
        stacks.append(ops.concat([ops.reshape(tensor, (1, *tensor.shape)) for tensor in jobs.paced(slices)], 0))
    return stacks


def unstack(tensors: Sequence[Tensor]) -> list[list[Tensor]]:
    """Return a group for each index of the first axis, which holds that slice of every tensor."""
    counts = {tensor.shape[0] if tensor.shape else 0 for tensor in tensors}
    count = max(counts, default=0)
    if len(counts) != 1 or not 0 < count <= MOST_SLICES:
        shapes = " and ".join(shape_text(tensor.shape) for tensor in tensors)
        raise ValueError(f"{shapes} cannot be unstacked, which takes one first axis of 1 to {MOST_SLICES:,}")
    columns = [
        [ops.reshape(piece, tensor.shape[1:]) for piece in jobs.paced(ops.split(tensor, 0, [1] * count))]
        for tensor in tensors
    ]
    return [list(group) for group in zip(*columns, strict=True)]
