"""A recipe flattened into passes, each of which goes once over the tensors that the one before it left."""

from pathlib import Path

from msgspec import structs

from tensorloupe.engine.recipes.loading import load_referred
from tensorloupe.engine.recipes.mistakes import TOP, blaming, part_label
from tensorloupe.engine.recipes.recipe import VERSION, Formula, Recipe, Rename, Rule, Selection, Step
from tensorloupe.engine.support.text import some

Pass = Recipe | Rename | Selection  # A recipe that is a pass has neither `first` nor steps.


def passes_of(recipe: Recipe, within: tuple[Path, ...] = ()) -> list[Pass]:
    """Return the passes of the recipes that run `first`, then of the recipe's own rules, then of its steps.

    Args:
        recipe: The recipe to flatten.
        within: The files of the recipes that led here, which it may not refer to again.
    """
    passes: list[Pass] = []
    with blaming(recipe.name, TOP):
        for reference in recipe.first:
            passes += _passes_of_referred(recipe, reference, within)
    does_more = recipe.rules or recipe.rename or recipe.acts_without_rules or recipe.recover_names or recipe.layout
    if does_more or not (recipe.first or recipe.steps):
        passes.append(structs.replace(recipe, first=[], steps=[]))
    for number, step in enumerate(recipe.steps, 1):
        label = part_label("step", number)
        with blaming(recipe.name, label):
            passes += _passes_of_step(recipe, step, label, within)
    return passes


def _passes_of_step(recipe: Recipe, step: Step, label: str, within: tuple[Path, ...]) -> list[Pass]:
    if step.recipe or step.fields:
        passes = _passes_of_referred(recipe, step.recipe, within) if step.recipe else []
        return _with_fields(passes, step.fields)
    if step.replace:
        return [Rename(*step.replace, recipe.name, label)]
    if step.select:
        return [Selection(select=[step.select], drop=[])]
    if isinstance(step.drop, str):
        return [Selection(select=[], drop=[step.drop])]
    rules: list[Rule] = [step]
    return [Recipe(VERSION, rules=rules, values=recipe.values, tables=recipe.tables, name=recipe.name, label=label)]


def _passes_of_referred(recipe: Recipe, reference: str, within: tuple[Path, ...]) -> list[Pass]:
    """Return the passes of a recipe that another names, called after both for the sake of messages."""
    referred, path = load_referred(recipe, reference, within)
    passes = passes_of(referred, (*within, path))
    name = f"{recipe.name} ({reference})"
    return [structs.replace(item, name=name) if isinstance(item, Recipe) else item for item in passes]


def field_names(passes: list[Pass]) -> list[str]:
    """Return the names of the fields of all the recipes among the passes."""
    return [name for item in passes if isinstance(item, Recipe) for name in item.formulas]


def _with_fields(passes: list[Pass], fields: dict[str, Formula]) -> list[Pass]:
    """Return the passes with the formulas of a step's `set` in place of their own."""

    def overridden(formulas: dict[str, Formula]) -> dict[str, Formula]:
        return {name: fields.get(name, formula) for name, formula in formulas.items()}

    if unknown := sorted(fields.keys() - field_names(passes)):
        raise ValueError(f"its recipe has no field {some(unknown)} to set")
    result = []
    for item in passes:
        if isinstance(item, Recipe):
            item = structs.replace(item, config=overridden(item.config), values=overridden(item.values))
        result.append(item)
    return result
