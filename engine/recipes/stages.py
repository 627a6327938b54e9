"""A recipe as the list of things that run in turn."""

from pathlib import Path

from msgspec import structs

from tensorloupe.engine.recipes.loading import referred
from tensorloupe.engine.recipes.recipe import VERSION, Formula, Recipe, Rename, Selection, Stage, blaming
from tensorloupe.engine.support.text import some


def stages_of(recipe: Recipe, within: tuple[Path, ...] = ()) -> list[Stage]:
    """The recipes that run first, then itself, and then its steps."""

    def stages_in(reference: str) -> list[Stage]:
        other, path = referred(recipe, reference, within)
        name = f"{recipe.name} ({reference})"
        return [
            structs.replace(each, name=name) if isinstance(each, Recipe) else each
            for each in stages_of(other, (*within, path))
        ]

    stages = [stage for reference in recipe.first for stage in stages_in(reference)]
    if not recipe.steps or recipe.rules or recipe.rename or recipe.config:
        stages.append(structs.replace(recipe, first=[], steps=[]))
    for number, step in enumerate(recipe.steps, 1):
        if step.recipe or step.fields:
            with blaming(recipe.name, f"step {number}"):
                stages += _with_fields(stages_in(step.recipe) if step.recipe else [], step.fields)
        elif step.replace:
            stages.append(Rename(*step.replace, f"the recipe {recipe.name}, step {number}"))
        elif step.select or isinstance(step.drop, str):
            stages.append(
                Selection([step.select] * bool(step.select), [step.drop] if isinstance(step.drop, str) else [])
            )
        else:
            shared = {"values": recipe.values, "tables": recipe.tables, "name": recipe.name}
            stages.append(Recipe(VERSION, rules=[step], label=f"step {number}", **shared))  # type: ignore[arg-type]
    return stages


def _with_fields(stages: list[Stage], fields: dict[str, Formula]) -> list[Stage]:
    def changed(formulas: dict[str, Formula]) -> dict[str, Formula]:
        return {name: fields.get(name, formula) for name, formula in formulas.items()}

    known = {name for stage in stages if isinstance(stage, Recipe) for name in stage.config | stage.values}
    if unknown := sorted(fields.keys() - known):
        raise ValueError(f"its recipe has no field {some(unknown)} to set")
    return [
        structs.replace(each, config=changed(each.config), values=changed(each.values))
        if isinstance(each, Recipe)
        else each
        for each in stages
    ]
