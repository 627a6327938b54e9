"""The names that exports get when the user gives none."""

from pathlib import Path

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.export.layout import SUFFIX
from tensorloupe.engine.export.weight_sets import is_adapter_config
from tensorloupe.engine.places import hub_cache
from tensorloupe.engine.places.disk import DiskPath


def model_name(checkpoint: Checkpoint) -> str:
    """Return a short name for a model: its folder's, its file's without the suffix, or its repository's."""
    source = checkpoint.path.normalised()
    if repository := hub_cache.repository_of(source):
        return hub_cache.repository_id(repository).rpartition("/")[2]
    if source.is_dir():
        return source.name
    if source.suffix == ".json":
        return source.name.partition(".")[0]
    return source.stem


def needs_folder(checkpoint: Checkpoint) -> bool:
    """Return whether a model has parts for which one safetensors file has no place."""
    has_side_files = bool(checkpoint.model_files.with_role("config", "tokenizer"))
    is_new_for_peft = not checkpoint.files and is_adapter_config(checkpoint.config)
    return has_side_files or is_new_for_peft or bool(checkpoint.parts)


def suggested_folder(checkpoint: Checkpoint) -> Path:
    """Return the folder that holds a model, or the home folder if that is a download cache or not on a disk."""
    if isinstance(checkpoint.path, DiskPath) and not hub_cache.repository_of(checkpoint.path):
        return checkpoint.path.parent
    return Path.home()


def suggested_target(checkpoint: Checkpoint, tag: str = "export") -> Path:
    """Return a free name for an export in the suggested folder. `tag` says what it is, such as an average."""
    name = model_name(checkpoint)
    folder = suggested_folder(checkpoint)
    names = [f"{name}-{tag}", *(f"{name}-{tag}-{number}" for number in range(2, 1000))]
    if needs_folder(checkpoint):
        candidates = [folder / each for each in names]
    else:  # Only the same weights may take the model's own name.
        candidates = [folder / f"{each}{SUFFIX}" for each in ([name, *names] if tag == "export" else names)]
    return next((path for path in candidates if not DiskPath(path).is_present()), candidates[0])
