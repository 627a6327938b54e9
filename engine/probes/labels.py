"""The names of the classes that a classifier or a detector tells apart."""

import re

from tensorloupe.engine.core.checkpoint import Checkpoint

MOST_LABELS = 30_000
_YOLO_VALUE = r"(model|ema)\.names\.[0-9]+"
_QUOTED_ENTRY = r"""[0-9]+: (?:'([^']*)'|"([^"]*)")"""  # YOLO's exports hold a dict as Python prints it.


def labels_of(checkpoint: Checkpoint) -> tuple[str, ...]:
    """Return the class names from a YOLO file or from a config, in order. Placeholders count as none."""
    by_owner: dict[str, list[str]] = {}
    for key, value in checkpoint.values.items():
        if ".names." in key and (match := re.fullmatch(_YOLO_VALUE, key)):
            by_owner.setdefault(match[1], []).append(str(value))
    labels = next(iter(by_owner.values()), [])
    if not labels and isinstance(text := checkpoint.metadata.get("names"), str):
        labels = [single or double for single, double in re.findall(_QUOTED_ENTRY, text)]
    if not labels and isinstance(by_id := (checkpoint.config or {}).get("id2label"), dict):
        labels = [str(by_id[key]) for key in sorted(by_id, key=lambda key: (len(key), key))]
    are_placeholders = all(re.fullmatch(r"(LABEL_)?[0-9]+", label) for label in labels)
    return () if are_placeholders else tuple(labels[:MOST_LABELS])
