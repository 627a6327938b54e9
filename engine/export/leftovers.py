"""Files that are already in a target's folder, and would change what a library makes of the new ones."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from tensorloupe.engine.locate import knowledge
from tensorloupe.engine.places.disk import DiskPath
from tensorloupe.engine.readers.common import file_names
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import some

ADAPTER_CONFIG = "adapter_config.json"


def refuse_model_with_adapter(files: Iterable[Path]) -> None:
    """Refuse to put a model in an adapter's folder, or the reverse. transformers applies an adapter that it finds."""
    for folder, new, old in _by_folder(files):
        if _has_weights(new) and "config.json" in new | old and ADAPTER_CONFIG in old:
            cause = "this folder holds an adapter, which a library would apply to the new weights on loading."
        elif ADAPTER_CONFIG in new and not (folder / ADAPTER_CONFIG).exists() and _is_other_model(new, old):
            cause = "this folder holds a model, to which a library would then always apply the adapter."
        else:
            continue
        raise TensorloupeError(cause, "Name another folder.", where=folder)


def notes_on(files: Iterable[Path]) -> list[str]:
    """Return a note on the older configs and tokenizer files that stay beside the new files, if there are any."""
    notes = []
    for folder, _, old in _by_folder(files):
        stale = sorted(name for name in old if knowledge.role_by_name(name) in ("config", "tokenizer"))
        if stale:
            notes.append(f"{folder} also holds {some(stale, 12)}, which may not suit the new weights.")
    return notes


def _by_folder(files: Iterable[Path]) -> Iterator[tuple[Path, set[str], set[str]]]:
    """Yield each existing folder that gets files, with their names and with those of its other files."""
    names = defaultdict(set)
    for path in files:
        names[path.parent].add(path.name)
    for folder, new in names.items():
        if folder.is_dir():
            yield folder, new, set(DiskPath(folder).list_names().files) - new


def _is_other_model(new: set[str], old: set[str]) -> bool:
    return "config.json" in old and _has_weights(old) and not _has_weights(new)


def _has_weights(names: set[str]) -> bool:
    """Return whether some files include a whole model's weights, under a name that a library looks for."""
    return any(file_names.has_model_suffix(name) and file_names.set_name(name) == "model" for name in names)
