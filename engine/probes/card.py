"""A model's card: what its metadata tells of its making and use and, for an adapter, what it trains."""

import base64
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from msgspec import Struct

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.probes.adapters import AdapterModule
from tensorloupe.engine.probes.identifying import adapter_modules
from tensorloupe.engine.readers.common.json_files import json_object
from tensorloupe.engine.support import jobs, own_tables

TAGS = 40
LARGEST_THUMBNAIL = 8 << 20


class Card(Struct, frozen=True):
    """What the Card tab shows.

    Attributes:
        about: Labelled values on the model itself.
        training: Labelled values on how it was trained.
        trigger_phrase: The phrase that the file declares, if any.
        possible_triggers: Guesses at one: the tags that every training caption has.
        tags: The most frequent tags of the captions, with their counts.
        parts: The number of an adapter's modules in each part of its base.
        modules: An adapter's modules.
        thumbnail: The bytes of an image.
    """

    about: dict[str, str]
    training: dict[str, str]
    trigger_phrase: str | None
    possible_triggers: list[str]
    tags: list[tuple[str, int]]
    parts: dict[str, int]
    modules: list[AdapterModule]
    thumbnail: bytes | None


def read_card(checkpoint: Checkpoint) -> Card:
    """Return a model's card."""
    metadata = checkpoint.metadata
    labels = own_tables.read("card.toml")
    modules = adapter_modules(checkpoint)
    parts = Counter(_part_of_base(module.name, labels) for module in jobs.paced(modules))
    return Card(
        about=_labelled(metadata, labels["about"]),
        training=_labelled(metadata, labels["training"]),
        trigger_phrase=trigger_phrase(metadata),
        possible_triggers=possible_triggers(metadata),
        tags=_tags(metadata).most_common(TAGS),
        parts=dict(parts.most_common()),
        modules=modules,
        thumbnail=_thumbnail(metadata.get("modelspec.thumbnail")),
    )


def _labelled(metadata: Mapping[str, Any], labels: Mapping[str, str]) -> dict[str, str]:
    """Return the values of the keys that have labels and are not blank, by label."""
    return {label: str(metadata[key]) for key, label in labels.items() if metadata.get(key) not in (None, "", "None")}


def trigger_phrase(metadata: Mapping[str, Any]) -> str | None:
    return str(metadata.get("modelspec.trigger_phrase") or "").strip() or None


def possible_triggers(metadata: Mapping[str, Any]) -> list[str]:
    """Return up to five tags that occur at least as often as there were training images."""
    images = 0
    for folder in (json_object(metadata.get("ss_dataset_dirs")) or {}).values():
        if isinstance(folder, dict) and type(folder.get("img_count")) is int:
            images += folder["img_count"]
    if images < 2:
        return []
    return [tag for tag, count in _tags(metadata).most_common(5) if count >= images]


def _tags(metadata: Mapping[str, Any]) -> Counter[str]:
    """Return how often each tag occurs in the captions of all the training folders."""
    tags = Counter[str]()
    for folder in (json_object(metadata.get("ss_tag_frequency")) or {}).values():
        if not isinstance(folder, dict):
            continue
        for tag, count in jobs.paced(folder.items()):
            if type(count) is int and 0 < count < 1 << 40 and tag.strip():
                tags[tag.strip()] += count
    return tags


def _part_of_base(module_name: str, labels: dict[str, Any]) -> str:
    """Return words for the part of the base model that a module adapts, such as `UNet attention`."""
    dotted = f".{module_name.replace('_', '.')}."

    def first_label(section: str) -> str:
        return next(str(label) for label, marks in labels[section].items() if any(mark in dotted for mark in marks))

    words = f"{first_label('components')} {first_label('layers')}".strip()
    return words.capitalize().replace("Unet", "UNet").replace("mlp", "MLP")


def _thumbnail(uri: Any) -> bytes | None:
    """Return the image in a data URI. Any other address is never fetched."""
    if not isinstance(uri, str) or len(uri) >= LARGEST_THUMBNAIL:
        return None
    if match := re.match(r"data:image/[\w.+-]+;base64,", uri):
        with suppress(ValueError):
            return base64.b64decode(uri[match.end() :])
    return None
