"""Everyday changes to a checkpoint, each as a `Step` of a recipe.

A change to a tensor that lies in a layer applies to the same tensor of every layer.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tensorloupe.engine.recipes.patterns import as_name, as_pattern
from tensorloupe.engine.recipes.recipe import Step
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.weights.layer_numbers import DOTTED_INDEX, LAYER_NUMBER

BEFORE_LEADING_NUMBER = r"^(?=[0-9]+\.)"
_CAPTURES = "ijklmn"


def find_and_replace(expression: str, replacement: str) -> Step:
    """Return the step that runs `re.sub` on each name."""
    return Step(replace=(expression, replacement))


def replace_with_text(expression: str, text: str) -> Step:
    """Return the step that replaces each match by a plain text, in which a backslash has no special meaning."""
    return find_and_replace(expression, text.replace("\\", "\\\\"))


def change_prefix(old: str, new: str) -> Step:
    """Return the step that changes a prefix. An empty `old` adds one, and an empty `new` strips one."""
    return replace_with_text("^" + re.escape(old), new)


def drop(names: Iterable[str], every_number: bool = False) -> list[Step]:
    """Return the steps that leave tensors out. With `every_number`, not only a layer's number may differ."""
    return [Step(sources=pattern, drop=True) for pattern in patterns_for(names, every_number)]


def transform(names: Iterable[str], operation: str, every_number: bool = False) -> list[Step]:
    """Return the steps that run an operation, such as `transpose()`, on tensors. `every_number` is as for `drop`."""
    return [Step(sources=pattern, do=operation) for pattern in patterns_for(names, every_number)]


def rename(old: str, new: str) -> Step:
    """Return the step that renames a tensor."""
    (source,), (target,) = _in_every_layer([old], [new])
    return Step(sources=source, targets=target)


def fuse(names: Sequence[str], new: str) -> Step:
    """Return the step that joins the rows of tensors, in the order given."""
    if len(names) < 2:
        raise TensorloupeError("Fusing takes two or more tensors.", "Select them, such as one layer's q, k and v.")
    sources, (target,) = _in_every_layer(names, [new])
    return Step(sources=sources, targets=target, do="concat(0)")


def split(name: str, new: Sequence[str]) -> Step:
    """Return the step that cuts a tensor's rows into equal parts, one for each new name."""
    (source,), targets = _in_every_layer([name], new)
    return Step(sources=source, targets=targets, do=f"split({len(new)}, 0)")


def shift_layers(prefix: str, by: int) -> Step:
    """Return the step that renumbers the layers under a prefix, which ends with the dot before the number."""
    sign = "+" if by > 0 else "-"
    return Step(sources=as_pattern(prefix) + "{i=#}.*", targets=f"{as_name(prefix)}{{i {sign} {abs(by)}}}.*")


def use_recipe(name: str, overrides: Mapping[str, Any]) -> Step:
    """Return the step that runs another recipe, with fixed values for some of its fields."""
    formulas = {key: value if isinstance(value, int | float) else repr(value) for key, value in overrides.items()}
    return Step(recipe=name, fields=dict(formulas))


def patterns_for(names: Iterable[str], every_number: bool) -> list[str]:
    """Return the distinct patterns that match these names in any layer, or with `every_number` at any index."""
    patterns = []
    for name in names:
        if every_number:
            patterns.append(_at_every_index(name))
        else:
            sources, _ = _in_every_layer([name], [])
            patterns += sources
    return list(dict.fromkeys(patterns))


def _at_every_index(name: str) -> str:
    letters = iter(_CAPTURES)
    return DOTTED_INDEX.sub(lambda _: f"{{{next(letters)}=#}}", as_pattern(name), count=len(_CAPTURES))


def _in_every_layer(old: Sequence[str], new: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return a rule's `from` and `to`: for every layer if all the names have one layer's number, and else literal."""
    sources, targets = list(map(as_pattern, old)), list(map(as_name, new))
    layer = _shared_layer(old)
    if layer is None or not all(layer in name.split(".") for name in new):
        return sources, targets
    return (
        [LAYER_NUMBER.sub("{i=#}", source, count=1) for source in sources],
        [re.sub(rf"(?<![^.]){layer}(?![^.])", "{i}", target, count=1) for target in targets],
    )


def _shared_layer(names: Sequence[str]) -> str | None:
    """Return the number of the layer that all the names are in, if there is one."""
    matches = [LAYER_NUMBER.search(name) for name in names]
    layers = {match[0] if match else None for match in matches}
    return layers.pop() if len(layers) == 1 else None
