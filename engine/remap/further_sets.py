"""Keeping a model's further sets of weights out of the way of roots and recipes, which concern the main weights."""

from collections.abc import Callable
from typing import TypeVar

from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.remap.remapped import Remapped

C = TypeVar("C", bound=Checkpoint)


def on_main_weights(checkpoint: C, change: Callable[[C], Remapped]) -> Remapped:
    """Return the result of a change that sees only the main weights, with the further sets as they were."""
    if not checkpoint.further_sets:
        return change(checkpoint)
    main_names, further_names = checkpoint.split_further_sets()
    result = change(structs.replace(checkpoint, tensors={name: checkpoint.tensors[name] for name in main_names}))
    further = {name: checkpoint.tensors[name] for names in further_names.values() for name in names}
    return structs.replace(result, tensors={**result.tensors, **further})


def without_metadata_of_parts(plan: Remapped) -> Remapped:
    """Return a plan whose components and further sets have no metadata of their own."""
    return structs.replace(
        plan,
        components={name: structs.replace(part, metadata={}) for name, part in plan.components.items()},
        further_sets={name: structs.replace(part, metadata={}) for name, part in plan.further_sets.items()},
    )
