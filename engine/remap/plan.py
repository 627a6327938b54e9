"""The whole of a conversion: every option of `convert`, applied in order, and checked before anything is written."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.conversion import REMAP_OPTIONS, Conversion, conversion_from
from tensorloupe.engine.core.sources.base import Memory
from tensorloupe.engine.locate.arguments import AnyModel, as_checkpoint
from tensorloupe.engine.recipes.loading import load_recipe
from tensorloupe.engine.recipes.recipe import Recipe, Rename, Selection, Stage
from tensorloupe.engine.recipes.stages import stages_of
from tensorloupe.engine.remap.applying import apply_recipe
from tensorloupe.engine.remap.further_sets import on_main_weights, without_metadata_of_parts
from tensorloupe.engine.remap.precision import cast_all, undo_casts
from tensorloupe.engine.remap.remapped import Remapped
from tensorloupe.engine.remap.safeguards import check_damage, check_groups, content
from tensorloupe.engine.remap.selection import selected, take_root
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import some
from tensorloupe.engine.support.timed_regex import Expression
from tensorloupe.engine.weights import casting
from tensorloupe.engine.weights.ungathered import SHARDING_KEY

Step = Stage | str | os.PathLike[str]  # the last two name a recipe


def remap_checkpoint(checkpoint: AnyModel, *steps: Step, **options: Any) -> Remapped:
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
    loaded = load_steps(conversion.steps)
    root, select, drop, overrides = conversion.root, conversion.select, conversion.drop, conversion.overrides
    try:
        with jobs.collector_paused():
            _check_overrides(overrides, loaded)
            if root and root in checkpoint.parts:
                checkpoint, root = _only_part(checkpoint, root), None
            result = chosen = selected(on_main_weights(checkpoint, partial(take_root, key=root)), select, drop)
            for step in loaded:
                result = on_main_weights(result, partial(_staged, stage=step, overrides=overrides))
            check_damage(checkpoint, chosen, result, select, drop)
            check_groups(chosen, result)
            if conversion.ties == "once":
                result = _untied(result)
            result = undo_casts(result, conversion.keep_dtype)
            if conversion.dtype:
                result = cast_all(result, casting.dtype_named(conversion.dtype), conversion.keep_dtype)
    except TensorloupeError as error:
        if checkpoint.config is None and getattr(error, "needed", None):  # a config that could not be read is the cause
            error.cause = " ".join([*(p.message for p in checkpoint.problems if p.kind == "notice"), error.cause])
        if not (error.where or error.cause.startswith(str(checkpoint.path))):
            error.where = str(checkpoint.path)
        raise
    if conversion.strip_metadata:
        kept, result = {}, without_metadata_of_parts(result)
    else:
        kept = _true_metadata(checkpoint, result)
        if stale := [key for key in checkpoint.metadata if key in result.metadata and key not in kept]:
            result = result.noting(f"Dropped the metadata {some(stale)}, which no longer holds.")
    ties_kept = {key: value for key, value in result.metadata.items() if key not in checkpoint.metadata}
    corrupt = tuple(problem for problem in checkpoint.problems if problem.kind == "corrupt")  # The export decides.
    return structs.replace(result, metadata={**kept, **ties_kept, **conversion.metadata}, problems=corrupt)


def load_steps(steps: Sequence[Step]) -> list[Stage]:
    loaded: list[Stage] = []
    for step in steps:
        if isinstance(step, Rename | Selection):
            loaded.append(step)
        else:
            loaded += stages_of(step if isinstance(step, Recipe) else load_recipe(step))
    return loaded


def _only_part(checkpoint: Checkpoint, name: str) -> Remapped:
    """Return one component or further set of a model, as a model of its own."""
    return Remapped.of(checkpoint.parts[name]).noting(f"Took only {name}, and left the rest of the model behind.")


def _staged(source: Remapped, stage: Stage, overrides: Mapping[str, Any]) -> Remapped:
    if isinstance(stage, Selection):
        return selected(source, stage.select, stage.drop)
    return _renamed(source, stage) if isinstance(stage, Rename) else apply_recipe(stage, source, overrides)


def _check_overrides(overrides: Mapping[str, Any], steps: Sequence[Stage]) -> None:
    known = [name for step in steps if isinstance(step, Recipe) for name in step.config | step.values]
    if unknown := [name for name in overrides if name not in known]:
        remedy = f"The fields are {some(known, 40)}." if known else "Fields belong to recipes: add one that has it."
        raise TensorloupeError(f"there is no field {some(unknown)} to set.", remedy)


def _renamed(source: Remapped, rename: Rename) -> Remapped:
    expression, label = Expression(rename.pattern), f"[rename] {rename.pattern}"
    try:
        names = {old: expression.substitute(rename.replacement, old) for old in jobs.paced(source.tensors)}
    except TensorloupeError as error:
        raise TensorloupeError(f"{rename.origin}: {error}" if rename.origin else str(error)) from error
    if all(old == new for old, new in names.items()):
        return source.noting(f"The rename of {rename.pattern} changed no name.")
    return source.replaced(
        (source.tensors[old].named(new), [old], label if old != new else "") for old, new in names.items()
    )


def _untied(source: Remapped) -> Remapped:
    """Keep the first name of each set of tied tensors, and record the others as safetensors' `save_model` does."""
    first: dict[Any, str] = {}
    aliases = {}
    for name, tensor in jobs.paced(source.tensors.items()):
        kept = first.setdefault(content(tensor), name)
        # Constants that are equal, such as two zero biases, are not thereby tied.
        if kept != name and tensor.count and not all(isinstance(leaf, Memory) for leaf in tensor.source.leaves()):
            aliases[name] = kept
    tensors = {name: tensor for name, tensor in source.tensors.items() if name not in aliases}
    result = structs.replace(source, tensors=tensors, metadata={**source.metadata, **aliases})
    return result.noting(f"Left out {some(aliases)}, tied to {some(aliases.values())}.") if aliases else result


def _true_metadata(checkpoint: Checkpoint, result: Remapped) -> dict[str, Any]:
    """Without the records of ties (`dropped name: kept name`) that no longer hold."""

    def is_stale(key: str, value: Any) -> bool:
        if key == SHARDING_KEY:  # It would make the export look like one rank's file.
            return True
        return "." in key and isinstance(value, str) and value in checkpoint.tensors and value not in result.tensors

    return {key: value for key, value in result.metadata.items() if not is_stale(key, value)}
