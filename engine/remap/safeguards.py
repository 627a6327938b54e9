"""What no conversion may do: use damaged tensors, or part those of a quantised weight."""

from collections.abc import Hashable, Sequence

from tensorloupe.engine import jobs, quantisation
from tensorloupe.engine.checkpoint import Checkpoint
from tensorloupe.engine.errors import TensorloupeError
from tensorloupe.engine.remap.choosing import Sieve
from tensorloupe.engine.remap.remapped import Remapped
from tensorloupe.engine.sources.base import Missing
from tensorloupe.engine.tensor import Tensor
from tensorloupe.engine.text import some


def check_damage(checkpoint: Checkpoint, result: Remapped, select: Sequence[str], drop: Sequence[str]) -> None:
    for problem in checkpoint.problems:
        if problem.kind in ("lost", "ambiguous"):
            used = {source for name in result.tensors for source in result.origin(name).sources}
            selection = Sieve(select, drop)
            needed = (name in used if name in checkpoint.tensors else selection.keeps(name) for name in problem.tensors)
            if any(needed) if problem.tensors else not (select and problem.kind == "lost"):
                raise TensorloupeError(problem.message, options=problem.options)
    for source in {tensor.source for tensor in jobs.paced(result.tensors.values())}:
        for leaf in source.leaves():
            if isinstance(leaf, Missing):
                raise TensorloupeError(leaf.reason)


def content(tensor: Tensor) -> Hashable:
    return tensor.source, tensor.offset, tensor.dtype, tensor.shape


def check_groups(before: Remapped, result: Remapped) -> None:
    """The tensors of a quantised weight mean nothing apart."""
    if result is before:
        return
    _check_scales_are_not_cast(before, result)
    if not (groups := quantisation.find_groups(before.tensors)):
        return
    used = {source for name in result.tensors for source in result.origin(name).sources}
    regrouped = quantisation.find_groups(result.tensors)
    whole = {content(tensor) for group in regrouped for tensor in (group.weight, *group.companions)}
    for group in groups:
        members = (group.weight, *group.companions)
        names = [name for tensor in members for name in before.origin(tensor.name).sources]
        if not used.isdisjoint(names) and not whole.issuperset(map(content, members)):
            raise TensorloupeError(
                f"{some(group.names, 4)} are one {group.scheme} weight, and these steps would part or change them. "
                "Rename or drop them together."
            )


def _check_scales_are_not_cast(before: Remapped, result: Remapped) -> None:
    scales = quantisation.find_quantised(before.tensors, before.nodes).companions
    dtypes = {source: before.tensors[name].dtype for name in scales for source in before.origin(name).sources}
    if not dtypes:
        return
    cast = [
        source
        for name, tensor in jobs.paced(result.tensors.items())
        for source in result.origin(name).sources
        if dtypes.get(source, tensor.dtype) != tensor.dtype
    ]
    if cast:
        raise TensorloupeError(
            f"these steps would cast {some(cast)}, and so change a quantised weight.",
            "Leave the scales out of the rule that casts, or choose the export's dtype instead, which spares them.",
        )
