"""The whole of a conversion: every option of `convert`, applied in order, and checked before anything is written."""

import os
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal

from msgspec import structs

from tensorloupe.engine import jobs, quantisation, roots
from tensorloupe.engine.checkpoint import Checkpoint
from tensorloupe.engine.dtypes import DTYPES
from tensorloupe.engine.errors import TensorloupeError
from tensorloupe.engine.expression import Expression
from tensorloupe.engine.remap import casting
from tensorloupe.engine.remap.applying import apply_recipe
from tensorloupe.engine.remap.recipe import Recipe, Rename, Selection, Stage, load_recipe
from tensorloupe.engine.remap.remapped import Remapped
from tensorloupe.engine.sources.base import Memory, Missing
from tensorloupe.engine.tensor import Tensor
from tensorloupe.engine.text import plural, some

Step = Recipe | Rename | str | os.PathLike[str]  # the last two name a recipe


class NeedsRoot(TensorloupeError):
    """There are several sets of weights."""


def remap_checkpoint(
    checkpoint: Checkpoint,
    *steps: Step,
    root: str | None = None,
    select: Sequence[str] = (),
    drop: Sequence[str] = (),
    overrides: Mapping[str, Any] = {},
    dtype: str | None = None,
    keep_dtype: Sequence[str] = (),
    ties: Literal["each", "once"] = "each",
    metadata: Mapping[str, str] = {},
    strip_metadata: bool = False,
) -> Remapped:
    """The checkpoint as it would be exported. Its tensors are lazy, and its `notes` say what was left or changed."""
    jobs.stage("Planning")
    loaded = load_steps(steps)
    try:
        with jobs.collector_paused():
            _check_overrides(overrides, loaded)
            if root and root in checkpoint.components:
                checkpoint, root = checkpoint.components[root], None
            result = chosen = _selected(take_root(checkpoint, root), select, drop)
            for step in loaded:
                result = _staged(result, step, overrides)
            _check_damage(checkpoint, result, select, drop)
            _check_groups(chosen, result)
            result = _untied(result) if ties == "once" else result
            result = _cast(result, casting.dtype_named(dtype), keep_dtype) if dtype else result
    except TensorloupeError as error:
        if checkpoint.config is None and getattr(error, "needed", None):  # a config that could not be read is the cause
            error.args = (" ".join([*(p.message for p in checkpoint.problems if p.kind == "notice"), str(error)]),)
        error.args = (f"{checkpoint.path}: {error}" if not str(error).startswith(str(checkpoint.path)) else str(error),)
        raise
    kept = {} if strip_metadata else _true_metadata(checkpoint, result)
    stale = [] if strip_metadata else [key for key in checkpoint.metadata if key in result.metadata and key not in kept]
    if stale:
        result = result.noting(f"Dropped the metadata {some(stale)}, which named tensors that are gone.")
    ties_kept = {key: value for key, value in result.metadata.items() if key not in checkpoint.metadata}
    return structs.replace(result, metadata={**kept, **ties_kept, **metadata}, problems=())


def load_steps(steps: Sequence[Step]) -> list[Stage]:
    loaded: list[Stage] = []
    for step in steps:
        if isinstance(step, Rename):
            loaded.append(step)
        else:
            loaded += (step if isinstance(step, Recipe) else load_recipe(step)).stages()
    return loaded


def _staged(source: Remapped, stage: Stage, overrides: Mapping[str, Any]) -> Remapped:
    if isinstance(stage, Selection):
        return _selected(source, stage.select, stage.drop)
    return _renamed(source, stage) if isinstance(stage, Rename) else apply_recipe(stage, source, overrides)


def take_root(checkpoint: Checkpoint, key: str | None) -> Remapped:
    tensors = checkpoint.tensors.values()
    root, *rivals = roots.find_roots(tensors) if key is None else [roots.choose_root(tensors, key)]
    if rivals:
        choices = " or ".join(f"--root {choice.key}" for choice in (root, *rivals[:7]))
        raise NeedsRoot(f"it holds {len(rivals) + 1} sets of weights. Choose one with {choices}, or all with --root .")
    result = Remapped.of(checkpoint)
    if root.depth or len(root.tensors) < len(tensors):
        result = result.replaced((new, [old.name], "") for new, old in zip(root.renamed(), root.tensors, strict=True))
    notes = [f"Took the weights under {root.key}."] if root.depth else []
    taken = {tensor.name for tensor in root.tensors}
    left = Counter(_group_left(tensor, root) for tensor in jobs.paced(tensors) if tensor.name not in taken)
    if left:
        listed = (name if count == 1 else f"{name} ({plural(count, 'tensor')})" for name, count in left.items())
        notes.append(f"Left out {some(listed, 12)}.")
    if values := dict.fromkeys(name.partition(".")[0] for name in checkpoint.values if not _is_torch_bookkeeping(name)):
        notes.append(f"Left out what is not a tensor: {some(values, 12)}.")
    return result.noting(*(problem.message for problem in checkpoint.problems if problem.kind == "notice"), *notes)


def _is_torch_bookkeeping(name: str) -> bool:
    return not name or "_metadata" in name.split(".")


def _group_left(tensor: Tensor, root: roots.Root) -> str:
    """The outermost container of a tensor that holds none of the root."""
    inside = root.tensors[0].path[: root.depth] if root.tensors else ()
    for depth in range(1, len(tensor.path) + 1):
        if tensor.path[:depth] != inside[:depth]:
            return ".".join(map(str, tensor.path[:depth]))
    return tensor.name


def _check_overrides(overrides: Mapping[str, Any], steps: Sequence[Stage]) -> None:
    known = [name for step in steps if isinstance(step, Recipe) for name in step.config | step.values]
    if unknown := [name for name in overrides if name not in known]:
        remedy = f"The fields are {some(known, 40)}." if known else "--set needs a recipe that has fields."
        raise TensorloupeError(f"there is no field {some(unknown)} to set. {remedy}")


class _Selection:
    def __init__(self, select: Sequence[str], drop: Sequence[str]) -> None:
        self.select, self.drop = [Expression(text) for text in select], [Expression(text) for text in drop]

    def keeps(self, name: str) -> bool:
        selected = not self.select or any(expression.finds(name) for expression in self.select)
        return selected and not any(expression.finds(name) for expression in self.drop)


def _selected(source: Remapped, select: Sequence[str], drop: Sequence[str]) -> Remapped:
    if not (select or drop):
        return source
    selection = _Selection(select, drop)
    kept = {name for name in jobs.paced(source.tensors) if selection.keeps(name)}
    for group in quantisation.find_groups(source.tensors):
        whole = not kept.isdisjoint(group.names) and not any(e.finds(n) for e in selection.drop for n in group.names)
        (kept.update if whole else kept.difference_update)(group.names)
    if not kept:
        raise TensorloupeError(
            f"--select and --drop leave no tensor. They see names such as {some(source.tensors, 2)}."
        )
    left = [name for name in source.tensors if name not in kept]
    result = structs.replace(source, tensors={name: tensor for name, tensor in source.tensors.items() if name in kept})
    return result.noting(f"Left out {plural(len(left), 'tensor')}: {some(left)}." if left else "Nothing was left out.")


def _renamed(source: Remapped, rename: Rename) -> Remapped:
    expression, label = Expression(rename.pattern), f"rename {rename.pattern}"
    names = {old: expression.substitute(rename.replacement, old) for old in jobs.paced(source.tensors)}
    if all(old == new for old, new in names.items()):
        return source.noting(f"The rename of {rename.pattern} changed no name.")
    return source.replaced((source.tensors[old].named(new), [old], label * (old != new)) for old, new in names.items())


def _check_damage(checkpoint: Checkpoint, result: Remapped, select: Sequence[str], drop: Sequence[str]) -> None:
    for problem in checkpoint.problems:
        if problem.kind in ("lost", "ambiguous"):
            used = {source for name in result.tensors for source in result.origin(name).sources}
            selection = _Selection(select, drop)
            needed = (name in used if name in checkpoint.tensors else selection.keeps(name) for name in problem.tensors)
            if any(needed) if problem.tensors else not (select and problem.kind == "lost"):
                raise TensorloupeError(problem.message)
    for source in {tensor.source for tensor in jobs.paced(result.tensors.values())}:
        for leaf in source.leaves():
            if isinstance(leaf, Missing):
                raise TensorloupeError(leaf.reason)


def _content(tensor: Tensor) -> Hashable:
    return tensor.source, tensor.offset, tensor.dtype, tensor.shape


def _check_groups(before: Remapped, result: Remapped) -> None:
    """The tensors of a quantised weight mean nothing apart."""
    if result is before or not (groups := quantisation.find_groups(before.tensors)):
        return
    used = {source for name in result.tensors for source in result.origin(name).sources}
    regrouped = quantisation.find_groups(result.tensors)
    whole = {_content(tensor) for group in regrouped for tensor in (group.weight, *group.companions)}
    for group in groups:
        members = (group.weight, *group.companions)
        names = [name for tensor in members for name in before.origin(tensor.name).sources]
        if not used.isdisjoint(names) and not whole.issuperset(map(_content, members)):
            raise TensorloupeError(
                f"{some(group.names, 4)} are one {group.scheme} weight, and these steps would part or change them. "
                "Rename or drop them together."
            )


def _untied(source: Remapped) -> Remapped:
    """Keep the first name of each set of tied tensors, and record the others as safetensors' `save_model` does."""
    first: dict[Any, str] = {}
    aliases = {}
    for name, tensor in jobs.paced(source.tensors.items()):
        kept = first.setdefault(_content(tensor), name)
        # Constants that are equal, such as two zero biases, are not thereby tied.
        if kept != name and tensor.count and not all(isinstance(leaf, Memory) for leaf in tensor.source.leaves()):
            aliases[name] = kept
    tensors = {name: tensor for name, tensor in source.tensors.items() if name not in aliases}
    result = structs.replace(source, tensors=tensors, metadata={**source.metadata, **aliases})
    return result.noting(f"Left out {some(aliases)}, tied to {some(aliases.values())}.") if aliases else result


def _cast(source: Remapped, dtype: str, keep: Sequence[str]) -> Remapped:
    expressions = [Expression(text) for text in keep]
    groups = quantisation.find_groups(source.tensors)
    spared = {name for group in groups for name in group.names} | ({"scaled_fp8"} if groups else set())
    spared |= {name for name in jobs.paced(source.tensors) if any(e.finds(name) for e in expressions)}
    bulk = sum(tensor.count for tensor in jobs.paced(source.tensors.values())) >= casting.BULK
    tensors = {
        name: tensor if name in spared else casting.cast(tensor, dtype, bulk)
        for name, tensor in jobs.paced(source.tensors.items())
    }

    def updated(config: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
        names = ("dtype", "torch_dtype") if DTYPES[dtype].bits > 8 else ()  # it is the dtype to compute in
        return config and {
            key: dtype if key in names else updated(value) if key in _inner_configs(config) else value
            for key, value in config.items()
        }

    components = {name: structs.replace(part, config=updated(part.config)) for name, part in source.components.items()}
    result = structs.replace(source, tensors=tensors, config=updated(source.config), components=components)
    return result.noting(f"Left {plural(len(groups), 'quantised weight')} uncast.") if groups else result


def _inner_configs(config: Mapping[str, Any]) -> list[str]:
    """Such as a multimodal model's `text_config`. A `quantization_config` has dtypes of another meaning."""
    return [key for key, value in config.items() if isinstance(value, Mapping) and "model_type" in value]


def _true_metadata(checkpoint: Checkpoint, result: Remapped) -> dict[str, Any]:
    """Without the records of ties (`dropped name: kept name`) that no longer hold."""

    def is_stale(key: str, value: Any) -> bool:
        return "." in key and isinstance(value, str) and value in checkpoint.tensors and value not in result.tensors

    return {key: value for key, value in result.metadata.items() if not is_stale(key, value)}
