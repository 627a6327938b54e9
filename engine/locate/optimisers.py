"""Giving an optimiser's state the names of its parameters, from the same file or from the model beside it."""

from collections.abc import Callable
from contextlib import suppress

from msgspec import structs

from tensorloupe.engine.core import roots
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.locate import weight_sets
from tensorloupe.engine.locate.model import LocatedModel
from tensorloupe.engine.readers import registry
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.weights.counting import tally
from tensorloupe.engine.weights.optimiser_names import name_states


def with_named_states(
    checkpoint: Checkpoint, model: LocatedModel, open_weights: Callable[[LocatedModel], Checkpoint]
) -> Checkpoint:
    """Return a checkpoint whose `own_names` say which parameter each of its optimiser's states belongs to."""
    owner = checkpoint
    if all(tensor.role == "optimiser" for tensor in checkpoint.tensors.values()):
        with suppress(TensorloupeError):
            sets = weight_sets.sets_in(model.entry.parent)
            if len(sets) == 1:
                owner = open_weights(weight_sets.preferred(*sets.values()))
    skip = roots.find_roots(owner.tensors.values())[0].prefix_length
    parameters = [tensor.named(tensor.name[skip:]) for tensor in tally(owner.tensors.values()).weights]
    names = name_states(checkpoint, parameters, is_order_known=registry.named(owner.format).may_hold_pickles)
    return structs.replace(checkpoint, own_names={**checkpoint.own_names, **names})
