"""Recipes: the TOML files that describe a conversion. docs/recipes.md is their reference."""

import ast
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct, field, structs

from tensorloupe import resources
from tensorloupe.engine import jobs, roots, toml_files, user_folders
from tensorloupe.engine.checkpoint import Checkpoint
from tensorloupe.engine.errors import TensorloupeError
from tensorloupe.engine.expression import Expression
from tensorloupe.engine.probes.identity import Identity
from tensorloupe.engine.remap import expressions, patterns
from tensorloupe.engine.remap.operations import OPERATIONS
from tensorloupe.engine.text import some

T = TypeVar("T", bound=Struct)

VERSION = 1
OWN = resources.FOLDER / "recipes"
# An expression, a constant, or several of which the first that the model has is taken.
Formula = str | int | float | bool | list[str | int | float | bool]


class Rule(Struct, frozen=True, forbid_unknown_fields=True):
    sources: str | list[str] = field(name="from", default_factory=list)
    targets: str | list[str] = field(name="to", default_factory=list)  # none keeps the names
    do: str | list[str] = []
    when: str = "true"
    missing: str | list[str] = []  # steps that make a stand-in for an input that is not there
    instead: str = ""  # names the tensor whose values are taken in place of the one that matched
    copy: bool = False  # leaves its inputs for the rules below
    drop: bool = False


class Rename(Struct, frozen=True):
    """As `re.sub` on each name."""

    pattern: str
    replacement: str


class Selection(Struct, frozen=True):
    """Regular expressions, as `--select` and `--drop` take them."""

    select: list[str]
    drop: list[str]


class Step(Rule, frozen=True, forbid_unknown_fields=True):
    """One of the things that a recipe does in turn, each to the result of the one before."""

    drop: bool | str = False  # type: ignore[assignment]
    select: str = ""
    replace: tuple[str, str] | None = None
    recipe: str = ""
    fields: dict[str, Formula] = field(name="set", default_factory=dict)  # of that recipe


class Check(Struct, frozen=True, forbid_unknown_fields=True):
    that: str
    otherwise: str
    refuse: bool = True  # or only say so


class Recipe(Struct, frozen=True, forbid_unknown_fields=True):
    version: int
    title: str = ""
    suits: list[str] = []  # families
    signs: list[str] = []  # patterns, one of which a model that it suits has
    first: list[str] = []  # recipes that run before it
    extends: str = ""  # a recipe whose contents follow its own
    reverses: str = ""  # a recipe whose name tables it reads backwards
    unmatched: Literal["keep", "refuse", "drop"] = "keep"
    keep_config: bool | None = None  # by default, unless there is a [config]
    config: dict[str, Formula] = {}
    values: dict[str, Formula] = {}  # like config fields, but not written
    needs: list[str] = []  # fields without which the result is of no use
    drop_metadata: list[str] = []  # patterns of the keys that it makes untrue
    file_name: str = ""  # of the weights in a folder, without the suffix
    checks: list[Check] = field(name="check", default_factory=list)
    rules: list[Rule] = field(name="rule", default_factory=list)
    rename: dict[str, str] = {}
    tables: dict[str, dict[str, str]] = field(name="table", default_factory=dict)
    steps: list[Step] = field(name="step", default_factory=list)
    name: str = ""
    label: str = ""  # of its one rule, if it stands for a step

    def stages(self) -> list["Stage"]:
        """Those that run first, then itself, and then its steps."""
        return _stages(self, ())

    def all_rules(self) -> Iterator[tuple[str, Rule]]:
        """In the order in which they take tensors, each with what a message calls it."""
        yield from ((self.label or f"rule {number}", rule) for number, rule in enumerate(self.rules, 1))
        yield from ((f'[rename] "{old}"', Rule(old, new)) for old, new in self.rename.items())


Stage = Recipe | Rename | Selection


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
    own = sorted(OWN.glob("*.toml"))
    return {path.stem: path for path in (*own, *user_folders.user_files("recipes"))}


def available_recipes(
    identity: Identity | None = None, checkpoint: Checkpoint | None = None
) -> list[tuple[Recipe, bool]]:
    """Each recipe, and whether it suits a model. One that has a mistake is listed, and reports it when it is used.

    A family has several layouts, which only the checkpoint's names tell apart.
    """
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
        recipe = _extended(recipe, _referred(recipe, recipe.extends, within)[0], set(table))
    if recipe.reverses:
        recipe = _with_reversed(recipe, _referred(recipe, recipe.reverses, within)[0])
    _validate(recipe)
    return recipe


def _referred(recipe: Recipe, reference: str, within: tuple[Path, ...]) -> tuple[Recipe, Path]:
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


def _stages(recipe: Recipe, within: tuple[Path, ...]) -> list[Stage]:
    def referred(reference: str) -> list[Stage]:
        other, path = _referred(recipe, reference, within)
        name = f"{recipe.name} ({reference})"
        return [
            structs.replace(each, name=name) if isinstance(each, Recipe) else each
            for each in _stages(other, (*within, path))
        ]

    stages = [stage for reference in recipe.first for stage in referred(reference)]
    if not recipe.steps or recipe.rules or recipe.rename or recipe.config:
        stages.append(recipe)
    for number, step in enumerate(recipe.steps, 1):
        if step.recipe or step.fields:
            with blaming(recipe.name, f"step {number}"):
                stages += _with_fields(referred(step.recipe) if step.recipe else [], step.fields)
        elif step.replace:
            stages.append(Rename(*step.replace))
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


def _validate(recipe: Recipe) -> None:
    for key, formula in (recipe.config | recipe.values).items():
        with blaming(recipe.name, f"field {key}"):
            for option in listed(formula):
                expressions.parse(str(option))
    for number, check in enumerate(recipe.checks, 1):
        with blaming(recipe.name, f"check {number}"):
            for text in (check.that, *patterns.slots(check.otherwise)):
                expressions.parse(text)
    for name, table in recipe.tables.items():
        for old, new in table.items():
            with blaming(recipe.name, f'[table.{name}] "{old}"'):
                _validate_rule(Rule(old, new))
    with blaming(recipe.name, "at the top"):
        for text in (*recipe.signs, *recipe.drop_metadata):
            patterns.pattern(text)
        if unknown := [name for name in recipe.needs if name not in recipe.config | recipe.values]:
            raise ValueError(f"`needs` names {some(unknown)}, which is not a field of [config] or [values]")
        if not re.fullmatch(r"\w*", recipe.file_name):
            raise ValueError("`file_name` may hold only letters, digits and underscores")
    for label, rule in recipe.all_rules():
        with blaming(recipe.name, label):
            _validate_rule(rule)
    for number, step in enumerate(recipe.steps, 1):
        with blaming(recipe.name, f"step {number}"):
            _validate_step(step)


def _validate_step(step: Step) -> None:
    texts = [*(step.replace or ())[:1], *(text for text in (step.select, step.drop) if text and isinstance(text, str))]
    if len(texts) + bool(step.recipe) + bool(step.sources or step.targets or step.do) != 1:
        raise ValueError("it must be one of `recipe`, `replace`, `select`, `drop` with an expression, or a rule")
    try:
        for text in texts:
            Expression(text)
    except TensorloupeError as error:
        raise ValueError(str(error).rstrip(".")) from error
    if not (texts or step.recipe):
        _validate_rule(step)


def _validate_rule(rule: Rule) -> None:
    captures = {frozenset(patterns.pattern(source).captures) for source in listed(rule.sources)}
    if len(captures) > 1:
        raise ValueError("every pattern in `from` must capture the same names")
    if not captures and not (rule.targets and rule.do):
        raise ValueError("it needs `from`, or else `to` and a `do` that makes a constant")
    if rule.drop and (rule.targets or rule.do or rule.copy):
        raise ValueError("a rule that drops cannot have `to`, `do` or `copy`")
    if isinstance(rule.missing, list) and len(rule.missing) not in (0, len(listed(rule.sources))):
        raise ValueError("`missing` must be one step, or a list of one for each pattern in `from`")
    if rule.instead and len(listed(rule.sources)) != 1:
        raise ValueError("a rule with `instead` must have one pattern in `from`")
    for text in (rule.when, *(slot for name in (*listed(rule.targets), rule.instead) for slot in patterns.slots(name))):
        expressions.parse(text)
    for text in (*listed(rule.do), *filter(None, listed(rule.missing))):
        step = expressions.parse(text)
        if not (isinstance(step, ast.Call) and ast.unparse(step.func) in OPERATIONS):
            raise ValueError(f'"{text}" is not a step; the steps are {"(), ".join(OPERATIONS)}()')
