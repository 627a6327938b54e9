"""Whether models with the same shapes also mean the same by them, as far as their configs tell."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.support.errors import TensorloupeError

_HEAD_COUNT = re.compile(r"(^|[._])(n|num)_(attention_|key_value_|kv_)?heads?$|attention_heads$")
_BOOKKEEPING = re.compile(r"(^|\.)(_|(\w+_version|(torch_)?dtype|use_cache|quantization_config|label2id)(\.|$))")
_UNNAMED_LABEL = re.compile(r"LABEL_[0-9]+")


def differing_settings(first: Checkpoint, other: Checkpoint) -> list[str]:
    """Return the settings to which two models' configs give different values, or which only one states.

    Raises:
        TensorloupeError: A row of their weights stands for another class or another head in each.
    """
    a, b = dict(_flattened(first.config or {})), dict(_flattened(other.config or {}))
    keys = [key for key in a | b if a.get(key) != b.get(key) and not _BOOKKEEPING.search(key)]
    for key in keys:
        if _HEAD_COUNT.search(key) and a.get(key) and b.get(key):
            raise TensorloupeError(
                f"its {key} is {b[key]}, and that of {first.path} is {a[key]}, so their weights do not correspond.",
                "Choose models that were trained from one base.",
                where=other.path,
            )
    classes, other_classes = _class_numbers(first), _class_numbers(other)
    for label, number in classes.items():
        if other_classes.get(label, number) != number:
            raise TensorloupeError(
                f"{label} is its class {other_classes[label]}, but class {number} of {first.path}, so their average "
                "would mix different classes.",
                "Choose models that number their classes alike.",
                where=other.path,
            )
    return keys


def _flattened(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, Mapping) and key != "id2label":
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _class_numbers(model: Checkpoint) -> dict[str, int]:
    """Return the number of each named class, by transformers' config or by timm's."""
    config = model.config or {}
    labels = config.get("id2label") or config.get("label_names")
    if isinstance(labels, Mapping):
        numbered = sorted((int(number), str(label)) for number, label in labels.items() if str(number).isdecimal())
    else:
        numbered = list(enumerate(map(str, labels))) if isinstance(labels, list) else []
    return {label.lower(): number for number, label in numbered if not _UNNAMED_LABEL.fullmatch(label)}
