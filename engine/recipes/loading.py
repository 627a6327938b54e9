"""Finding and reading recipes, along with those that they extend or reverse."""

import os
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, structs

from tensorloupe import resources
from tensorloupe.engine.core import roots
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.locate.arguments import AnyModel, as_checkpoint
from tensorloupe.engine.probes.identifying import identify
from tensorloupe.engine.probes.identity import Identity
from tensorloupe.engine.recipes import patterns
from tensorloupe.engine.recipes.mistakes import TOP, RecipeError, blaming, part_label
from tensorloupe.engine.recipes.recipe import VERSION, Check, Recipe, Rule, Step, listed
from tensorloupe.engine.recipes.validation import validate
from tensorloupe.engine.support import jobs, toml_files, user_folders
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import some

T = TypeVar("T", bound=Struct)

BUILT_IN = resources.FOLDER / "recipes"
_NO_DIGITS = str.maketrans("", "", "0123456789")


def recipe_files() -> dict[str, Path]:
    """Return the file of each recipe, by name. A user's recipe replaces a built-in one of the same name."""
    built_in = sorted(BUILT_IN.glob("*.toml"))
    return {path.stem: path for path in (*built_in, *user_folders.user_files("recipes"))}


def available_recipes(
    model: Identity | AnyModel | None = None, checkpoint: AnyModel | None = None
) -> list[tuple[Recipe, bool]]:
    """List the built-in recipes and the user's.

    Args:
        model: A model, its path, or just its identity.
        checkpoint: The model that an identity belongs to. Only its names tell a family's layouts apart.

    Returns:
        Each recipe, and whether it suits the model. One that has a mistake is listed with the message as its title.
    """
    if model is None or isinstance(model, Identity):
        identity = model
        checkpoint = as_checkpoint(checkpoint) if checkpoint else None
    else:
        checkpoint = as_checkpoint(model)
        identity = identify(checkpoint)
    families = identity.candidates if identity else ()
    names = _weight_names(checkpoint) if checkpoint else []
    kinds = _without_digits(names)
    recipes = []
    for name in recipe_files():
        try:
            recipe = load_recipe(name)
        except TensorloupeError as error:
            recipe = Recipe(VERSION, title=str(error), name=name)
        suits = not set(recipe.suits).isdisjoint(families)
        is_for_other_families = recipe.suits and families and not suits
        if checkpoint and recipe.signs and not is_for_other_families:
            suits = _shows_a_sign(recipe, names, kinds)
        recipes.append((recipe, suits))
    return recipes


def _weight_names(checkpoint: Checkpoint) -> list[str]:
    """Return the names in a checkpoint's first set of weights, as a recipe would see them."""
    first_root = roots.find_roots(checkpoint.tensors.values())[0]
    return [tensor.name for tensor in first_root.renamed()]


def _without_digits(names: list[str]) -> str:
    """Return the distinct names without their digits, which are few enough to rule most signs out at a glance."""
    return "\n".join(set("\n".join(names).translate(_NO_DIGITS).split("\n")))


def _shows_a_sign(recipe: Recipe, names: list[str], kinds: str) -> bool:
    signs = [sign for sign in map(patterns.pattern, recipe.signs) if _may_match(sign, kinds)]
    return any(sign.match(name) is not None for sign in signs for name in jobs.paced(names))


def _may_match(sign: patterns.Pattern, kinds: str) -> bool:
    return all(any(text.translate(_NO_DIGITS) in kinds for text in texts) for texts in sign.required_texts())


def load_recipe(name_or_path: str | os.PathLike[str]) -> Recipe:
    """Read a recipe, and check it for mistakes.

    Args:
        name_or_path: The name of a built-in recipe or of one in the user's folder, or the path of a TOML file.

    Returns:
        The recipe, with whatever it extends or reverses merged into it.
    """
    known = recipe_files()
    if path := known.get(str(name_or_path)):
        return parse_recipe(toml_files.read_text(path), path.stem)
    if not Path(name_or_path).is_file():
        remedy = f"The recipes are {some(known, 30)}."
        raise TensorloupeError("there is no such recipe or file.", remedy, where=name_or_path)
    return parse_recipe(toml_files.read_text(Path(name_or_path)), str(name_or_path))


def parse_recipe(text: str, name: str, within: tuple[Path, ...] = ()) -> Recipe:
    """Return the recipe in a TOML text, complete and checked for mistakes.

    Args:
        text: The TOML.
        name: What messages call the recipe. If it is a path, the recipes that it refers to are sought beside it.
        within: The files of the recipes that led here, which it may not refer to again.
    """
    table = _parse_table(text, name)
    recipe = _as_recipe(table, name)
    with blaming(name, TOP):
        if recipe.extends:
            base, _ = load_referred(recipe, recipe.extends, within)
            recipe = _extended(recipe, base, stated=set(table))
        if recipe.reverses:
            forward, _ = load_referred(recipe, recipe.reverses, within)
            recipe = _with_reversed(recipe, forward)
    validate(recipe)
    return recipe


def parse_as_written(text: str, name: str) -> Recipe:
    """Return just what a TOML text says. No other recipe is read, and its patterns and expressions are not checked."""
    return _as_recipe(_parse_table(text, name), name)


def _parse_table(text: str, name: str) -> dict[str, Any]:
    """Return the table in a recipe's text, which must be of the version that is understood."""
    try:
        table = toml_files.parse(text, name)
    except toml_files.InvalidToml as error:
        cause = f"the recipe {name} is not valid TOML: {error.reason}."
        raise RecipeError(cause, error.remedy, recipe=name, line=error.line) from error
    version = table.get("version")
    if version == VERSION:
        return table
    is_newer = type(version) is int and version > VERSION
    remedy = "It needs a newer Tensorloupe." if is_newer else f"Start it with the line: version = {VERSION}."
    raise RecipeError(f"the recipe {name} is not of version {VERSION}.", remedy, recipe=name)


def _as_recipe(table: dict[str, Any], name: str) -> Recipe:
    # The tables are converted one by one first, so that a mistake is blamed on the one that has it.
    for key, kind in (("rule", Rule), ("check", Check), ("step", Step)):
        for number, entry in enumerate(listed(table.get(key, [])), 1):
            with blaming(name, part_label(key, number)):
                _convert(entry, kind)
    with blaming(name, TOP):
        return structs.replace(_convert(table, Recipe), name=name)


def _convert(entry: Any, kind: type[T]) -> T:
    try:
        return msgspec.convert(entry, kind)
    except msgspec.ValidationError as error:
        known = ", ".join(field.encode_name for field in structs.fields(kind) if field.name not in ("name", "label"))
        reason = str(error).replace("`$.", "`")  # msgspec calls the whole table `$`.
        raise ValueError(f"{reason} (the fields are {known})") from error


def load_referred(recipe: Recipe, reference: str, within: tuple[Path, ...]) -> tuple[Recipe, Path]:
    """Return a recipe that another names, and its file: beside the other's, in the user's folder, or built in."""
    folders = [user_folders.user_folder("recipes"), BUILT_IN]
    if Path(recipe.name).is_file():
        folders.insert(0, Path(recipe.name).parent)
    for folder in folders:
        candidate = folder / f"{reference.removesuffix('.toml')}.toml"
        if candidate.is_file() and (path := candidate.resolve()) not in within:
            return parse_recipe(toml_files.read_text(path), str(path), (*within, path)), path
    raise TensorloupeError(f"the recipe {reference} is not there, or leads back here.", "Name another.")


def _extended(recipe: Recipe, base: Recipe, stated: set[str]) -> Recipe:
    """Return a recipe with its base's lists and tables after its own, and the base's value for keys not `stated`."""
    merged: dict[str, Any] = {}
    for field in structs.fields(Recipe):
        value, inherited = getattr(recipe, field.name), getattr(base, field.name)
        if isinstance(value, dict):
            merged[field.name] = value | {key: item for key, item in inherited.items() if key not in value}
        elif isinstance(value, list):
            merged[field.name] = value + inherited
        elif field.encode_name not in stated and field.name not in ("name", "reverses"):
            merged[field.name] = inherited
    return structs.replace(recipe, **merged)


def _with_reversed(recipe: Recipe, forward: Recipe) -> Recipe:
    """Return a recipe with another's `[rename]` and tables, read backwards, after its own entries."""
    tables = {name: _plus_reversed(recipe.tables.get(name, {}), table) for name, table in forward.tables.items()}
    return structs.replace(recipe, rename=_plus_reversed(recipe.rename, forward.rename), tables=recipe.tables | tables)


def _plus_reversed(table: dict[str, str], forward: dict[str, str]) -> dict[str, str]:
    entries = dict(table)
    for old, new in forward.items():
        if reversed_entry := patterns.reverse(old, new):
            entries.setdefault(*reversed_entry)
    return entries
