"""Recipes: the TOML files that describe a conversion. docs/recipes.md is their reference."""

import ast
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct, field, structs

from tensorloupe import resources
from tensorloupe.engine import toml_files, user_folders
from tensorloupe.engine.errors import TensorloupeError
from tensorloupe.engine.probes.identity import Identity
from tensorloupe.engine.remap import expressions, patterns
from tensorloupe.engine.remap.operations import OPERATIONS
from tensorloupe.engine.text import some

T = TypeVar("T", bound=Struct)

VERSION = 1
# An expression, a constant, or several of which the first that the model has is taken.
Formula = str | int | float | bool | list[str | int | float | bool]


class Rule(Struct, frozen=True, forbid_unknown_fields=True):
    sources: str | list[str] = field(name="from", default_factory=list)
    targets: str | list[str] = field(name="to", default_factory=list)  # none keeps the names
    do: str | list[str] = []
    when: str = "true"
    copy: bool = False  # leaves its inputs for the rules below
    drop: bool = False


class Check(Struct, frozen=True, forbid_unknown_fields=True):
    that: str
    otherwise: str
    refuse: bool = True  # or only say so


class Recipe(Struct, frozen=True, forbid_unknown_fields=True):
    version: int
    title: str = ""
    suits: list[str] = []  # families
    unmatched: Literal["keep", "refuse", "drop"] = "keep"
    keep_config: bool | None = None  # by default, unless there is a [config]
    config: dict[str, Formula] = {}
    values: dict[str, Formula] = {}  # like config fields, but not written
    checks: list[Check] = field(name="check", default_factory=list)
    rules: list[Rule] = field(name="rule", default_factory=list)
    rename: dict[str, str] = {}
    name: str = ""

    def all_rules(self) -> Iterator[tuple[str, Rule]]:
        """In the order in which they take tensors, each with what a message calls it."""
        yield from ((f"rule {number}", rule) for number, rule in enumerate(self.rules, 1))
        yield from ((f'[rename] "{old}"', Rule(old, new)) for old, new in self.rename.items())


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


@contextmanager
def blaming(recipe: str, part: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise TensorloupeError(f"{recipe}, {part}: {error}.") from error


def recipe_files() -> dict[str, Path]:
    """By name. A user's recipe replaces ours of the same name."""
    own = sorted((resources.FOLDER / "recipes").glob("*.toml"))
    return {path.stem: path for path in (*own, *user_folders.user_files("recipes"))}


def available_recipes(identity: Identity | None = None) -> list[tuple[Recipe, bool]]:
    """Each recipe, and whether it suits a model. One that has a mistake is listed, and reports it when it is used."""
    recipes = []
    for name in recipe_files():
        try:
            recipe = load_recipe(name)
        except TensorloupeError as error:
            recipe = Recipe(VERSION, str(error), name=name)
        recipes.append((recipe, identity is not None and not set(recipe.suits).isdisjoint(identity.candidates)))
    return recipes


def load_recipe(name_or_path: str | os.PathLike[str]) -> Recipe:
    known = recipe_files()
    if path := known.get(str(name_or_path)):
        return parse_recipe(toml_files.read_text(path), path.stem)
    if not Path(name_or_path).is_file():
        raise TensorloupeError(f"{name_or_path}: there is no such recipe or file. The recipes are {some(known, 30)}.")
    return parse_recipe(toml_files.read_text(Path(name_or_path)), str(name_or_path))


def parse_recipe(text: str, name: str) -> Recipe:
    table = toml_files.parse(text, name)
    if table.get("version") != VERSION:
        newer = type(table.get("version")) is int and table["version"] > VERSION
        remedy = "It needs a newer Tensorloupe" if newer else f"Start it with the line: version = {VERSION}"
        raise TensorloupeError(f"{name}: this is not a recipe of version {VERSION}. {remedy}.")
    for key, kind in (("rule", Rule), ("check", Check)):
        for number, entry in enumerate(listed(table.get(key, [])), 1):
            with blaming(name, f"{key} {number}"):
                _convert(entry, kind)
    with blaming(name, "at the top"):
        recipe = structs.replace(_convert(table, Recipe), name=name)
    _validate(recipe)
    return recipe


def _convert(entry: Any, kind: type[T]) -> T:
    try:
        return msgspec.convert(entry, kind)
    except msgspec.ValidationError as error:
        known = ", ".join(field.encode_name for field in structs.fields(kind) if field.name != "name")
        raise ValueError(f"{error} (the fields are {known})".replace("`$.", "`")) from error


def _validate(recipe: Recipe) -> None:
    for key, formula in (recipe.config | recipe.values).items():
        with blaming(recipe.name, f"field {key}"):
            for option in listed(formula):
                expressions.parse(str(option))
    for number, check in enumerate(recipe.checks, 1):
        with blaming(recipe.name, f"check {number}"):
            expressions.parse(check.that)
    for label, rule in recipe.all_rules():
        with blaming(recipe.name, label):
            _validate_rule(rule)


def _validate_rule(rule: Rule) -> None:
    captures = {frozenset(patterns.pattern(source).captures) for source in listed(rule.sources)}
    if len(captures) > 1:
        raise ValueError("every pattern in `from` must capture the same names")
    if not captures and not (rule.targets and rule.do):
        raise ValueError("it needs `from`, or else `to` and a `do` that makes a constant")
    if rule.drop and (rule.targets or rule.do or rule.copy):
        raise ValueError("a rule that drops cannot have `to`, `do` or `copy`")
    for text in (rule.when, *(slot for target in listed(rule.targets) for slot in patterns.slots(target))):
        expressions.parse(text)
    for text in listed(rule.do):
        step = expressions.parse(text)
        if not (isinstance(step, ast.Call) and ast.unparse(step.func) in OPERATIONS):
            raise ValueError(f'"{text}" is not a step; the steps are {"(), ".join(OPERATIONS)}()')
