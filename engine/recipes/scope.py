"""What a recipe's expressions can see: the config, the tensors' names and shapes, and its own fields."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common.json_files import json_text, read_json
from tensorloupe.engine.recipes import expressions, patterns
from tensorloupe.engine.recipes.expressions import Unavailable
from tensorloupe.engine.recipes.functions import PLAIN
from tensorloupe.engine.recipes.lora import lora_scale
from tensorloupe.engine.recipes.patterns import Captures
from tensorloupe.engine.recipes.recipe import Recipe, listed
from tensorloupe.engine.support import jobs

_OF_TENSORS = ("has", "count", "shape", "dtype", "value", "numbers")
_SIZE = re.compile(r"^(n|num|max)_|(^|_)(size|dim|length|depth|width)$")
MOST_NUMBERS = 4096
DEEPEST = 40  # lookups within lookups


class Field(Struct, frozen=True):
    name: str
    value: Any  # None if it could not be had
    origin: str


def parse_value(text: str) -> Any:
    """A field's value as people type it: a number, true, false, JSON, or else text."""
    try:
        return msgspec.json.decode(text.lower() if text in ("True", "False") else text)
    except msgspec.DecodeError:
        return text.strip()


def value_text(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else json_text(value)


def _as_meant(key: str, value: Any) -> Any:
    """A size that was saved as "192" or 192.0 is 192."""
    whole = type(value) in (str, float) and _SIZE.search(key) and re.fullmatch(r" *([0-9]{1,15})(\.0*)? *", str(value))
    return int(whole[1]) if whole else value


class ModelScope:
    def __init__(self, recipe: Recipe, checkpoint: Checkpoint, overrides: Mapping[str, Any]) -> None:
        self.checkpoint = checkpoint
        self.config = {key: _as_meant(key, value) for key, value in (checkpoint.config or {}).items()}
        self.tables = recipe.tables
        self.looked_up: dict[tuple[str, str], str | None] = {}
        self.formulas = recipe.config | recipe.values
        self.fields = {
            name: Field(name, value, "set by you") for name, value in overrides.items() if name in self.formulas
        }
        self.pending: set[str] = set()
        self.matches: dict[str, list[tuple[Captures, Tensor]]] = {}
        self.indexes: dict[tuple[str, ...], dict[tuple[Any, ...], list[tuple[Captures, Tensor]]]] = {}

    def field(self, name: str) -> Field:
        if name in self.pending:
            raise ValueError(f"the field {name} depends on itself")
        if name not in self.fields:
            self.pending.add(name)
            self.fields[name] = self._work_out(name)
            self.pending.remove(name)
        return self.fields[name]

    def _work_out(self, name: str) -> Field:
        lacking = []
        for option in listed(self.formulas[name]):
            try:
                value = expressions.evaluate(option, RuleScope(self, {})) if isinstance(option, str) else option
                return Field(name, value, "not set" if value is None else self._origin(option))
            except Unavailable as error:
                lacking.append(error.what)
        return Field(name, None, f"there is no {' or '.join(lacking)}" if lacking else "not set")

    def _origin(self, option: Any) -> str:
        if not isinstance(option, str) or option.startswith(("'", '"', "[", "{")):
            return "the recipe"
        if " else lacking(" in option:
            option = option.partition(" if ")[0]
            if option.isdecimal():
                return "the recipe"
        if "metadata[" in option:
            return "the metadata"
        if "config" in option:
            file = self.checkpoint.config_file
            return f"{file.name if file else 'the config'}: {option.replace('config.', '')}"
        return "the shapes" if any(f"{name}(" in option for name in ("shape", "count", "has")) else option

    def look_up(self, table: str, text: str, depth: int) -> str:
        """By the first entry that matches, and whose own lookups succeed."""
        if depth > DEEPEST:
            raise ValueError(f"the table {table} looks {text} up without end")
        if (table, text) not in self.looked_up:
            jobs.breathe()
            self.looked_up[table, text] = next(self._entries(table, text, depth), None)
        if (found := self.looked_up[table, text]) is None:
            raise Unavailable(f"entry for {text} in the table {table}")
        return found

    def _entries(self, table: str, text: str, depth: int) -> Iterator[str]:
        for old, new in self.tables[table].items():
            if (captures := patterns.pattern(old).match(text)) is not None:
                try:
                    yield RuleScope(self, captures, depth=depth + 1).filled(new)
                except Unavailable as error:
                    if error.field:
                        raise

    def preprocessor(self) -> Mapping[str, Any]:
        file = self.checkpoint.model_files.named("preprocessor_config.json")
        return read_json(file.path.open_blob()) if file else {}

    def matching(self, text: str, bound: Captures) -> list[tuple[Captures, Tensor]]:
        """The tensors that a pattern matches, where its captures agree with those that are bound."""
        pattern = patterns.pattern(text)
        if text not in self.matches:
            found = ((pattern.match(name), tensor) for name, tensor in jobs.paced(self.checkpoint.tensors.items()))
            self.matches[text] = [(captures, tensor) for captures, tensor in found if captures is not None]
        keys = [name for name in pattern.captures if name in bound and name != patterns.REST]
        if (text, *keys) not in self.indexes:
            index = self.indexes[text, *keys] = {}
            for match in self.matches[text]:
                index.setdefault(tuple(match[0][key] for key in keys), []).append(match)
        return self.indexes[text, *keys].get(tuple(bound[key] for key in keys), [])


class RuleScope(Struct):
    model: ModelScope
    captures: Captures
    tensors: list[Tensor] = []  # as they are before the step
    depth: int = 0

    def filled(self, template: str) -> str:
        return patterns.fill(template, lambda text: expressions.evaluate(text, self))

    def lookup(self, name: str) -> Any:
        if name in self.captures:
            return self.captures[name]
        if name in self.model.formulas:
            field = self.model.field(name)
            if field.value is None:
                raise Unavailable(field.origin.removeprefix("there is no "), name)
            return field.value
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
        if name in self.model.tables and len(arguments) == 1:
            return self.model.look_up(name, str(arguments[0]), self.depth)
        if name in PLAIN:
            return PLAIN[name](*arguments)
        if name == "lora_scale":
            return lora_scale(self.model.checkpoint, *arguments)
        if name not in _OF_TENSORS:
            known = "(), ".join((*_OF_TENSORS, "given", "lora_scale", *PLAIN))
            raise ValueError(f"{name}() is not a table or a function; the functions are {known}()")
        if len(arguments) != 1 or not isinstance(arguments[0], str):
            raise ValueError(f"{name}() takes one pattern, in quotes")
        found = self.model.matching(arguments[0], self.captures)
        if name == "has":
            return bool(found)
        if not found:
            raise Unavailable(f"tensor {patterns.pattern(arguments[0]).spelled(self.captures)}")
        if name == "count":  # of the different values of the first capture
            return len({next(iter(captures.values()), tensor.name) for captures, tensor in found})
        first = min((tensor for _, tensor in found), key=lambda tensor: tensor.name)
        if name in ("shape", "dtype"):
            return list(first.shape) if name == "shape" else first.values.dtype
        if not 0 < first.count <= (1 if name == "value" else MOST_NUMBERS):
            raise ValueError(f"{first.name} has {first.count:,} values, which {name}() cannot take")
        return first.item() if name == "value" else first.flat(0, first.count).astype(float).tolist()
