"""`stack` and `unstack`: the steps of a rule that has a tensor for each expert or layer, however many there are."""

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
    """A rule's steps, divided at its `stack` or `unstack`."""

    before: list[str]
    operation: str
    capture: str  # which numbers the slices
    after: list[str]


def find_stacking(steps: list[str]) -> Stacking | None:
    """Return the steps divided at their `stack` or `unstack`, or None if they have neither."""
    found = []
    for position, text in enumerate(steps):
        match expressions.parse(text):
            case ast.Call(ast.Name(name), [ast.Constant(str(capture))]) if name in (STACK, UNSTACK):
                found.append(Stacking(steps[:position], name, capture, steps[position + 1 :]))
            case ast.Call(ast.Name(name)) if name in (STACK, UNSTACK):
                raise ValueError(f"{name}() takes the name of a capture in quotes, as in {name}('e')")
    if len(found) > 1:
        raise ValueError("a rule can stack or unstack only once; use a [[step]] for each")
    return found[0] if found else None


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
    if len(counts) != 1 or not 0 < (count := counts.pop()) <= MOST_SLICES:
        shapes = " and ".join(shape_text(tensor.shape) for tensor in tensors)
        raise ValueError(f"{shapes} cannot be unstacked, which takes one first axis of 1 to {MOST_SLICES:,}")
    columns = [
        [ops.reshape(piece, tensor.shape[1:]) for piece in jobs.paced(ops.split(tensor, 0, [1] * count))]
        for tensor in tensors
    ]
    return [list(group) for group in zip(*columns, strict=True)]
