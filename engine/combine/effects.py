"""What an adapter does to a model, as a comparison of the model before and after."""

from collections.abc import Mapping
from statistics import median

from msgspec import Struct, structs

from tensorloupe.engine.analysis import comparison
from tensorloupe.engine.analysis.comparison import Comparison, Pair
from tensorloupe.engine.combine.adapter import Adapter, is_adapter
from tensorloupe.engine.combine.baking import changed_tensors, ingredient, prepared
from tensorloupe.engine.combine.inputs import check_weights
from tensorloupe.engine.combine.placing import Base, adapter_fit
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.locate.arguments import AnyModel, as_checkpoint
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.text import plural
from tensorloupe.engine.weights import casting


class Effect(Struct, frozen=True):
    """An adapter's effect at one strength.

    Attributes:
        before: Those of the base's tensors that the adapter changes, in float32.
        after: The same with the adapter baked in, before they are rounded to the base's dtype.
        comparison: The comparison of those two. A pair's `relative_norm` is ‖ΔW‖ / ‖W‖.
    """

    strength: float
    before: Checkpoint
    after: Checkpoint
    comparison: Comparison


def base_and_adapter(a: Checkpoint, b: Checkpoint) -> tuple[Checkpoint, Checkpoint] | None:
    """Return two checkpoints with the adapter last, or None unless one is an adapter with modules in the other."""
    base, adapter = (b, a) if is_adapter(a) else (a, b)
    if is_adapter(base) or not is_adapter(adapter) or not adapter_fit(adapter, base).matched:
        return None
    return base, adapter


def compare(a: AnyModel, b: AnyModel, *, stored: bool = False) -> Comparison:
    """Pair the tensors of two models, and measure how each pair differs.

    If one is an adapter for the other, the pairs are the weights that it changes, before and after.

    Args:
        a: The first model, or its path.
        b: The second.
        stored: Compare the tensors as they are stored: the parts of quantised weights, and an adapter's factors.

    Returns:
        The pairs, the tensors that only one side has, and the entries of metadata and config that differ.

    Raises:
        TensorloupeError: One of the models has lost tensors, or only part of the adapter fits.
    """
    a, b = as_checkpoint(a), as_checkpoint(b)
    if not stored and (pair := base_and_adapter(a, b)):
        return effect_of(*pair).comparison
    return comparison.compare(a, b, stored=stored)


def effect_of(
    base: Checkpoint, adapter: Checkpoint, strength: float = 1, alpha: float | None = None, known: Effect | None = None
) -> Effect:
    """Measure an adapter's effect. That at another strength, if it is `known`, may spare reading the weights again."""
    model = prepared(base, [adapter])
    index = Base(model.tensors, model.config)
    [strength] = check_weights([strength], 1)
    fitted = ingredient(model, index, adapter, strength, alpha, skip_absent=True)
    changed = changed_tensors(index, [fitted] if strength else [])

    def side(tensors: Mapping[str, Tensor]) -> Checkpoint:
        exact = {name: casting.cast(tensors[name], "float32") for name in changed if name in tensors}
        return Checkpoint(path=model.path, format=model.format, tensors=exact, config=model.config)

    before, after = side(index.tensors), side(changed)
    if known and known.strength and strength and _is_proportional(fitted.adapter):
        pairs = [_scaled(pair, abs(strength / known.strength)) for pair in jobs.paced(known.comparison.pairs)]
        measured = structs.replace(known.comparison, pairs=pairs)
    else:
        measured = comparison.compare(before, after)
    measured = structs.replace(measured, summary=_summary(measured, len(model.tensors)), notes=tuple(fitted.notes))
    return Effect(strength, before, after, measured)


def _is_proportional(adapter: Adapter) -> bool:
    """Return whether each of an adapter's changes grows in step with its strength."""
    return all(change.action != "replace" and "magnitude" not in change.parts for change in adapter.changes)


def _scaled(pair: Pair, factor: float) -> Pair:
    if pair.status != "changed":
        return pair
    largest, relative = (number and number * factor for number in (pair.max_abs, pair.relative_norm))
    return structs.replace(pair, max_abs=largest, relative_norm=relative, cosine=None)


def _summary(measured: Comparison, total: int) -> str:
    changed = [pair for pair in measured.pairs if pair.status != "same"]
    if not changed and not measured.only_b:
        return "The adapter changes nothing"
    summary = f"The adapter changes {len(changed):,} of {plural(total, 'tensor')}"
    if sizes := [pair.relative_norm for pair in changed if pair.relative_norm]:
        summary += f", by {100 * median(sizes):.3g}% at the median and {100 * max(sizes):.3g}% at most"
    return f"{summary}, and adds {len(measured.only_b):,}" if measured.only_b else summary
