"""What a recipe's expressions can see: the config, the tensors' names and shapes, and its own fields."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.probes import peft
from tensorloupe.engine.readers.common.json_files import json_text, read_json
from tensorloupe.engine.recipes import expressions, patterns
from tensorloupe.engine.recipes.expressions import Unavailable
from tensorloupe.engine.recipes.functions import PLAIN_FUNCTIONS
from tensorloupe.engine.recipes.patterns import Captures
from tensorloupe.engine.recipes.recipe import Recipe, listed
from tensorloupe.engine.support import jobs

_TENSOR_FUNCTIONS = ("has", "count", "shape", "dtype", "value", "numbers")
_SIZE_KEY = re.compile(r"^(n|num|max)_|(^|_)(size|dim|length|depth|width)$")
MOST_NUMBERS = 4096
DEEPEST = 40  # Lookups may lie within lookups to this depth.


class Field(Struct, frozen=True):
    """A field of a recipe, as it came out for one model.

    Attributes:
        value: Its value, or None if the model does not give one.
        origin: Where the value came from, or why there is none, in words.
    """

    name: str
    value: Any
    origin: str


Match = tuple[Captures, Tensor]


def parse_value(text: str) -> Any:
    """Return the value of a field as a user typed it: a number, true, false, JSON, or else text."""
    try:
        return msgspec.json.decode(text.lower() if text in ("True", "False") else text)
    except msgspec.DecodeError:
        return text.strip()


def value_text(value: Any) -> str:
    """Return the value of a field as a user would type it."""
    if value is None:
        return ""
    return value if isinstance(value, str) else json_text(value)


def _as_meant(key: str, value: Any) -> Any:
    """Return a config's value, with a size that was saved as "192" or 192.0 turned into 192."""
    if type(value) not in (str, float) or not _SIZE_KEY.search(key):
        return value
    whole = re.fullmatch(r" *([0-9]{1,15})(\.0*)? *", str(value))
    return int(whole[1]) if whole else value


class ModelScope:
    """What all the rules of a recipe share while it runs on one checkpoint. Each answer is worked out once."""

    def __init__(self, recipe: Recipe, checkpoint: Checkpoint, overrides: Mapping[str, Any]) -> None:
        self.checkpoint = checkpoint
        self.config = {key: _as_meant(key, value) for key, value in (checkpoint.config or {}).items()}
        self.tables = recipe.tables
        self.formulas = recipe.formulas
        self._fields = {
            name: Field(name, value, "set by you") for name, value in overrides.items() if name in self.formulas
        }
        self._pending: set[str] = set()  # These fields are being worked out.
        self._lacking: dict[str, str] = {}  # Each field without a value has what the model lacks.
        self._looked_up: dict[tuple[str, str], str | None] = {}  # The key is a table and a text.
        self._matches: dict[str, list[Match]] = {}  # The key is a pattern.
        # The matches of a pattern, by the names of some of its captures and then by their values.
        self._indexes: dict[tuple[str, ...], dict[tuple[Any, ...], list[Match]]] = {}

    def field(self, name: str) -> Field:
        """Return one of the recipe's fields, which may have no value."""
        if name in self._pending:
            raise ValueError(f"the field {name} depends on itself")
        if name not in self._fields:
            self._pending.add(name)
            self._fields[name] = self._evaluate_field(name)
            self._pending.remove(name)
        return self._fields[name]

    def field_value(self, name: str) -> Any:
        """Return the value of a field, or raise `Unavailable`."""
        value = self.field(name).value
        if value is None:
            raise Unavailable(self._lacking.get(name, "value for it"), name)
        return value

    def _evaluate_field(self, name: str) -> Field:
        """Return a field with the value of the first of its formulas that this model has."""
        lacking = []
        for formula in listed(self.formulas[name]):
            try:
                value = expressions.evaluate(formula, RuleScope(self, {})) if isinstance(formula, str) else formula
                return Field(name, value, "not set" if value is None else self._origin(formula))
            except Unavailable as error:
                lacking.append(error.what)
        if not lacking:
            return Field(name, None, "not set")
        self._lacking[name] = " or ".join(lacking)
        return Field(name, None, f"there is no {self._lacking[name]}")

    def _origin(self, formula: Any) -> str:
        """Return, for display, where a formula gets its value. This goes by the look of its text."""
        if not isinstance(formula, str) or formula.startswith(("'", '"', "[", "{")):
            return "the recipe"
        if " else lacking(" in formula:  # A learnt recipe guards its values so, and the guard is not the origin.
            formula = formula.partition(" if ")[0]
            if formula.isdecimal():
                return "the recipe"
        if "metadata[" in formula:
            return "the metadata"
        if "config" in formula:
            file = self.checkpoint.config_file
            return f"{file.name if file else 'the config'}: {formula.replace('config.', '')}"
        return "the shapes" if any(f"{name}(" in formula for name in ("shape", "count", "has")) else formula

    def look_up(self, table: str, text: str, depth: int) -> str:
        """Return what a name table makes of a text. `depth` counts the lookups that this one is inside."""
        if depth > DEEPEST:
            raise ValueError(f"the table {table} looks {text} up without end")
        if (table, text) not in self._looked_up:
            jobs.breathe()
            self._looked_up[table, text] = self._first_entry(table, text, depth)
        if (result := self._looked_up[table, text]) is None:
            raise Unavailable(f"entry for {text} in the table {table}")
        return result

    def _first_entry(self, table: str, text: str, depth: int) -> str | None:
        """Return the result of the first entry that matches and whose own lookups succeed."""
        for old, new in self.tables[table].items():
            if (captures := patterns.pattern(old).match(text)) is not None:
                try:
                    return RuleScope(self, captures, depth=depth + 1).filled(new)
                except Unavailable as error:
                    if error.field:  # The user has to give that, whatever the other entries are.
                        raise
        return None

    def preprocessor(self) -> Mapping[str, Any]:
        """Return the model's `preprocessor_config.json`, which is empty if there is none."""
        file = self.checkpoint.model_files.named("preprocessor_config.json")
        return read_json(file.path.open_blob()) if file else {}

    def matching(self, text: str, bound: Captures) -> list[Match]:
        """Return the tensors that a pattern matches, where its captures agree with those that are `bound`."""
        pattern = patterns.pattern(text)
        if text not in self._matches:
            self._matches[text] = [
                (captures, tensor)
                for name, tensor in jobs.paced(self.checkpoint.tensors.items())
                if (captures := pattern.match(name)) is not None
            ]
        keys = [name for name in pattern.captures if name in bound and name != patterns.REST]
        if not keys:
            return self._matches[text]
        if (text, *keys) not in self._indexes:
            index = self._indexes[text, *keys] = {}
            for captures, tensor in self._matches[text]:
                index.setdefault(tuple(captures[key] for key in keys), []).append((captures, tensor))
        return self._indexes[text, *keys].get(tuple(bound[key] for key in keys), [])


class RuleScope(Struct):
    """What an expression sees in one run of a rule: the model, and that run's captures and tensors.

    Attributes:
        tensors: The tensors as they are before the operation at hand.
        depth: The number of lookups that this one is inside.
    """

    model: ModelScope
    captures: Captures
    tensors: list[Tensor] = []
    depth: int = 0

    def filled(self, template: str) -> str:
        """Return a template with the values of its expressions in their place."""
        return patterns.fill(template, self._value_of)

    def _value_of(self, expression: str) -> Any:
        if expression in self.captures and expression not in expressions.CONSTANTS:  # Most slots are just that.
            return self.captures[expression]
        return expressions.evaluate(expression, self)

    def lookup(self, name: str) -> Any:
        """Return the value of a name in an expression."""
        if name in self.captures:
            return self.captures[name]
        if name in self.model.formulas:
            return self.model.field_value(name)
        if name == "config":
            return self.model.config
        if name == "metadata":
            return self.model.checkpoint.metadata
        if name == "preprocessor":
            return self.model.preprocessor()
        if name == "shape" and self.tensors:
            return list(self.tensors[0].shape)
        if name == "shapes" and self.tensors:
            return [list(tensor.shape) for tensor in self.tensors]
        raise ValueError(f"{name} is not a capture or a field; for the source's config, write config.{name}")

    def call(self, name: str, arguments: list[Any]) -> Any:
        """Return the result of a function or a name table in an expression."""
        if name in self.model.tables and len(arguments) == 1:
            return self.model.look_up(name, str(arguments[0]), self.depth)
        if name in PLAIN_FUNCTIONS:
            return PLAIN_FUNCTIONS[name](*arguments)
        if name == "lora_scale":
            return self._lora_scale(*arguments)
        if name not in _TENSOR_FUNCTIONS:
            known = "(), ".join((*_TENSOR_FUNCTIONS, "given", "lora_scale", *PLAIN_FUNCTIONS))
            raise ValueError(f"{name}() is not a table or a function; the functions are {known}()")
        if len(arguments) != 1 or not isinstance(arguments[0], str):
            raise ValueError(f"{name}() takes one pattern, in quotes")
        return self._call_on_matches(name, arguments[0])

    def _lora_scale(self, module: str, rank: int) -> float:
        """Return the factor of a module's update. The field `alpha` stands in for PEFT's lost config."""
        try:
            return peft.lora_scale(self.model.checkpoint, module, rank)
        except peft.AlphaUnknown:
            if "alpha" not in self.model.formulas:
                raise
            return peft.lora_scale(self.model.checkpoint, module, rank, self.model.field_value("alpha"))

    def _call_on_matches(self, function: str, pattern: str) -> Any:
        """Return the result of a function of the tensors that a pattern matches."""
        matches = self.model.matching(pattern, self.captures)
        if function == "has":
            return bool(matches)
        if not matches:
            raise Unavailable(f"tensor {patterns.pattern(pattern).spelled(self.captures)}")
        if function == "count":  # It counts the values of the first capture, or without one the tensors.
            return len({next(iter(captures.values()), tensor.name) for captures, tensor in matches})
        first = min((tensor for _, tensor in matches), key=lambda tensor: tensor.name)
        if function == "shape":
            return list(first.shape)
        if function == "dtype":
            return first.values.dtype
        most_values = 1 if function == "value" else MOST_NUMBERS
        if not 0 < first.count <= most_values:
            raise ValueError(f"{first.name} has {first.count:,} values, which {function}() cannot take")
        return first.item() if function == "value" else first.flat(0, first.count).astype(float).tolist()
