"""A recipe as data. The fields are the keys of its TOML file, which docs/recipes.md explains."""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct, field

from tensorloupe.engine.recipes.mistakes import part_label

VERSION = 1
# A formula is an expression or a constant. Of a list of them, the first that the model has a value for is taken.
Formula = str | int | float | bool | list[str | int | float | bool]


class Rule(Struct, frozen=True, forbid_unknown_fields=True):
    """A `[[rule]]`: it takes the tensors that its patterns match, runs operations on them and names the results.

    Attributes:
        missing: The operations that make a stand-in for an input that is not there.
        instead: The name of the tensor whose values are taken in place of the one that matched.
        copy: Whether it leaves its inputs for the rules below.
    """

    sources: str | list[str] = field(name="from", default_factory=list)
    targets: str | list[str] = field(name="to", default_factory=list)  # Without any, the names are kept.
    do: str | list[str] = []
    when: str = "true"
    missing: str | list[str] = []
    instead: str = ""
    copy: bool = False
    drop: bool = False


class Step(Rule, frozen=True, forbid_unknown_fields=True):
    """A `[[step]]`: a rule, a selection, a replacement or another recipe, run on the result of the step before."""

    drop: bool | str = False  # type: ignore[assignment]
    select: str = ""
    replace: tuple[str, str] | None = None
    recipe: str = ""
    fields: dict[str, Formula] = field(name="set", default_factory=dict)  # These are fields of that recipe.

    @property
    def drop_expression(self) -> str:
        """The regular expression in `drop`, which is empty if that is a rule's true or false."""
        return self.drop if isinstance(self.drop, str) else ""


class Check(Struct, frozen=True, forbid_unknown_fields=True):
    """A `[[check]]`: a condition on the whole model, and the message for when it is false."""

    that: str
    otherwise: str
    refuse: bool = True  # Otherwise the message is only a note.


class Recipe(Struct, frozen=True, forbid_unknown_fields=True):
    """A conversion from one layout of names, values and config to another.

    Attributes:
        suits: The model families that it is for.
        signs: Patterns, one of which matches in a model that it suits.
        first: The recipes that run before it.
        extends: A recipe whose contents follow its own.
        reverses: A recipe whose name tables it reads backwards.
        layout: The layout that a diffusion model first crosses to.
        recover_names: Whether anonymous weights first get the names that their graph shows.
        values: The fields that are used but not written.
        needs: The fields without which the result is of no use.
        drop_metadata: Patterns of the keys that it makes untrue.
        file_name: The name of the weights in a folder, without the suffix.
        label: The label of its one rule, if it stands for a step.
    """

    version: int
    title: str = ""
    suits: list[str] = []
    signs: list[str] = []
    first: list[str] = []
    extends: str = ""
    reverses: str = ""
    layout: Literal["diffusers", "single-file"] | None = None
    recover_names: bool = False
    unmatched: Literal["keep", "refuse", "drop"] = "keep"
    keep_config: bool | None = None  # By default it is kept unless there is a [config].
    config: dict[str, Formula] = {}
    values: dict[str, Formula] = {}
    needs: list[str] = []
    drop_metadata: list[str] = []
    file_name: str = ""
    checks: list[Check] = field(name="check", default_factory=list)
    rules: list[Rule] = field(name="rule", default_factory=list)
    rename: dict[str, str] = {}
    tables: dict[str, dict[str, str]] = field(name="table", default_factory=dict)
    steps: list[Step] = field(name="step", default_factory=list)
    # The last two do not come from the file.
    name: str = ""  # Messages put it after the words "the recipe".
    label: str = ""

    @property
    def formulas(self) -> dict[str, Formula]:
        """The formulas of all its fields, whether they are written to the config or only used."""
        return self.config | self.values

    @property
    def acts_without_rules(self) -> bool:
        """Whether it checks the model, or changes its config, its metadata or the name of its file."""
        changes_config = self.config or self.keep_config is False
        return bool(changes_config or self.checks or self.needs or self.drop_metadata or self.file_name)

    def all_rules(self) -> Iterator[tuple[str, Rule]]:
        """Yield the label and the rule for each `[[rule]]` and `[rename]` entry, in the order in which they run."""
        for number, rule in enumerate(self.rules, 1):
            yield self.label or part_label("rule", number), rule
        for old, new in self.rename.items():
            yield f'[rename] "{old}"', Rule(old, new)


class Rename(Struct, frozen=True):
    """A change to every tensor's name, as by `re.sub`.

    Attributes:
        pattern: A regular expression.
        replacement: The text for each match, which may refer to the pattern's groups.
        recipe: The name of the recipe that it comes from, if any.
        part: The label of its step in that recipe.
    """

    pattern: str
    replacement: str
    recipe: str = ""
    part: str = ""


class Selection(Struct, frozen=True):
    """Regular expressions for the names to keep, if there are any, and for the names to leave out."""

    select: list[str]
    drop: list[str]


def listed(value: Any) -> list[Any]:
    """Return as a list the value of a key that takes either one item or several."""
    return value if isinstance(value, list) else [value]
