"""A model's card: what its metadata tells of its making and use and, for an adapter, what it trains."""

import base64
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from msgspec import Struct

from tensorloupe import resources
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.probes.adapters import AdapterModule
from tensorloupe.engine.probes.identity import adapter_modules
from tensorloupe.engine.readers.common.json_files import json_object
from tensorloupe.engine.support import jobs, toml_files

TAGS = 40
LARGEST_THUMBNAIL = 8 << 20


class Card(Struct, frozen=True):
    about: dict[str, str]
    training: dict[str, str]
    trigger_phrase: str | None  # only what the file declares
    possible_triggers: list[str]  # guesses: the tags that every caption has
    tags: list[tuple[str, int]]  # the most frequent
    parts: dict[str, int]  # the number of modules in each part of the base
    modules: list[AdapterModule]
    thumbnail: bytes | None


def read_card(checkpoint: Checkpoint) -> Card:
    metadata, table = checkpoint.metadata, toml_files.read(resources.FOLDER / "card.toml")
    about, training = (
        {
            label: str(metadata[key])
            for key, label in table[section].items()
            if metadata.get(key) not in (None, "", "None")
        }
        for section in ("about", "training")
    )
    modules, tags = adapter_modules(checkpoint), _tags(metadata)
    return Card(
        about,
        training,
        trigger_phrase(metadata),
        possible_triggers(metadata),
        tags.most_common(TAGS),
        dict(Counter(_part(module.name, table) for module in jobs.paced(modules)).most_common()),
        modules,
        _thumbnail(metadata.get("modelspec.thumbnail")),
    )


def trigger_phrase(metadata: Mapping[str, Any]) -> str | None:
    return str(metadata.get("modelspec.trigger_phrase") or "").strip() or None


def possible_triggers(metadata: Mapping[str, Any]) -> list[str]:
    folders = (json_object(metadata.get("ss_dataset_dirs")) or {}).values()
    images = sum(count for each in folders if isinstance(each, dict) and type(count := each.get("img_count")) is int)
    return [tag for tag, count in _tags(metadata).most_common(5) if count >= images] if images > 1 else []


def _tags(metadata: Mapping[str, Any]) -> Counter[str]:
    tags = Counter[str]()
    for folder in (json_object(metadata.get("ss_tag_frequency")) or {}).values():
        for tag, count in jobs.paced(folder.items() if isinstance(folder, dict) else ()):
            if type(count) is int and 0 < count < 1 << 40 and tag.strip():
                tags[tag.strip()] += count
    return tags


def _part(name: str, table: dict[str, Any]) -> str:
    dotted = f".{name.replace('_', '.')}."

    def first(section: str) -> str:
        return next(str(label) for label, marks in table[section].items() if any(mark in dotted for mark in marks))

    return f"{first('components')} {first('layers')}".strip().capitalize().replace("Unet", "UNet").replace("mlp", "MLP")


def _thumbnail(uri: Any) -> bytes | None:
    """Only an image that is in the file: an address is never fetched."""
    if (
        isinstance(uri, str)
        and len(uri) < LARGEST_THUMBNAIL
        and (match := re.match(r"data:image/[\w.+-]+;base64,", uri))
    ):
        with suppress(ValueError):
            return base64.b64decode(uri[match.end() :])
    return None
