"""Finding and reading recipes, with those that they extend or reverse."""

import os
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, structs

from tensorloupe import resources
from tensorloupe.engine.core import roots
from tensorloupe.engine.locate.arguments import AnyModel, as_checkpoint
from tensorloupe.engine.probes.identity import Identity, identify
from tensorloupe.engine.recipes import patterns
from tensorloupe.engine.recipes.recipe import VERSION, Check, Recipe, Rule, Step, blaming, listed
from tensorloupe.engine.recipes.validation import validate
from tensorloupe.engine.support import jobs, toml_files, user_folders
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import some

T = TypeVar("T", bound=Struct)

OWN = resources.FOLDER / "recipes"


def recipe_files() -> dict[str, Path]:
    """By name. A user's recipe replaces ours of the same name."""
    own = sorted(OWN.glob("*.toml"))
    return {path.stem: path for path in (*own, *user_folders.user_files("recipes"))}


def available_recipes(
    model: Identity | AnyModel | None = None, checkpoint: AnyModel | None = None
) -> list[tuple[Recipe, bool]]:
    """Each recipe, and whether it suits a model. One that has a mistake is listed, and reports it when it is used.

    Args:
        model: A model, its path, or just its identity.
        checkpoint: The model that an identity belongs to. Only its names tell a family's layouts apart.
    """
    if model is None or isinstance(model, Identity):
        identity, checkpoint = model, as_checkpoint(checkpoint) if checkpoint else None
    else:
        checkpoint = as_checkpoint(model)
        identity = identify(checkpoint)
    families = identity.candidates if identity else ()
    names = [tensor.name for tensor in roots.find_roots(checkpoint.tensors.values())[0].renamed()] if checkpoint else []
    recipes, text = [], "".join(names)
    for name in recipe_files():
        try:
            recipe = load_recipe(name)
        except TensorloupeError as error:
            recipe = Recipe(VERSION, str(error), name=name)
        suits = not set(recipe.suits).isdisjoint(families)
        if checkpoint and recipe.signs and (suits or not recipe.suits or not families):
            signs = [sign for sign in map(patterns.pattern, recipe.signs) if sign.literal in text]
            suits = any(sign.match(name) is not None for sign in signs for name in jobs.paced(names))
        recipes.append((recipe, suits))
    return recipes


def load_recipe(name_or_path: str | os.PathLike[str]) -> Recipe:
    known = recipe_files()
    if path := known.get(str(name_or_path)):
        return parse_recipe(toml_files.read_text(path), path.stem)
    if not Path(name_or_path).is_file():
        raise TensorloupeError(f"{name_or_path}: there is no such recipe or file. The recipes are {some(known, 30)}.")
    return parse_recipe(toml_files.read_text(Path(name_or_path)), str(name_or_path))


def parse_recipe(text: str, name: str, within: tuple[Path, ...] = ()) -> Recipe:
    """`within` holds the files that led here."""
    table = toml_files.parse(text, name)
    if table.get("version") != VERSION:
        newer = type(table.get("version")) is int and table["version"] > VERSION
        remedy = "It needs a newer Tensorloupe" if newer else f"Start it with the line: version = {VERSION}"
        raise TensorloupeError(f"{name}: this is not a recipe of version {VERSION}. {remedy}.")
    for key, kind in (("rule", Rule), ("check", Check), ("step", Step)):
        for number, entry in enumerate(listed(table.get(key, [])), 1):
            with blaming(name, f"{key} {number}"):
                _convert(entry, kind)
    with blaming(name, "at the top"):
        recipe = structs.replace(_convert(table, Recipe), name=name)
    if recipe.extends:
        recipe = _extended(recipe, referred(recipe, recipe.extends, within)[0], set(table))
    if recipe.reverses:
        recipe = _with_reversed(recipe, referred(recipe, recipe.reverses, within)[0])
    validate(recipe)
    return recipe


def referred(recipe: Recipe, reference: str, within: tuple[Path, ...]) -> tuple[Recipe, Path]:
    """A recipe that another names: beside that one's file, or else among the user's or ours."""
    beside = [Path(recipe.name).parent] if Path(recipe.name).is_file() else []
    files = (
        folder / f"{reference.removesuffix('.toml')}.toml"
        for folder in (*beside, user_folders.user_folder("recipes"), OWN)
    )
    path = next((path.resolve() for path in files if path.is_file() and path.resolve() not in within), None)
    if path is None:
        raise TensorloupeError(f"{recipe.name}: the recipe {reference} is not there, or leads back here. Name another.")
    return parse_recipe(toml_files.read_text(path), str(path), (*within, path)), path


def _followed(own: dict[str, Any], others: dict[str, Any]) -> dict[str, Any]:
    return own | {key: value for key, value in others.items() if key not in own}


def _extended(recipe: Recipe, base: Recipe, stated: set[str]) -> Recipe:
    merged = {}
    for entry in structs.fields(Recipe):
        own, inherited = getattr(recipe, entry.name), getattr(base, entry.name)
        if isinstance(own, dict):
            merged[entry.name] = _followed(own, inherited)
        elif isinstance(own, list):
            merged[entry.name] = own + inherited
        elif entry.encode_name not in stated and entry.name not in ("name", "reverses"):
            merged[entry.name] = inherited
    return structs.replace(recipe, **merged)


def _with_reversed(recipe: Recipe, forward: Recipe) -> Recipe:
    def backwards(own: dict[str, str], table: dict[str, str]) -> dict[str, str]:
        entries = dict(own)
        for old, new in filter(None, (patterns.reverse(*entry) for entry in table.items())):
            entries.setdefault(old, new)
        return entries

    tables = {name: backwards(recipe.tables.get(name, {}), table) for name, table in forward.tables.items()}
    return structs.replace(recipe, rename=backwards(recipe.rename, forward.rename), tables=recipe.tables | tables)


def _convert(entry: Any, kind: type[T]) -> T:
    try:
        return msgspec.convert(entry, kind)
    except msgspec.ValidationError as error:
        known = ", ".join(field.encode_name for field in structs.fields(kind) if field.name not in ("name", "label"))
        raise ValueError(f"{error} (the fields are {known})".replace("`$.", "`")) from error
