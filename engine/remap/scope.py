"""What a recipe's expressions can see: the config, the tensors' names and shapes, and its own fields."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from tensorloupe.engine import jobs
from tensorloupe.engine.checkpoint import Checkpoint
from tensorloupe.engine.readers.side_files import json_text
from tensorloupe.engine.remap import expressions, patterns
from tensorloupe.engine.remap.expressions import Unavailable
from tensorloupe.engine.remap.patterns import Captures
from tensorloupe.engine.remap.recipe import Recipe, listed
from tensorloupe.engine.tensor import Tensor

_PLAIN: dict[str, Callable[..., Any]] = {"min": min, "max": max, "int": int, "round": round, "len": len}
_PLAIN |= {"sqrt": math.sqrt, "replace": str.replace}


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


class ModelScope:
    def __init__(self, recipe: Recipe, checkpoint: Checkpoint, overrides: Mapping[str, Any]) -> None:
        self.checkpoint = checkpoint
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
                return Field(name, value, self._origin(option))
            except Unavailable as error:
                lacking.append(error.what)
        return Field(name, None, f"there is no {' or '.join(lacking)}" if lacking else "not set")

    def _origin(self, option: Any) -> str:
        if not isinstance(option, str) or option.startswith(("'", '"')):
            return "the recipe"
        if "config" in option:
            file = self.checkpoint.config_file
            return f"{file.name if file else 'the config'}: {option.replace('config.', '')}"
        return "the shapes" if any(f"{name}(" in option for name in ("shape", "count", "has")) else option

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

    def lookup(self, name: str) -> Any:
        if name in self.captures:
            return self.captures[name]
        if name in self.model.formulas:
            field = self.model.field(name)
            if field.value is None:
                raise Unavailable(field.origin.removeprefix("there is no "), name)
            return field.value
        if name in ("config", "metadata"):
            return getattr(self.model.checkpoint, name) or {}
        if name == "shape" and self.tensors:
            return self.tensors[0].shape
        raise ValueError(f"{name} is not a capture or a field; for the source's config, write config.{name}")

    def call(self, name: str, arguments: list[Any]) -> Any:
        if name in _PLAIN:
            return _PLAIN[name](*arguments)
        if name not in ("has", "count", "shape", "value") or len(arguments) != 1 or not isinstance(arguments[0], str):
            raise ValueError(f"{name}() is not a function; has(), count(), shape() and value() each take a pattern")
        found = self.model.matching(arguments[0], self.captures)
        if name == "has":
            return bool(found)
        if not found:
            raise Unavailable(f"tensor {patterns.pattern(arguments[0]).spelled(self.captures)}")
        if name == "count":  # of the different values of the first capture
            return len({next(iter(captures.values()), tensor.name) for captures, tensor in found})
        first = min((tensor for _, tensor in found), key=lambda tensor: tensor.name)
        return first.shape if name == "shape" else first.item()
