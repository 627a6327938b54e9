"""Baking adapters into a base. The sums are in float32, and are rounded once, to the base's dtype."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import structs

from tensorloupe.engine.combine import heads
from tensorloupe.engine.combine.adapter import (
    Adapter,
    is_adapter,
    is_whole_peft_model,
    read_adapter,
    require_understood,
    scale_of,
)
from tensorloupe.engine.combine.adapter_files import has_adapters_tokenizer, with_tokenizer_of, without_adapters
from tensorloupe.engine.combine.changed_weights import ChangedWeights
from tensorloupe.engine.combine.inputs import (
    check_weights,
    float_weights,
    needs_transformers_names,
    with_tensors,
    with_transformers_names,
)
from tensorloupe.engine.combine.placing import Base, Placed, place
from tensorloupe.engine.combine.resizing import Resizing
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.sources.blob import many_reads
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.locate.arguments import AnyModel, as_checkpoint, as_list
from tensorloupe.engine.remap.remapped import Remapped
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import plural, some


class Ingredient(NamedTuple):
    """An adapter that fits a base, and how it is to be baked. `notes` name the modules that are left out."""

    adapter: Adapter
    placed: list[Placed]
    strength: float
    alpha: float | None
    notes: list[str]

    @property
    def tensors(self) -> set[str]:
        """The names of the tensors that it changes or adds."""
        return {part.tensor for each in self.placed for part in each.rows}

    @property
    def saved(self) -> list[str]:
        """The names of the tensors that it brings whole."""
        return [part.tensor for each in self.placed if each.change.replaces_all for part in each.rows]

    def account(self) -> list[str]:
        """Return sentences on what baking it does."""
        name, count = self.adapter.checkpoint.path.name, len(self.tensors)
        if not self.strength:
            return [f"Left out {name}, whose strength is 0."]
        return [f"Baked {name} into {plural(count, 'tensor')} at strength {self.strength:g}.", *self.notes]


def bake(
    base: AnyModel,
    adapters: AnyModel | Sequence[AnyModel],
    strengths: Sequence[float] | None = None,
    *,
    alpha: float | Sequence[float | None] | None = None,
    skip_absent: bool = False,
    root: str | None = None,
) -> Remapped:
    """Return a model with adapters baked in. Its weights are computed when they are read.

    Args:
        base: The model, or its path. Quantised weights are dequantised.
        adapters: An adapter or its path, or several, which are applied in turn.
        strengths: One for each adapter. The default is 1.
        alpha: The alpha of the adapters that do not state theirs, or a list with one or None for each adapter.
        skip_absent: Leave out the modules of a component that the base lacks altogether, such as a text encoder.
        root: The base's set of weights to take, if it has several.

    Raises:
        TensorloupeError: A module has no weight of its shape in the base, or cannot be baked, or the adapters would
            part tied tensors that the model cannot load apart.
    """
    opened = [as_checkpoint(adapter) for adapter in as_list(adapters)]
    strengths = [1.0] * len(opened) if strengths is None else check_weights(strengths, len(opened))
    alphas = alpha if isinstance(alpha, Sequence) and not isinstance(alpha, str) else [alpha] * len(opened)
    if len(alphas) != len(opened):
        cause = f"Got {plural(len(alphas), 'alpha')} for {plural(len(opened), 'adapter')}."
        raise TensorloupeError(cause, "Give one for all of them, or one for each.")
    model = prepared(as_checkpoint(base), opened, root)
    jobs.begin_phase("Matching the modules")
    index = Base(model.tensors, model.config)
    settings = zip(opened, strengths, alphas, strict=True)
    fitted = [ingredient(model, index, *each, skip_absent=skip_absent) for each in settings]
    active = [each for each in fitted if each.strength]
    changed = changed_tensors(index, active)
    notes = [note for each in fitted for note in each.account()]
    baked = _with_true_ties(model.noting(*notes), index, changed)
    for each in sorted(active, key=lambda each: heads.embedding_of(each.tensors) is not None):
        baked = with_tokenizer_of(baked, each.adapter.checkpoint)  # One that changes the embedding has the last word.
    problems = (*model.problems, *(problem for each in active for problem in each.adapter.checkpoint.problems))
    return structs.replace(_with_true_heads(baked, index, changed, active), problems=problems)


def prepared(base: Checkpoint, adapters: Sequence[Checkpoint], root: str | None = None) -> Remapped:
    """Return a base as the adapters are baked into it: as floats, and under names that they know."""
    is_renamed = any(needs_transformers_names(base, adapter) for adapter in adapters)
    return without_adapters(float_weights(with_transformers_names(base) if is_renamed else base, root), adapters)


def ingredient(
    model: Remapped, index: Base, opened: Checkpoint, strength: float, alpha: float | None, *, skip_absent: bool
) -> Ingredient:
    """Place an adapter's changes in a model, whose modules `index` has. Raises unless it fits."""
    if not (is_adapter(opened) or is_whole_peft_model(opened)):
        raise TensorloupeError("it is not an adapter.", "Choose a LoRA or one of its relatives.", where=opened.path)
    if opened.config is None and opened.config_file:
        raise next(problem for problem in opened.problems if problem.kind == "notice").as_error()
    adapter = read_adapter(float_weights(opened))
    require_understood(adapter)
    placed, fit = place(adapter, index)
    if not fit.fits or (fit.absent and not skip_absent):
        raise fit.refusal(opened, model)
    notes = [f"Left out its {plural(count, 'module')} for the {name}." for name, count in fit.absent.items()]
    return Ingredient(adapter, placed, strength, alpha, notes)


def changed_tensors(index: Base, ingredients: Sequence[Ingredient]) -> dict[str, Tensor]:
    """Return the tensors that some adapters change or add. Each of a set of tied ones is there by itself."""
    weights = ChangedWeights(index.ties)
    # A saved tensor is what the updates are added to, whichever adapter brings it.
    weights.replace([placed for each in ingredients for placed in each.placed if placed.change.action == "replace"])
    with many_reads():  # Each module's alpha may be a tensor that has to be read.
        for each in ingredients:
            for placed in jobs.paced(each.placed):
                if placed.change.action != "replace":
                    weights.apply(placed, scale_of(each.adapter, placed.change, each.alpha), each.strength)
    return weights.changed()


def _with_true_ties(model: Remapped, index: Base, changed: Mapping[str, Tensor]) -> Remapped:
    """Return a model with the changes. If they part tied tensors, each is written and the config no longer ties any."""
    ties, tensors = index.ties, {**index.tensors, **changed}
    parted = ties.parted(changed)
    if not parted:
        left_out = ties.left_out()
        baked = with_tensors(model, {name: tensor for name, tensor in tensors.items() if name not in left_out})
        embedding = heads.embedding_of(tensors)
        if embedding in changed and not index.loaded and heads.HEAD not in tensors:
            return baked.noting(f"The base's class is not known. If it ties a head to {embedding}, that changes too.")
        return baked
    names = " and ".join(parted[0])
    if ties.is_fixed or any(tensors[a].shape != tensors[b].shape for a, b in parted):
        cause = f"the adapter changes {names} differently, but this model can only have them alike."
        raise TensorloupeError(cause, "Keep it as an adapter, and load it with PEFT.", where=model.path)
    baked = with_tensors(model, tensors, f"The adapter changes {names} differently, so they are no longer tied.")
    return structs.replace(baked, config=model.config and ties.untied_config())


def _with_true_heads(
    baked: Remapped, index: Base, changed: Mapping[str, Tensor], ingredients: Sequence[Ingredient]
) -> Remapped:
    """Return a baked model with a config that fits the embedding and the heads that the adapters brought."""
    if not baked.config:
        return baked
    resized = Resizing(
        baked.config, index.tensors, {name: changed[name] for each in ingredients for name in each.saved}
    )
    if resized.unexplained:
        note = f"Left out the config, which has no known setting for the new size of {some(resized.unexplained)}."
        return structs.replace(baked, config=None, config_file=None).noting(note)
    config, notes = resized.config, resized.notes
    if resized.has_new_tokens and not has_adapters_tokenizer(baked):
        notes.append("No tokenizer lies with the adapter. Use the one that it was trained with.")
    for each in ingredients:
        if each.saved:
            config, more = heads.for_task(config, each.adapter.config, baked.tensors)
            notes += more
    new_matrices = [name for name, tensor in changed.items() if name not in index.tensors and len(tensor.shape) > 1]
    if unplaced := heads.unknown_to_class(config, new_matrices):
        notes.append(f"It is not known whether the class that the config names will load the new {some(unplaced)}.")
    return structs.replace(baked, config=config).noting(*notes)
