"""Running a recipe's rules over a checkpoint. Every mistake is found here, before any byte is written."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from msgspec import structs

from tensorloupe.engine.recipes import expressions, patterns
from tensorloupe.engine.recipes.expressions import Unavailable
from tensorloupe.engine.recipes.groups import complete_group, find_groups, find_twin, run_rule
from tensorloupe.engine.recipes.mistakes import RecipeError, blaming, part_label
from tensorloupe.engine.recipes.recipe import Recipe, Rule, listed
from tensorloupe.engine.recipes.scope import Field, ModelScope, RuleScope
from tensorloupe.engine.remap.remapped import Collision, Made, Remapped
from tensorloupe.engine.support.errors import Option, TensorloupeError
from tensorloupe.engine.support.text import plural, some


class RecipeFailed(RecipeError):
    """A recipe does not fit a model.

    Attributes:
        fields: The recipe's fields, since changing one may be the remedy.
        needed: The name of the field that has to be given, if that is the cause.
    """

    def __init__(self, error: TensorloupeError, recipe: str, fields: list[Field], needed: str | None = None) -> None:
        part = error.part if isinstance(error, RecipeError) else None
        super().__init__(error.cause, error.remedy, recipe=recipe, part=part, where=error.where, options=error.options)
        self.fields, self.needed = fields, needed


def apply_recipe(recipe: Recipe, source: Remapped, overrides: Mapping[str, Any]) -> Remapped:
    """Return the checkpoint that a recipe's own rules and config make of another.

    Args:
        recipe: A recipe that is a single pass.
        source: The checkpoint so far.
        overrides: Values for fields, in place of their formulas.

    Raises:
        RecipeFailed: The recipe does not fit.
        Collision: Two tensors would get one name.
    """
    runner = _Runner(recipe, source, overrides)
    try:
        return runner.run()
    except (Collision, RecipeFailed):
        raise
    except TensorloupeError as error:
        raise RecipeFailed(error, recipe.name, runner.fields) from error.__cause__


class _Runner:
    """One run of a recipe, in which the rules take tensors out of `remaining` and put them in `made` or `dropped`."""

    def __init__(self, recipe: Recipe, source: Remapped, overrides: Mapping[str, Any]) -> None:
        self.recipe, self.source = recipe, source
        self.scope = ModelScope(recipe, source, overrides)
        self.remaining = dict(source.tensors)
        self.made: list[Made] = []
        self.dropped: list[str] = []
        self.notes: list[str] = []
        self.fields: list[Field] = []
        for name in recipe.formulas:
            with blaming(recipe.name, f"field {name}"):
                self.fields.append(self.scope.field(name))

    def run(self) -> Remapped:
        self._require_a_match()
        self._run_checks()
        for name in self.recipe.needs:
            with self._running(f"field {name}"):
                RuleScope(self.scope, {}).lookup(name)
        for label, rule in self.recipe.all_rules():
            with self._running(label):
                self._run_rule(rule, label)
        self._settle_unmatched()
        return self._without_stale_metadata(self._result())

    @contextmanager
    def _running(self, part: str) -> Iterator[None]:
        """Blame errors on a part of the recipe, and ask for the value of a field that it needs but lacks."""
        name = self.recipe.name
        with blaming(name, part):
            try:
                yield
            except Unavailable as lack:
                if not lack.field:
                    raise ValueError(f"there is no {lack.what}") from lack
                cause = f"the recipe {name} needs {lack.field}, but there is no {lack.what}."
                error = TensorloupeError(cause, "Give its value.", options=[Option("overrides", f"{lack.field}=VALUE")])
                raise RecipeFailed(error, name, self.fields, needed=lack.field) from lack

    def _require_a_match(self) -> None:
        """Refuse a recipe that would do nothing, since it is probably meant for another model."""
        recipe = self.recipe
        sources = [text for _, rule in recipe.all_rules() for text in listed(rule.sources)]
        if any(self.scope.matching(text, {}) for text in sources):
            return
        if not sources and (recipe.rules or recipe.acts_without_rules):  # Its rules, if any, only make constants.
            return
        subject = f"the recipe {recipe.name}, {recipe.label}," if recipe.label else f"the recipe {recipe.name}"
        raise RecipeError(
            f"{subject} matches none of the tensors ({some(self.remaining, 2)}).",
            "Check that it suits this model. If the names have a prefix, first strip it or choose it as the root.",
            recipe=recipe.name,
            part=recipe.label or None,
        )

    def _run_checks(self) -> None:
        """Refuse or note each check that fails. One on a value that the model does not have passes."""
        name, scope = self.recipe.name, RuleScope(self.scope, {})
        for number, check in enumerate(self.recipe.checks, 1):
            part = part_label("check", number)
            with blaming(name, part):
                try:
                    if expressions.evaluate(check.that, scope):
                        continue
                    message = scope.filled(check.otherwise)
                except Unavailable:
                    continue
            if check.refuse:
                raise RecipeError(f"the recipe {name} does not fit: {message}", recipe=name, part=part)
            self.notes.append(message)

    def _run_rule(self, rule: Rule, label: str) -> None:
        groups = []
        for captures, slots in find_groups(rule, self.scope, self.remaining):
            inputs = [tensor for tensor in slots if tensor]
            scope = RuleScope(self.scope, captures, inputs)
            taken = [tensor.name for tensor in inputs]
            if rule.instead:
                twin = find_twin(rule, scope, self.remaining)
                slots = [twin]
                taken.append(twin.name)
            if not rule.copy:
                for name in taken:
                    self.remaining.pop(name, None)
            if rule.drop:
                self.dropped += taken
            else:
                groups.append(complete_group(rule, scope, slots))
        self.made += [(tensor, sources, label) for tensor, sources in run_rule(rule, groups)]

    def _settle_unmatched(self) -> None:
        """Keep, drop or refuse the tensors that no rule took."""
        recipe, remaining = self.recipe, self.remaining
        if not remaining:
            return
        if recipe.unmatched == "refuse":
            cause = f"the recipe {recipe.name} has no rule for {some(remaining)}."
            raise TensorloupeError(cause, "Leave them out if not needed.", options=[Option("drop")])
        if recipe.unmatched == "drop":
            self.dropped += remaining
            return
        self.made += [(tensor, [name], "") for name, tensor in remaining.items()]
        # A step, or a recipe that only drops, is meant to leave most tensors alone.
        if not recipe.label and any(rule.targets or rule.do for _, rule in recipe.all_rules()):
            self.notes.append(f"No rule matched {plural(len(remaining), 'tensor')}, kept as named: {some(remaining)}.")

    def _result(self) -> Remapped:
        recipe, source = self.recipe, self.source
        if self.dropped:
            count = plural(len(self.dropped), "tensor")
            self.notes.append(f"The recipe {recipe.name} dropped {count}: {some(self.dropped)}.")
        keeps_config = not recipe.config if recipe.keep_config is None else recipe.keep_config
        config = dict(source.config or {}) if keeps_config else {}
        for field in self.fields:
            if field.name in recipe.config and field.value is not None:
                config[field.name] = field.value
        return structs.replace(
            source.replaced(self.made).noting(*self.notes),
            config=config or None,
            config_file=source.config_file if keeps_config else None,
            fields=(*source.fields, *self.fields),
            file_name=recipe.file_name or source.file_name,
        )

    def _without_stale_metadata(self, result: Remapped) -> Remapped:
        stale_keys = [patterns.pattern(text) for text in self.recipe.drop_metadata]
        stale = [key for key in result.metadata if any(pattern.match(key) is not None for pattern in stale_keys)]
        return result.without_metadata(stale)
