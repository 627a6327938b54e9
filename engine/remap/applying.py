"""Running a recipe over a checkpoint. Every mistake is found here, before any byte is written."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from msgspec import structs

from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.recipes import expressions, patterns
from tensorloupe.engine.recipes.expressions import Unavailable
from tensorloupe.engine.recipes.making import Slots, completed, outputs, stand_ins
from tensorloupe.engine.recipes.patterns import Captures
from tensorloupe.engine.recipes.recipe import Recipe, Rule, blaming, listed
from tensorloupe.engine.recipes.scope import Field, ModelScope, RuleScope
from tensorloupe.engine.remap.remapped import Collision, Made, Remapped
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import plural, shape_text, some


class RecipeFailed(TensorloupeError):
    """With the recipe's fields, since changing one may be the remedy; `needed` is one that has no value."""

    def __init__(self, message: str, needed: str | None = None) -> None:
        super().__init__(message)
        self.needed = needed
        self.fields: list[Field] = []


def apply_recipe(recipe: Recipe, source: Remapped, overrides: Mapping[str, Any]) -> Remapped:
    scope = ModelScope(recipe, source, overrides)
    fields = _fields(recipe, scope)
    try:
        return _apply(recipe, source, scope, fields)
    except Collision:
        raise
    except TensorloupeError as error:
        failure = error if isinstance(error, RecipeFailed) else RecipeFailed(str(error))
        failure.fields = fields
        raise failure from error.__cause__


def _apply(recipe: Recipe, source: Remapped, scope: ModelScope, fields: list[Field]) -> Remapped:
    remaining = dict(source.tensors)
    sources = [text for _, rule in recipe.all_rules() for text in listed(rule.sources)]
    matches = any(scope.matching(text, {}) for text in sources) if sources else recipe.rules or recipe.config
    if not matches:
        raise TensorloupeError(
            f"the recipe {recipe.name} matches none of its tensors ({some(remaining, 2)}). Check that it suits this "
            "model; if the names have a prefix, strip it first (--rename, --root)."
        )
    notes = list(_checked(recipe, scope))
    for name in recipe.needs:
        with _explained(recipe, f"field {name}"):
            RuleScope(scope, {}).lookup(name)
    made: list[Made] = []
    dropped: list[str] = []
    for label, rule in recipe.all_rules():
        with _explained(recipe, label):
            groups = []
            for captures, slots in _groups(rule, scope, remaining):
                inputs = [tensor for tensor in slots if tensor]
                taken = [tensor.name for tensor in inputs]
                if rule.instead:
                    slots = [twin := _twin(rule, RuleScope(scope, captures, inputs), remaining)]
                    taken.append(twin.name)
                for name in () if rule.copy else taken:
                    remaining.pop(name, None)
                if rule.drop:
                    dropped += taken
                else:
                    groups.append(completed(rule, RuleScope(scope, captures, inputs), slots))
            made += [(tensor, sources, label) for tensor, sources in outputs(rule, groups)]

    if remaining and recipe.unmatched == "refuse":
        raise TensorloupeError(
            f"the recipe {recipe.name} has no rule for {some(remaining)}. Leave them out if not needed (--drop)."
        )
    if recipe.unmatched == "keep":
        made += [(tensor, [name], "") for name, tensor in remaining.items()]
        if remaining and not recipe.label and any(rule.targets or rule.do for _, rule in recipe.all_rules()):
            notes.append(f"No rule matched {plural(len(remaining), 'tensor')}, kept as named: {some(remaining)}.")
    else:
        dropped += remaining
    if dropped:
        notes.append(f"The recipe {recipe.name} dropped {plural(len(dropped), 'tensor')}: {some(dropped)}.")
    keeps_config = not recipe.config if recipe.keep_config is None else recipe.keep_config
    config = dict(source.config or {}) if keeps_config else {}
    config |= {field.name: field.value for field in fields if field.name in recipe.config and field.value is not None}
    result = source.replaced(made).noting(*notes)
    file = source.config_file if keeps_config else None
    result = structs.replace(result, config=config or None, config_file=file, fields=(*source.fields, *fields))
    return _without_metadata(recipe, structs.replace(result, file_name=recipe.file_name or source.file_name))


def _without_metadata(recipe: Recipe, result: Remapped) -> Remapped:
    keys = [patterns.pattern(text) for text in recipe.drop_metadata]
    if not (stale := [key for key in result.metadata if any(pattern.match(key) is not None for pattern in keys)]):
        return result
    kept = {key: value for key, value in result.metadata.items() if key not in stale}
    return structs.replace(result, metadata=kept).noting(f"Dropped the metadata {some(stale)}, which no longer holds.")


def _fields(recipe: Recipe, scope: ModelScope) -> list[Field]:
    fields = []
    for name in recipe.config | recipe.values:
        with blaming(f"the recipe {recipe.name}", f"field {name}"):
            fields.append(scope.field(name))
    return fields


@contextmanager
def _explained(recipe: Recipe, part: str) -> Iterator[None]:
    try:
        with blaming(f"the recipe {recipe.name}", part):
            yield
    except Unavailable as error:
        if error.field:
            message = f"the recipe {recipe.name} needs {error.field}, but there is no {error.what}. "
            raise RecipeFailed(message + f"Give it with --set {error.field}=VALUE.", error.field) from error
        raise TensorloupeError(f"the recipe {recipe.name}, {part}: there is no {error.what}.") from error


def _checked(recipe: Recipe, scope: ModelScope) -> Iterator[str]:
    """A check on a value that the model does not have passes."""
    for number, check in enumerate(recipe.checks, 1):
        with blaming(f"the recipe {recipe.name}", f"check {number}"):
            try:
                if expressions.evaluate(check.that, RuleScope(scope, {})):
                    continue
                message = RuleScope(scope, {}).filled(check.otherwise)
            except Unavailable:
                continue
        if check.refuse:
            raise TensorloupeError(f"the recipe {recipe.name} does not fit: {message}")
        yield message


def _groups(rule: Rule, scope: ModelScope, remaining: Mapping[str, Tensor]) -> Iterator[tuple[Captures, Slots]]:
    """The tensors that a rule takes together: one for each of its patterns, all with the same captures."""
    sources = listed(rule.sources)
    groups: dict[frozenset[Any], list[list[Tensor]]] = {} if sources else {frozenset(): []}
    for slot, text in enumerate(sources):
        for captures, tensor in jobs.paced(scope.matching(text, {})):
            if tensor.name in remaining:
                groups.setdefault(frozenset(captures.items()), [[] for _ in sources])[slot].append(tensor)
    alone = len(sources) == 1 or rule.drop
    for key, slots in jobs.paced(groups.items()):
        captures, present = dict(key), [tensor for slot in slots for tensor in slot]
        for inputs in [[tensor] for tensor in present] if alone else [present]:
            if rule.when == "true" or expressions.evaluate(rule.when, RuleScope(scope, captures, inputs)):
                yield captures, [*inputs] if alone else _whole(rule, slots, captures)


def _whole(rule: Rule, slots: list[list[Tensor]], captures: Captures) -> Slots:
    for text, slot, stand_in in zip(listed(rule.sources), slots, stand_ins(rule), strict=True):
        if len(slot) > 1:
            raise ValueError(f"{some(tensor.name for tensor in slot)} collide in one group; drop all but one")
        if not slot and not stand_in:
            present = some(tensor.name for slot in slots for tensor in slot)
            raise ValueError(f"there is {present}, but no {patterns.pattern(text).spelled(captures)} to go with it")
    return [slot[0] if slot else None for slot in slots]


def _twin(rule: Rule, scope: RuleScope, remaining: Mapping[str, Tensor]) -> Tensor:
    (tensor,), name = scope.tensors, scope.filled(rule.instead)
    if name not in remaining:
        raise ValueError(f"there is {tensor.name}, but no {name} to go with it")
    if remaining[name].shape != tensor.shape:
        raise ValueError(
            f"{name} is {shape_text(remaining[name].shape)}, but {tensor.name} is {shape_text(tensor.shape)}"
        )
    return remaining[name]
