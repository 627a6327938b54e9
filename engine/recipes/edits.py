"""Everyday changes, written as the `[[step]]`s of a recipe."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import Any

from msgspec import Struct

from tensorloupe.engine.recipes.patterns import as_name, as_pattern
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import printable, some
from tensorloupe.engine.support.toml_files import quoted

HEADER = "version = 1\n"
# A layer's number has modules below it. The 0 of `head.0.weight` is a place in a sequence of unlike modules.
_LAYER = re.compile(r"(?<![^.])[0-9]+(?=\.(?!(weight|bias|running_mean|running_var|num_batches_tracked)$))")
_NUMBER = re.compile(r"(?<![^.])[0-9]+(?![^.])")


class Edit(Struct, frozen=True):
    description: str
    entries: dict[str, Any]

    @property
    def inline(self) -> str:
        return _toml(self.entries)

    @property
    def text(self) -> str:
        lines = (f"{key} = {_toml(value)}\n" for key, value in self.entries.items())
        return f"\n[[step]]  # {printable(self.description)}\n{''.join(lines)}"


def _toml(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{_toml(key)} = {_toml(each)}' for key, each in value.items())} }}"
    return quoted(value) if isinstance(value, str) else json.dumps(value)


def replacing(description: str, expression: str, text: str) -> Edit:
    return Edit(description, {"replace": [expression, text.replace("\\", "\\\\")]})


def change_prefix(old: str, new: str) -> Edit:
    words = f"rename {old} to {new}" if old and new else f"strip {old}" if old else f"add the prefix {new}"
    return replacing(words, "^" + re.escape(old), new)


def find_and_replace(expression: str, replacement: str) -> Edit:
    return Edit(f"replace {expression} by {replacement}", {"replace": [expression, replacement]})


def _in_every_layer(old: Sequence[str], new: Sequence[str] = ()) -> tuple[list[str], list[str]]:
    """Patterns and new names. They are for every layer if all the names have one layer's number, and else literal."""
    sources, targets = list(map(as_pattern, old)), list(map(as_name, new))
    layers = {found[0] if (found := _LAYER.search(name)) else None for name in old}
    if len(layers) != 1 or not (layer := layers.pop()) or not all(layer in name.split(".") for name in new):
        return sources, targets
    return (
        [_LAYER.sub("{i=#}", source, count=1) for source in sources],
        [re.sub(rf"(?<![^.]){layer}(?![^.])", "{i}", target, count=1) for target in targets],
    )


def _patterns(names: Iterable[str], every_number: bool) -> list[str]:
    def pattern(name: str) -> str:
        letters = iter("ijklmn")
        if every_number:
            return _NUMBER.sub(lambda _: f"{{{next(letters)}=#}}", as_pattern(name), count=6)
        return _in_every_layer([name])[0][0]

    return list(dict.fromkeys(map(pattern, names)))


def _described(*patterns: str) -> str:
    return some(patterns).replace("=#", "")


def drop(names: Iterable[str], every_number: bool = False) -> list[Edit]:
    return [Edit(f"drop {_described(each)}", {"from": each, "drop": True}) for each in _patterns(names, every_number)]


def transform(names: Iterable[str], step: str, every_number: bool = False) -> list[Edit]:
    return [
        Edit(f"{step} of {_described(each)}", {"from": each, "do": step}) for each in _patterns(names, every_number)
    ]


def rename(old: str, new: str) -> Edit:
    (source,), (target,) = _in_every_layer([old], [new])
    return Edit(f"rename {_described(source)} to {target}", {"from": source, "to": target})


def fuse(names: Sequence[str], new: str) -> Edit:
    if len(names) < 2:
        raise TensorloupeError("Select the two or more tensors that are to be fused, such as one layer's q, k and v.")
    sources, (target,) = _in_every_layer(names, [new])
    return Edit(f"fuse {_described(*sources)}", {"from": sources, "to": target, "do": "concat(0)"})


def split(name: str, new: Sequence[str]) -> Edit:
    (source,), targets = _in_every_layer([name], new)
    return Edit(
        f"split {_described(source)} in {len(new)}", {"from": source, "to": targets, "do": f"split({len(new)}, 0)"}
    )


def shift_layers(prefix: str, by: int) -> Edit:
    """`prefix` ends with the dot before the number."""
    moved = f"{as_name(prefix)}{{i {'+' if by > 0 else '-'} {abs(by)}}}.*"
    return Edit(f"renumber {prefix}N to {prefix}N{by:+}", {"from": as_pattern(prefix) + "{i=#}.*", "to": moved})


def use_recipe(name: str, fields: Mapping[str, Any]) -> Edit:
    formulas = {key: value if isinstance(value, int | float) else repr(value) for key, value in fields.items()}
    return Edit("the chosen recipe", {"recipe": name} | ({"set": formulas} if formulas else {}))


def line_of(message: str, text: str) -> int | None:
    """The line of a recipe's text, from 0, that a message about it points to."""
    lines = text.splitlines()
    if found := re.search(r"at line ([0-9]+)", message):
        return int(found[1]) - 1
    if found := re.search(r"\b(step|rule|check) ([0-9]+)\b", message):
        starts = (number for number, line in enumerate(lines) if line.replace(" ", "").startswith(f"[[{found[1]}]]"))
        return next((number for number, nth in zip(starts, count(1), strict=False) if nth == int(found[2])), None)
    return len(lines) - 1 if "at end of document" in message else None
