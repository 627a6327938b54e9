"""Finding where another model would state the sizes that the example had: its shapes, its config, or nowhere.

A size that several things could have given is a field that has a value only while they all agree. One that nothing
gives keeps the example's value only while the model has the example's shapes.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.learn.names import Role, kind_of, shared_start, words_of
from tensorloupe.engine.recipes.patterns import as_pattern
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.text import natural

# These match the keys of a config, by what they count.
_HEADS = re.compile(r"heads?(_count)?(_kv)?$|query_groups$")
_SHARED_HEADS = re.compile(r"kv|key_value|groups")
_EXPERTS = re.compile(r"experts$|expert_count$")
_LAYERS = re.compile(r"layers?$|block_count$")
_SIZES = re.compile(r"size|dim|width|channels|embd|d_model|d_ff|rank|position|experts$")

# A router has an axis with an entry for each expert.
_ROUTER = re.compile(r"router|(gate|gate_inp|wg)([./](weight|kernel|w))?$")
_USUAL_KEYS = {"heads": "config.num_attention_heads", "kv_heads": "config.num_key_value_heads"}
ROOM = 600  # characters for a list of sizes, since the length of an expression is limited


class _Axis(NamedTuple):
    length: int
    expression: str  # which gives that length in a recipe


class Sizes:
    """The sizes in the example's source, and the fields of the recipe that stand for them."""

    def __init__(self, tensors: Mapping[str, Tensor], config: Mapping[str, Any] | None) -> None:
        self.tensors = tensors
        self.config = dict(_whole_numbers(config or {}, "config"))  # by the expression that gives each
        self.values: dict[str, str] = {}  # the recipe's [values]
        self.assumptions: dict[str, int] = {}  # the fields that keep the example's value
        self._fields: dict[object, str] = {}  # the name of each field, by its meaning
        self._nearest: dict[tuple[int, str], list[str]] = {}  # the answers of `stating`

    @cached_property
    def _axes(self) -> dict[tuple[str, int], _Axis]:
        """The axes that have one length in all layers, by the kind of their tensor and their position."""
        kinds = defaultdict(list)
        for name in jobs.paced(self.tensors):
            kinds[kind_of(name)].append(name)
        axes = {}
        for kind, names in jobs.paced(kinds.items()):
            first = min(names, key=natural)
            for axis, lengths in enumerate(zip(*{self.tensors[name].shape for name in names}, strict=False)):
                if len(set(lengths)) == 1:
                    axes[kind, axis] = _Axis(lengths[0], f"{_shape_of(first)}[{axis}]")
        return axes

    def axis(self, name: str, axis: int) -> str | None:
        """Return the expression for an axis of a tensor, unless its length differs between layers."""
        known = self._axes.get((kind_of(name), axis))
        return known.expression if known else None

    def _axes_of_length(self, length: int) -> list[tuple[str, str]]:
        """Return the kind of tensor and the expression for each axis that has this length."""
        return [(kind, axis.expression) for (kind, _), axis in jobs.paced(self._axes.items()) if axis.length == length]

    def stating(self, length: int, near: str) -> list[str]:
        """Return the expressions that give `length`: the shapes nearest to the tensor `near`, and then the config."""
        near = kind_of(near)
        if (length, near) not in self._nearest:
            closeness = {expression: shared_start(kind, near) for kind, expression in self._axes_of_length(length)}
            shapes = sorted(closeness, key=closeness.__getitem__, reverse=True)
            keys = _within(self._keys(_SIZES, length), ROOM // 3)
            self._nearest[length, near] = _within(shapes, ROOM - len("".join(keys))) + keys
        return self._nearest[length, near]

    def counting(self, slices: int, names: Sequence[str]) -> list[str]:
        """Return the expressions that count the `slices` experts or layers that have these names."""
        words = words_of(names)
        if words & {"expert", "experts", "moe"}:
            routers = [expression for kind, expression in self._axes_of_length(slices) if _ROUTER.search(kind)]
            return _within(routers, ROOM) or self._keys(_EXPERTS, slices)
        if words & {"layer", "layers", "block", "blocks"}:
            return self._keys(_LAYERS, slices)
        return []

    def _keys(self, wording: re.Pattern[str], value: int) -> list[str]:
        """Return the config's keys that are worded so and have this value."""
        return [key for key, number in self.config.items() if number == value and wording.search(key)]

    def head_keys(self, role: Role, names: Sequence[str]) -> list[str]:
        """Return the config's head counts that could apply to tensors with this role and these names."""
        if role == "mlp":
            return []
        keys = [key for key in self.config if _HEADS.search(key)]
        if role in ("query", "key or value"):
            is_shared = role == "key or value"
            keys = [key for key in keys if is_shared_heads(key) == is_shared] or keys
        # The words choose between an encoder's heads and a decoder's, or those of a text and a vision tower.
        towers = words_of(names) & {"encoder", "decoder", "text", "vision", "audio"}
        return [key for key in keys if towers & words_of([key])] or keys

    def unchanged_counts(self, role: Role) -> list[str]:
        """Return the conditions that the config has the example's number of experts, or for attention of heads."""
        wording = _EXPERTS if role == "mlp" else _HEADS
        return _within([f"{key} == {value}" for key, value in self.config.items() if wording.search(key)], ROOM // 2)

    def agreed(self, name: str, expressions: Sequence[str]) -> str:
        """Return a field that has the value of the expressions, provided that they are equal."""
        first, *rivals = expressions
        if not rivals:
            return self._field(name, first, first)
        reason = "telling which size it is, since sizes that were equal in the example differ in this model"
        formula = f"{first} if {' == '.join(expressions)} else lacking({reason!r})"
        return self._field(name, formula, formula)

    def assumed(self, name: str, value: int, source: str, role: Role) -> str:
        """Return a field that has the example's `value`, provided that the tensor `source` has the example's shape."""
        conditions = [f"{_shape_of(source)} == {list(self.tensors[source].shape)}", *self.unchanged_counts(role)]
        if (key := _USUAL_KEYS.get(name)) and key not in self.config:
            conditions.append(f"(not given({key}) or {key} == {value})")
        reason = "telling it, since no shape or config gave it in the example, and this model has other sizes"
        field = self._field(name, value, f"{value} if {' and '.join(conditions)} else lacking({reason!r})")
        self.assumptions[field] = value
        return field

    def _field(self, name: str, meaning: object, formula: str) -> str:
        """Return the field that has this meaning, adding it under the first free variant of `name` if it is new."""
        if (name, meaning) not in self._fields:
            variants = (name if number == 1 else f"{name}_{number}" for number in count(1))
            free = next(variant for variant in variants if variant not in self.values)
            self._fields[name, meaning] = free
            self.values[free] = formula
        return self._fields[name, meaning]


def is_shared_heads(key: str) -> bool:
    """Return whether a config key counts the key and value heads, not the query heads."""
    return bool(_SHARED_HEADS.search(key))


def _shape_of(name: str) -> str:
    return f"shape({as_pattern(name)!r})"


def _within(texts: Sequence[str], room: int) -> list[str]:
    """Return the first of the texts that fit in `room` characters, with an operator between each two."""
    kept = []
    for text in texts:
        room -= len(text) + len(" and ")
        if room < 0:
            break
        kept.append(text)
    return kept


def _whole_numbers(config: Mapping[str, Any], path: str, depth: int = 0) -> Iterator[tuple[str, int]]:
    """Yield each whole number, under the expression that gives it. Only plain words become part of an expression."""
    for key, value in config.items():
        if re.fullmatch(r"\w*_\w*|heads|dim|width", str(key), re.ASCII) and key.isidentifier():
            if type(value) is int:
                yield f"{path}.{key}", value
            elif isinstance(value, Mapping) and depth < 2:
                yield from _whole_numbers(value, f"{path}.{key}", depth + 1)
