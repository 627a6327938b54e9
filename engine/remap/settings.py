"""Keeping the plain values of a pickle, such as a voice's sample rate, in the metadata of its export."""

from typing import Any

from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.readers.common import limits
from tensorloupe.engine.readers.common.json_files import json_text
from tensorloupe.engine.remap.remapped import Remapped
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import some

SETTINGS_KEY = "settings"


def with_settings(checkpoint: Checkpoint, result: Remapped) -> Remapped:
    """Return a plan whose metadata has the checkpoint's plain values, as one JSON object that nests as they did."""
    if len(checkpoint.values) >= limits.VALUES_SHOWN:
        cause = f"it has more than {limits.VALUES_SHOWN:,} settings, and the rest were not read."
        raise TensorloupeError(cause, "Export it without its settings.", where=checkpoint.path)
    if left_out := [name for name in checkpoint.values if name not in checkpoint.plain_values]:
        result = result.noting(f"Left out the settings {some(left_out)}, which are not plain values.")
    if not checkpoint.plain_values:
        return result
    text = json_text(_nested(dict(checkpoint.plain_values)))
    return structs.replace(result, metadata={**result.metadata, SETTINGS_KEY: text})


def _nested(values: dict[str, Any]) -> Any:
    """Return dotted names as a tree. Keys that count from 0 become a list, and a name that clashes stays dotted."""
    branches: dict[str, dict[str, Any]] = {}
    tree = {}
    for name, value in values.items():
        key, dot, rest = name.partition(".")
        if dot and key not in values and name.count(".") <= limits.NESTING:
            tree[key] = branches.setdefault(key, {})
            branches[key][rest] = value
        else:
            tree[name] = value
    tree |= {key: _nested(branch) for key, branch in branches.items()}
    is_list = list(tree) == [str(number) for number in range(len(tree))]
    return list(tree.values()) if is_list else tree
