"""Refusing a conversion that would use damaged tensors, or separate the tensors of a quantised weight."""

from collections.abc import Hashable, Iterable, Sequence

from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.sources.base import Missing
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common.damage import DROP
from tensorloupe.engine.remap.remapped import Remapped
from tensorloupe.engine.remap.selection import NameFilter
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import Option, Problem, TensorloupeError
from tensorloupe.engine.support.text import some
from tensorloupe.engine.weights import quantisation
from tensorloupe.engine.weights.cast_losses import exactly


def check_damage(
    checkpoint: Checkpoint, chosen: Remapped, result: Remapped, select: Sequence[str], drop: Sequence[str]
) -> None:
    """Refuse a conversion that needs a tensor that is lost, ambiguous or without values.

    Args:
        checkpoint: The checkpoint as it was opened.
        chosen: Its root and selection, whose names are those that `drop` sees.
        result: The outcome of every step.
        select: The patterns of the tensors that were asked for.
        drop: The patterns of those that were left out.
    """
    _check_problems(checkpoint, chosen, result, NameFilter(select, drop))
    _check_values_exist(chosen, result)


def _check_problems(checkpoint: Checkpoint, chosen: Remapped, result: Remapped, selection: NameFilter) -> None:
    blocking = [problem for problem in checkpoint.problems if problem.kind in ("lost", "ambiguous")]
    used = _sources(result, result.tensors) if blocking else set()

    def needed(problem: Problem) -> set[str]:
        listed = checkpoint.tensors
        return {name for name in problem.tensors if name in used or (name not in listed and selection.keeps(name))}

    for problem in blocking:
        if not problem.tensors:
            # Nobody knows what else was lost, so only tensors that are asked for by name can be vouched for.
            if problem.kind == "ambiguous" or not selection.select:
                raise problem.as_error()
        elif needed(problem):
            options = [option for option in problem.options if option != DROP]
            if DROP in problem.options:  # One pattern covers all the damaged shards.
                options += _dropping(
                    {name for each in blocking if DROP in each.options for name in needed(each)}, chosen
                )
            raise structs.replace(problem, options=tuple(options)).as_error()


def _check_values_exist(chosen: Remapped, result: Remapped) -> None:
    for source in {tensor.source for tensor in jobs.paced(result.tensors.values())}:
        for leaf in source.leaves():
            if isinstance(leaf, Missing):
                without_values = (name for name, tensor in chosen.tensors.items() if tensor.missing)
                needed = _sources(chosen, without_values) & _sources(result, result.tensors)
                raise TensorloupeError(leaf.cause, leaf.remedy, where=leaf.where, options=_dropping(needed, chosen))


def _sources(remapped: Remapped, names: Iterable[str]) -> set[str]:
    """Return the names, in the opened checkpoint, of the tensors that these are made from."""
    return {source for name in names for source in remapped.origin(name).sources}


def _dropping(unusable: set[str], chosen: Remapped) -> list[Option]:
    """Return the option that leaves out these tensors of the opened checkpoint, unless nothing would remain."""
    names = [name for name in chosen.tensors if not unusable.isdisjoint(chosen.origin(name).sources)]
    if len(names) == len(chosen.tensors):
        return []
    names += sorted(unusable - _sources(chosen, names))  # These are so damaged that they are not even listed.
    return [Option(DROP.name, exactly(names))]


def content_key(tensor: Tensor) -> Hashable:
    """Return a key that is equal for tensors with the same values from the same place."""
    decoded_from = tensor.decoded.source if tensor.decoded else None
    return tensor.source, tensor.offset, tensor.dtype, tensor.shape, decoded_from


def check_groups(before: Remapped, result: Remapped) -> None:
    """Refuse a result that uses some tensors of a quantised weight without keeping them all as they were."""
    if result is before:
        return
    _check_scales_are_not_cast(before, result)
    if not (groups := quantisation.find_groups(before.tensors)):
        return
    used = _sources(result, result.tensors)
    regrouped = quantisation.find_groups(result.tensors)
    whole = {content_key(tensor) for group in regrouped for tensor in group.parts.values()}
    for group in groups:
        members = group.parts.values()
        names = [name for tensor in members for name in before.origin(tensor.name).sources]
        if not used.isdisjoint(names) and not whole.issuperset(map(content_key, members)):
            raise TensorloupeError(
                f"{some(group.names, 4)} are one {group.scheme} weight, and these steps would part or change them.",
                "Rename or drop them together.",
            )


def _check_scales_are_not_cast(before: Remapped, result: Remapped) -> None:
    """Refuse a result in which a quantised weight's scale or zero point has another dtype than it had."""
    scales = quantisation.find_quantised(before.tensors, quantisation.nodes_of(before)).companions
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
