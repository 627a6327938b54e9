"""The folders in which other programs keep models: which exist on this machine, and which files they manage."""

import os
from pathlib import Path

from tensorloupe.engine.core.location import Location
from tensorloupe.engine.locate import ollama
from tensorloupe.engine.places import hub_cache
from tensorloupe.engine.places.disk import DiskPath

HUB = "Hugging Face"
OLLAMA = "Ollama"
HOW_TO_REMOVE = {
    HUB: "Use `hf cache` to remove things from it.",
    OLLAMA: "Use `ollama rm` to remove a model. Ollama clears unused blobs when it starts.",
}


def existing_stores() -> dict[str, DiskPath]:
    """Return the folder of each program's store that is on this machine and not empty, by its title."""
    home = DiskPath(os.path.expanduser("~"))
    caches = _setting("XDG_CACHE_HOME") or home / ".cache"
    hub_home = _setting("HF_HOME") or caches / "huggingface"
    candidates: dict[str, list[DiskPath | None]] = {
        HUB: [_setting("HF_HUB_CACHE") or _setting("HUGGINGFACE_HUB_CACHE") or hub_home / "hub"],
        OLLAMA: [_setting("OLLAMA_MODELS"), home / ".ollama/models", DiskPath("/usr/share/ollama/.ollama/models")],
        "LM Studio": [home / ".lmstudio/models", home / ".cache/lm-studio/models"],
        "ComfyUI": [home / "ComfyUI/models", home / "Documents/ComfyUI/models"],
        "PyTorch Hub": [(_setting("TORCH_HOME") or caches / "torch") / "hub/checkpoints"],
    }
    found = {title: [path for path in paths if path and _holds_something(path)] for title, paths in candidates.items()}
    return {title: paths[0] for title, paths in found.items() if paths}


def manager_of(path: Location) -> str | None:
    """Return the title of the store that keeps its own records of a file or a folder, directly or through a link."""
    if not isinstance(path, Path):
        return None
    for place in {path.normalised(), path.resolved()}:
        for folder in (place, *place.parents):
            if hub_cache.is_repository(folder) or hub_cache.is_shared_store(folder):
                return HUB
            if folder.name in ("blobs", "manifests") and ollama.is_blob_folder(folder.parent / "blobs"):
                return OLLAMA
    return None


def _setting(variable: str) -> DiskPath | None:
    value = os.environ.get(variable)
    return DiskPath(os.path.expanduser(value)) if value else None


def _holds_something(folder: DiskPath) -> bool:
    try:
        return bool(os.listdir(folder))
    except OSError:
        return False
