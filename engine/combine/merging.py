"""Merging whatever is given: whole models are averaged, and adapters are baked into the result."""

from collections.abc import Sequence

from tensorloupe.engine.combine.adapter import is_adapter, is_whole_peft_model, refuse_unused_alpha
from tensorloupe.engine.combine.averaging import average
from tensorloupe.engine.combine.baking import bake
from tensorloupe.engine.combine.inputs import check_weights
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.locate.arguments import AnyModel, as_checkpoint
from tensorloupe.engine.remap.remapped import Remapped
from tensorloupe.engine.support.errors import TensorloupeError


def merge(
    base: AnyModel,
    *others: AnyModel,
    weights: Sequence[float] | None = None,
    alpha: float | None = None,
    skip_absent: bool = False,
    root: str | None = None,
) -> Remapped:
    """Return a model with other models averaged in, and then with adapters baked in.

    Args:
        base: The model that gives the result its names, dtypes and config, or its path.
        others: Models and adapters, or their paths.
        weights: One for each of `others`: a model's share, as in `average`, or an adapter's strength, as in `bake`.
        alpha: The alpha of the adapters that do not state theirs.
        skip_absent: Leave out an adapter's modules for a component that the base lacks altogether.
        root: The set of weights to take from each model, if they have several.
    """
    first, opened = as_checkpoint(base), [as_checkpoint(other) for other in others]
    given = None if weights is None else check_weights(weights, len(opened))
    adapters = [number for number, other in enumerate(opened) if _is_baked_into(first, other)]
    models = [number for number in range(len(opened)) if number not in adapters]
    refuse_unused_alpha([] if is_adapter(first) else [opened[number] for number in adapters], alpha)
    if is_adapter(first):
        if models:
            cause = "it is an adapter, and the model that it is baked into has to come first."
            raise TensorloupeError(cause, "Give them in the other order.", where=first.path)
        return average([first, *opened], given, root=root)
    if models or not adapters:
        shares = given and [given[number] for number in models]
        averaged = average([first, *(opened[number] for number in models)], shares, root=root)
        if not adapters:
            return averaged
        first, root = averaged, None
    strengths = given and [given[number] for number in adapters]
    chosen = [opened[number] for number in adapters]
    return bake(first, chosen, strengths, alpha=alpha, skip_absent=skip_absent, root=root)


def _is_baked_into(first: Checkpoint, other: Checkpoint) -> bool:
    """Two whole PeftModels are averaged, but one is baked into its plain base."""
    return is_adapter(other) or (is_whole_peft_model(other) and not is_whole_peft_model(first))
