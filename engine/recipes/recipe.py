"""Recipes: the TOML files that describe a conversion. docs/recipes.md is their reference."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from msgspec import Struct, field

from tensorloupe.engine.support.errors import TensorloupeError

VERSION = 1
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
    origin: str = ""  # what a message calls it, if it is part of a recipe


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
