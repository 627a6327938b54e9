"""Planning a conversion: its options are applied in order, and checked, before anything is read or written."""

import os
from collections.abc import Hashable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.conversion import REMAP_OPTIONS, Conversion, conversion_from
from tensorloupe.engine.core.sources.base import Memory
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.locate.arguments import AnyModel, as_checkpoint
from tensorloupe.engine.readers.common.tiling import SHARDING_KEY
from tensorloupe.engine.recipes.loading import load_recipe
from tensorloupe.engine.recipes.mistakes import blaming
from tensorloupe.engine.recipes.passes import Pass, field_names, passes_of
from tensorloupe.engine.recipes.recipe import Recipe, Rename, Selection
from tensorloupe.engine.remap.further_sets import on_main_weights, without_metadata_of_parts
from tensorloupe.engine.remap.precision import with_precision
from tensorloupe.engine.remap.recipe_runner import RecipeFailed, apply_recipe
from tensorloupe.engine.remap.recovered_names import with_recovered_names
from tensorloupe.engine.remap.remapped import Remapped
from tensorloupe.engine.remap.safeguards import check_damage, check_groups, content_key
from tensorloupe.engine.remap.saved_modules import with_true_saved_modules
from tensorloupe.engine.remap.selection import selected, take_root
from tensorloupe.engine.remap.settings import with_settings
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import Option, TensorloupeError
from tensorloupe.engine.support.text import some
from tensorloupe.engine.support.timed_regex import Expression
from tensorloupe.engine.weights.schemes import settings

PassOrPath = Pass | str | os.PathLike[str]  # A string or a path names a recipe.


def remap_checkpoint(checkpoint: AnyModel, *steps: PassOrPath, **options: Any) -> Remapped:
    """Return a checkpoint as it would be exported. Nothing is read until the values of its tensors are.

    Args:
        checkpoint: The model, or its path.
        steps: Recipes and `Rename`s, which apply in turn.
        options: The fields of `Conversion` from `root` to `metadata`.

    Returns:
        The remapped checkpoint, whose `notes` say what was left out or changed.
    """
    return plan_conversion(as_checkpoint(checkpoint), conversion_from({"steps": steps, **options}, REMAP_OPTIONS))


def plan_conversion(checkpoint: Checkpoint, conversion: Conversion) -> Remapped:
    """Apply those options of a conversion that decide the tensors and their metadata."""
    jobs.begin_phase("Planning")
    passes = load_passes(conversion.steps)
    if conversion.root and conversion.root in checkpoint.parts:
        checkpoint = _only_part(checkpoint, conversion.root)
        conversion = structs.replace(conversion, root=None)
    try:
        with jobs.collector_paused():
            result = _plan_tensors(checkpoint, conversion, passes)
    except TensorloupeError as error:
        if isinstance(error, RecipeFailed) and error.needed and checkpoint.config is None:
            # The true cause may be a config that could not be read.
            notices = [problem.message for problem in checkpoint.problems if problem.kind == "notice"]
            error.cause = " ".join([*notices, error.cause])
        error.where = error.where or str(checkpoint.path)
        raise
    for problem in checkpoint.problems:
        if problem.kind == "notice" and problem.tensors:  # It is a doubt about the values that are written.
            result = result.noting(problem.message)
    # The export decides whether a wrong checksum refuses it. Every other problem has been dealt with.
    corrupt = tuple(problem for problem in checkpoint.problems if problem.kind == "corrupt")
    return structs.replace(_with_metadata(checkpoint, result, conversion), problems=corrupt)


def without_damage(checkpoint: Checkpoint) -> list[Option]:
    """Return the option that leaves a model's damaged tensors out of a conversion, if those are what refuses it."""
    try:
        plan_conversion(checkpoint, Conversion())
    except TensorloupeError as error:
        return [option for option in error.options if option.name == "drop" and option.value]
    return []


def load_passes(steps: Sequence[PassOrPath]) -> list[Pass]:
    """Return the passes that a conversion's steps come to, with every recipe read and flattened."""
    passes: list[Pass] = []
    for step in steps:
        if isinstance(step, Rename | Selection):
            passes.append(step)
        else:
            passes += passes_of(step if isinstance(step, Recipe) else load_recipe(step))
    return passes


def _only_part(checkpoint: Checkpoint, name: str) -> Remapped:
    """Return one component or further set of a model, as a model of its own."""
    return Remapped.of(checkpoint.parts[name]).noting(f"Took only {name}, and left the rest of the model behind.")


def _plan_tensors(checkpoint: Checkpoint, conversion: Conversion, passes: list[Pass]) -> Remapped:
    """Take the root and the selection, run the passes, and then deal with ties and dtypes."""
    step_fields = [*field_names(passes), *(settings.FIELDS if conversion.dequantise else ())]
    if not conversion.recovers_config:  # A config checks the rest against its own fields.
        _check_overrides(conversion.overrides, step_fields)
    rooted = on_main_weights(checkpoint, partial(take_root, key=conversion.root))
    result = chosen = selected(rooted, conversion.select, conversion.drop)
    if conversion.dequantise:
        from tensorloupe.engine.remap.dequantising import dequantised

        result = dequantised(checkpoint, chosen, conversion.overrides)
    elif any(tensor.coding for tensor in chosen.tensors.values() if tensor.decoded):
        from tensorloupe.engine.remap.dequantising import with_codings_applied

        result = with_codings_applied(checkpoint, chosen)
    for name, reason in checkpoint.unopened.items():
        if "/" not in name and not checkpoint.model_files.named(name):  # This is no file, but a part of one.
            result = result.noting(f"{name}: {reason}")
    if checkpoint.attachments:
        result = result.noting(f"Left out what is not a tensor: {some(checkpoint.attachments, 12)}.")
    before_steps = result
    for next_pass in passes:
        result = on_main_weights(result, partial(_run_pass, next_pass, conversion.overrides, checkpoint))
    check_damage(checkpoint, chosen, result, conversion.select, conversion.drop)
    check_groups(before_steps, result)
    result = with_true_saved_modules(rooted, result)
    if conversion.recovers_config:
        from tensorloupe.engine.remap.loadable import made_loadable

        result = on_main_weights(result, partial(made_loadable, conversion=conversion, other_fields=step_fields))
    if conversion.ties == "once":
        result = _untied(result)
    return with_precision(result, conversion)


def _check_overrides(overrides: Mapping[str, Any], known: Sequence[str]) -> None:
    if unknown := [name for name in overrides if name not in known]:
        remedy = f"The fields are {some(known, 40)}." if known else "Fields belong to recipes: add one that has it."
        raise TensorloupeError(f"there is no field {some(unknown)} to set.", remedy)


def _run_pass(next_pass: Pass, overrides: Mapping[str, Any], opened: Checkpoint, source: Remapped) -> Remapped:
    if isinstance(next_pass, Selection):
        return selected(source, next_pass.select, next_pass.drop)
    if isinstance(next_pass, Rename):
        return _renamed(source, next_pass)
    if next_pass.recover_names:
        source = with_recovered_names(source, opened)
    if next_pass.layout:
        from tensorloupe.engine.remap.pipelines.crossing import in_other_layout

        source = in_other_layout(next_pass, source, overrides)
    has_rules = next_pass.rules or next_pass.rename or next_pass.config
    if (next_pass.recover_names or next_pass.layout) and not has_rules:
        return source
    return apply_recipe(next_pass, source, overrides)


def _renamed(source: Remapped, rename: Rename) -> Remapped:
    with blaming(rename.recipe, rename.part) if rename.recipe else nullcontext():
        expression = Expression(rename.pattern)
        names = {old: expression.substitute(rename.replacement, old) for old in jobs.paced(source.tensors)}
    if all(old == new for old, new in names.items()):
        return source.noting(f"The rename of {rename.pattern} changed no name.")
    label = f"[rename] {rename.pattern}"
    return source.replaced(
        (source.tensors[old].named(new), [old], label if old != new else "") for old, new in names.items()
    )


def _untied(source: Remapped) -> Remapped:
    """Keep the first name of each set of tied tensors, and record the others as safetensors' `save_model` does."""
    first_names: dict[Hashable, str] = {}
    aliases = {}
    for name, tensor in jobs.paced(source.tensors.items()):
        kept = first_names.setdefault(content_key(tensor), name)
        if kept != name and _can_be_tied(tensor):
            aliases[name] = kept
    tensors = {name: tensor for name, tensor in source.tensors.items() if name not in aliases}
    result = structs.replace(source, tensors=tensors, metadata={**source.metadata, **aliases})
    return result.noting(f"Left out {some(aliases)}, tied to {some(aliases.values())}.") if aliases else result


def _can_be_tied(tensor: Tensor) -> bool:
    """Return whether a tensor has values from a file. Equal constants, such as two zero biases, are not tied."""
    return tensor.count > 0 and not all(isinstance(leaf, Memory) for leaf in tensor.source.leaves())


def _with_metadata(checkpoint: Checkpoint, result: Remapped, conversion: Conversion) -> Remapped:
    """Return a plan with the source's metadata that still holds, the records of its own ties, and the user's."""
    new_ties = {key: value for key, value in result.metadata.items() if key not in checkpoint.metadata}
    if conversion.strip_metadata:
        result = structs.replace(without_metadata_of_parts(result), metadata={})
    else:
        inherited = [key for key in checkpoint.metadata if key in result.metadata]
        result = result.without_metadata([key for key in inherited if _is_stale(key, checkpoint, result)])
    if conversion.keep_settings:
        result = with_settings(checkpoint, result)
    return structs.replace(result, metadata={**result.metadata, **new_ties, **conversion.metadata})


def _is_stale(key: str, checkpoint: Checkpoint, result: Remapped) -> bool:
    """Return whether an entry of the metadata is untrue of the result."""
    if key == SHARDING_KEY:  # It would make the export look like one rank's file.
        return True
    value = result.metadata[key]
    is_tie = "." in key and isinstance(value, str) and value in checkpoint.tensors  # as `dropped name: kept name`
    return is_tie and value not in result.tensors
