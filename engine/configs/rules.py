"""How each architecture's config decides its tensors. `scripts/configs` learns that, and packs it into one archive.

A field of a nested config is spelt `text_config.hidden_size`, and an item of a list `depths.2`.
"""

import re
import zipfile
from collections.abc import Mapping
from functools import cache
from typing import Any

import msgspec
from msgspec import Struct

from tensorloupe import resources
from tensorloupe.engine.configs.formulas import Formula

ARCHIVE = resources.FOLDER / "configs.zip"
LIBRARY = "transformers"
TIE_FIELD = "tie_word_embeddings"

ShapeRules = dict[str, list[Formula]]  # A formula for each axis, by the pattern of the tensor's name.

_HEAD_COUNT = re.compile(r"(^|[._])(n|num|attention|attn)_?(\w+_)?heads?(\.\d+)?$")
_KEY_VALUE_HEADS = re.compile(r"key_value|kv")


class Switch(Struct, frozen=True, omit_defaults=True):
    """A choice in a config that adds, removes or reshapes tensors.

    Attributes:
        field: The field that is set.
        value: Its value.
        equal_to: In place of a value, another size that the field equals. That often makes a projection vanish.
    """

    field: str
    value: Any = None
    equal_to: str | None = None
    changed: ShapeRules = {}
    removed: tuple[str, ...] = ()


class ModelClass(Struct, frozen=True, omit_defaults=True):
    """The tensors of one class, such as `BertForMaskedLM`. A class whose names differ in memory and on disk has two.

    Attributes:
        shapes: Its tensors while no switch is thrown.
        lengths: The length of each stack.
        ties: The tensors that can be tied, each with the one that is saved in its place.
        optional: The patterns of tensors that a file may lack.
        unused: Regular expressions for the names that a file may have, and that the class ignores.
    """

    name: str
    shapes: ShapeRules
    lengths: dict[str, Formula] = {}
    switches: tuple[Switch, ...] = ()
    ties: dict[str, str] = {}
    optional: tuple[str, ...] = ()
    unused: tuple[str, ...] = ()


class ConfigRules(Struct, frozen=True):
    """All that is known of one architecture's config.

    Attributes:
        library_version: The release of transformers that these were learnt from.
        defaults: The library's value for each field that can change the outputs, or None where it derives one.
        fixed: The fields that change the tensors in ways that were not learnt, so that only their defaults will do.
        synonyms: The field that each of the library's other names for it stands for.
        divides: For a head count, the width that it must divide.
        classes: The likeliest first.
    """

    model_type: str
    library_version: str
    defaults: dict[str, Any]
    fixed: tuple[str, ...]
    synonyms: dict[str, str]
    divides: dict[str, str]
    classes: tuple[ModelClass, ...]


def is_head_count(field: str) -> bool:
    """Return whether a field is a number of attention heads, for which no default is ever good enough."""
    return bool(_HEAD_COUNT.search(field))


def is_key_value_heads(field: str) -> bool:
    """Return whether a field is a number of key and value heads."""
    return is_head_count(field) and bool(_KEY_VALUE_HEADS.search(field))


@cache
def recoverable() -> frozenset[str]:
    """Return the architectures whose config can be recovered, each as `transformers/NAME`."""
    with zipfile.ZipFile(ARCHIVE) as archive:
        return frozenset(f"{LIBRARY}/{name.removesuffix('.json')}" for name in archive.namelist())


@cache
def rules_for(architecture: str) -> ConfigRules:
    """Return the rules of one of the `recoverable` architectures."""
    with zipfile.ZipFile(ARCHIVE) as archive:
        data = archive.read(f"{architecture.removeprefix(f'{LIBRARY}/')}.json")
    return msgspec.json.decode(data, type=ConfigRules)


def nested(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return fields as a config holds them, with a dict for each dotted prefix and a list for numbered items."""
    config: dict[str, Any] = {}
    inner: dict[str, dict[str, Any]] = {}
    for field, value in fields.items():
        key, _, rest = field.partition(".")
        if rest:
            inner.setdefault(key, {})[rest] = value
        else:
            config[key] = value
    for key, entries in inner.items():
        is_list = all(map(str.isdigit, entries))
        config[key] = [entries[index] for index in sorted(entries, key=int)] if is_list else nested(entries)
    return config
