"""The subfolders that belong to a model, because the model or its library names them."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from tensorloupe.engine.core.location import Location
from tensorloupe.engine.locate import knowledge
from tensorloupe.engine.places import folders
from tensorloupe.engine.readers.common.json_files import read_json_value
from tensorloupe.engine.support.errors import TensorloupeError

MODULES = "modules.json"
DEEPEST = 4  # This many levels of subfolders, and of nesting in a config, are looked into.
_CONFIGS_WITH_PATHS = ("config.json", "tokenizer_config.json", "preprocessor_config.json", "processor_config.json")
# Under these keys a config says where the model came from or was written to, not what it needs.
_PROVENANCE_KEYS = ("name_or_path", "output_dir", "cache_dir", "logging_dir", "model_type")


def listed_modules(home: Location) -> dict[str, str]:
    """Return the class of each module of a sentence-transformers model, by its subfolder and in order."""
    modules = _json_in(home / MODULES)
    if not isinstance(modules, list):
        return {}
    classes = {module.get("path"): str(module.get("type", "")) for module in modules if _has_path(module)}
    router = _json_in(home / "router_config.json")  # A router at the top keeps its routes' modules beside it.
    if isinstance(router, dict) and isinstance(router.get("types"), dict):
        classes.update({path: str(kind) for path, kind in router["types"].items()})
    return {path: kind for path, kind in classes.items() if path.strip("./")}


def _has_path(module: Any) -> bool:
    return isinstance(module, dict) and isinstance(module.get("path"), str)


def listed_components(home: Location) -> dict[str, str]:
    """Return the class of each component of a diffusers pipeline, by its subfolder."""
    index = _json_in(home / "model_index.json")
    entries = index.items() if isinstance(index, dict) else ()
    return {name: str(kind[1]) for name, kind in entries if isinstance(kind, list) and len(kind) == 2 and kind[1]}


def named_subfolders(home: Location) -> list[Location]:
    """Return the subfolders of a model's folder that are part of the model, and all the folders below those."""
    present = folders.folders_in(home)
    if not present:
        return []
    names = {
        _first_segment(path) for path in (*listed_modules(home), *listed_components(home), *_paths_in_configs(home))
    }
    named = [folder for folder in present if folder.name in names or _is_named_by_library(folder, home)]
    return list(_with_descendants(named, home, DEEPEST))


def _is_named_by_library(folder: Location, home: Location) -> bool:
    if knowledge.is_folder_of_kind(folder.name, "library_folders"):
        return True
    if folder.name in ("assets", "assets.extra"):
        return any(map(knowledge.comes_with_assets, home.child_names()))
    # PEFT saves each adapter but the default one in a folder of its name. A trainer's checkpoints look the same.
    is_adapter = (home / "adapter_config.json").is_file() and (folder / "adapter_config.json").is_file()
    return is_adapter and not folder.name.startswith("checkpoint")


def _with_descendants(named: list[Location], home: Location, depth: int) -> Iterator[Location]:
    for folder in named:
        yield folder
        if depth > 1 and folders.stays_inside(folder, home):
            yield from _with_descendants(folders.folders_in(folder), home, depth - 1)


def _paths_in_configs(home: Location) -> Iterator[str]:
    """Yield the text values of the model's configs that could name one of its subfolders."""
    for name in _CONFIGS_WITH_PATHS:
        for text in _text_values(_json_in(home / name), DEEPEST):
            segment = _first_segment(text)
            is_for_another_use = knowledge.is_folder_of_kind(segment, "twin_folders") or knowledge.private_kind(segment)
            if not is_for_another_use:
                yield text


def _text_values(config: Any, depth: int) -> Iterator[str]:
    if not isinstance(config, dict) or depth == 0:
        return
    for key, value in config.items():
        if key in ("id2label", "added_tokens_decoder") or key.endswith(_PROVENANCE_KEYS):
            continue
        if isinstance(value, str):
            yield value
        else:
            yield from _text_values(value, depth - 1)


def _first_segment(path: str) -> str:
    return path.replace("\\", "/").removeprefix("./").partition("/")[0]


def _json_in(path: Location) -> Any:
    """Return what a JSON file holds, or None if it is absent or does not parse. The export reports the latter."""
    with suppress(TensorloupeError):
        return read_json_value(path.open_blob())
    return None
