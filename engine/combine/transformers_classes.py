"""What transformers' classes do with a file as they load it. `scripts/catalogue/loading.py` records it."""

import re
import zlib
from functools import cache
from typing import Literal

import msgspec
from msgspec import Struct

from tensorloupe import resources

PATH = resources.FOLDER / "transformers-classes.catalogue"

# A `transposed` layer is GPT-2's Conv1D. PEFT cannot wrap an `unreachable` module, or its wrapper would never be run.
Kind = Literal["layer", "transposed", "embedding", "unreachable"]


class Renaming(Struct, frozen=True, array_like=True):
    """One rule of loading. In `replacement`, `\\1` is the first group of the alternative that matched.

    Attributes:
        action: `rename` changes only the name. `stack` makes the tensor a part of a bare parameter, as with experts.
            `convert` splits, joins or rearranges it. A `custom` rule has code of its own, which is not followed.
    """

    pattern: str
    replacement: str
    action: Literal["rename", "stack", "convert", "custom"]


class Part(Struct, frozen=True, array_like=True):
    """A model inside another, such as a vision tower.

    Attributes:
        path: Where it sits in its owner.
        name: Its class under the default config.
        model_type: The type of its config under the default one.
        field: The field of its owner's config that holds its own, or nothing if they share one.
        role: The key in `Classes.by_role` if its config chooses its class, and otherwise nothing.
    """

    path: str
    name: str
    model_type: str
    field: str
    role: str


class ModelClass(Struct, frozen=True, omit_defaults=True):
    """One class. What belongs to its `parts` is in their own records.

    Attributes:
        prefix: The name of its base model, which loading adds or removes as needed.
        modules: The kind of each module whose weight is a matrix, with `#` for the numbers in its path.
        ties: The sets of tensors that `tie_word_embeddings` makes one.
        tying: Whether those are tied if the config does not say. It is `fixed` if the setting cannot part them, or
            changes more than that, as it does T5's scale.
    """

    prefix: str = ""
    parts: tuple[Part, ...] = ()
    modules: dict[str, Kind] = {}
    ties: tuple[tuple[str, ...], ...] = ()
    tying: Literal["off", "on", "fixed"] = "off"


class Classes(Struct, frozen=True):
    """The whole record.

    Attributes:
        renamings: The rules of loading, by a class's name or else by its config's model type.
        by_role: The class that each model type gives as a base model, as a backbone and so on.
    """

    version: str
    classes: dict[str, ModelClass]
    renamings: dict[str, tuple[Renaming, ...]]
    by_role: dict[str, dict[str, str]]


@cache
def known() -> Classes:
    return msgspec.json.decode(zlib.decompress(PATH.read_bytes()), type=Classes)


def pattern_of(path: str) -> str:
    """Return a module's path with `#` for each of its numbers."""
    return re.sub(r"(?<![^.])[0-9]+(?![^.])", "#", path)
