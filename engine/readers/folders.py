"""Which files make up a model, and which models a folder holds. Only names and indexes are read here."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from msgspec import Struct, structs

from tensorloupe.engine import jobs
from tensorloupe.engine.errors import TensorloupeError, from_os
from tensorloupe.engine.readers import formats
from tensorloupe.engine.readers.file_names import (
    NEVER_MODELS,
    has_model_suffix,
    is_index,
    is_librarys_own,
    is_training_file,
    numbered_shards,
    preference,
    set_name,
    variant_of,
)
from tensorloupe.engine.readers.side_files import CONFIG_NAMES, inside, read_index
from tensorloupe.engine.sources.file import File
from tensorloupe.engine.text import natural, some

# The file that marks each format that is a folder, and its reader.
_LAYOUTS = {"model_index.json": "diffusers", ".metadata": "distributed", "__0.metadata": "distributed"}
_LAYOUTS |= {"pickled_data": "oneflow", "snapshot_done": "oneflow"}


class Model(Struct, frozen=True):
    """The files of one model."""

    path: Path  # what it is opened by
    entry: Path  # its weights: a file, an index, or any one of a set of numbered shards
    is_index: bool = False
    owns_folder: bool = False  # so the config and the side files there are its own
    variant: str | None = None
    layout: str | None = None  # the reader of a format that is a whole folder


def locate(path: Path, variant: str | None = None) -> Model:
    """The one model that a file, a shard, an index or a folder stands for."""
    if not path.is_dir():
        return _model_of_file(path)
    if model := _folder_model(path, variant):
        return model
    found = [model for model in _loose_models(path) if not is_training_file(model.entry.name)]
    # A training run keeps its model in a folder beside the optimiser's.
    found = found or [model for inner in folders_in(path) if (model := _folder_model(inner, variant))]
    found = [model for model in found if model.path.name == "model"] or found
    found = found or [model for inner in folders_in(path) for model in _loose_models(inner)]
    if variant and not (
        found := [model for model in found if variant in (model.variant, variant_of(model.entry.name))]
    ):
        raise no_variant(path, variant)
    if len(found) == 1:
        return found[0]
    if found:
        listed = some(model.path.name for model in found)
        raise TensorloupeError(f"{path}: this folder holds several models ({listed}). Choose one of them.")
    if package := next(path.glob("Data/*/*.mlmodel"), None):
        return Model(path, package)
    raise TensorloupeError(f"{path}: there is no model directly in this folder. Choose a model's file or its folder.")


def no_variant(folder: Path, variant: str | None) -> TensorloupeError:
    return TensorloupeError(f"{folder}: there is no {variant} variant of the weights. Leave out --variant.")


def find_models(path: Path) -> Iterator[Model | tuple[Path, TensorloupeError]]:
    """Every model at or below a path, and every folder that cannot be searched."""
    if not path.is_dir():
        yield _model_of_file(path)
        return
    visited: set[Path] = set()
    pending = [(path, False)]
    while pending:
        folder, owned = pending.pop()
        if (real := folder.resolve()) in visited:
            continue
        visited.add(real)
        try:
            model = _folder_model(folder, None)
            yield from [model] if model else []
            yield from (
                _strangers(folder, set_name(model.entry.name) if model else None)
                if model or owned
                else _loose_models(folder)
            )
            if not (model and model.layout):
                pending += [(inner, owned or bool(model)) for inner in reversed(folders_in(folder))]
        except TensorloupeError as error:
            yield folder, error


def _strangers(folder: Path, owner: str | None) -> Iterator[Model]:
    """The other models in a model's folder. Its verdict covers the pickles there, which leaves these formats."""
    for model in _loose_models(folder):
        name = model.entry.name
        is_part = set_name(name) == owner or is_librarys_own(name) or is_training_file(name)
        if name.lower().endswith((".safetensors", ".sft", ".gguf")) and not is_part:
            yield model


def weight_files(model: Model) -> list[Path]:
    """Those that are there, for a model that does not open."""
    shards = numbered_shards(model.entry) or []
    for name in sorted(_shard_names(model.entry)) if model.is_index else ():
        with suppress(TensorloupeError):
            shards.append(inside(model.entry.parent, name))
    return [path for path in dict.fromkeys([model.entry, *shards]) if path.is_file()]


def side_files(model: Model, every: bool = False) -> Iterator[Path]:
    """What could be loaded from a model's own folder and below it, and whatever any index there names."""
    pending, visited = [model.path] if model.path.is_dir() else [], set()
    while pending:
        folder = pending.pop()
        if folder.resolve() not in visited:
            visited.add(folder.resolve())
            for path in files_in(folder):
                yield from [path] if every or _could_be_loaded(path) else []
                yield from weight_files(Model(path, path, is_index=True))[1:] if is_index(path.name) else []
            pending += folders_in(folder)


def files_in(folder: Path) -> list[Path]:
    return [folder / name for name in _listing(folder)[0]]


def folders_in(folder: Path) -> list[Path]:
    return [folder / name for name in _listing(folder)[1]]


def _listing(folder: Path) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The files and the folders, in natural order and without hidden folders."""
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: natural(entry.name))
    except OSError as error:
        raise from_os(error, folder) from error
    is_folder = {entry.name: os.path.isdir(entry) if entry.is_symlink() else entry.is_dir() for entry in entries}
    files = tuple(name for name, folder in is_folder.items() if not folder and not name.startswith("._"))
    return files, tuple(name for name, folder in is_folder.items() if folder and not name.startswith("."))


def _model_of_file(path: Path) -> Model:
    if (path.name in _LAYOUTS or path.suffix == ".distcp") and (model := _folder_model(path.parent, None)):
        return model
    if path.name.lower().endswith(".json") and (is_index(path.name) or _shard_names(path)):
        return Model(path, path, is_index=True, owns_folder=True)
    try:
        indexes = sorted(filter(is_index, os.listdir(path.parent)))
    except OSError:
        indexes = []
    for index in (path.with_name(name) for name in indexes):
        if path.name in _shard_names(index):
            return Model(path, index, is_index=True, owns_folder=True)
    return Model(path, path, owns_folder=is_librarys_own(path.name))


def _shard_names(index: Path) -> frozenset[str]:
    try:
        return _shards_in(File.at(index))
    except TensorloupeError:
        return frozenset()


@lru_cache(maxsize=8)
def _shards_in(index: File) -> frozenset[str]:
    return frozenset(read_index(index).values())


def _loose_models(folder: Path) -> Iterator[Model]:
    files = _listing(folder)[0]
    taken: set[str] = set()
    for name in filter(is_index, files):
        if shards := _shard_names(folder / name):
            taken |= shards
            yield Model(folder / name, folder / name, is_index=True, owns_folder=True)
    for name in files:
        jobs.breathe()
        if name not in taken and _looks_like_model(folder / name):
            taken |= {shard.name for shard in numbered_shards(folder / name) or ()}
            yield Model(folder / name, folder / name, owns_folder=is_librarys_own(name))


def _looks_like_model(path: Path) -> bool:
    """By its extension, so that a broken download is not passed over, or by its content."""
    if has_model_suffix(path.name):
        return True
    try:
        return not path.name.lower().endswith(NEVER_MODELS) and formats.is_model(File.at(path))
    except TensorloupeError:
        return False


def _could_be_loaded(path: Path) -> bool:
    """A list of words can happen to read as an old pickle, so a text file counts only if it says that it is one."""
    try:
        head = File.at(path).head(2)
    except TensorloupeError:
        return has_model_suffix(path.name)
    return (
        not path.name.lower().endswith(NEVER_MODELS)
        or path.suffix.lower() == ".py"
        or head.startswith((b"\x80", b"PK"))
    )


def _folder_model(folder: Path, variant: str | None) -> Model | None:
    """A folder is one model if it has an index or a config, and one set of weights in however many formats."""
    files, inner = _listing(folder)
    marker = next((name for name in _LAYOUTS if name in files), None)
    if marker and (marker != ".metadata" or formats.declares_pickle(File.at(folder / marker).head(2))):
        return Model(folder, folder / marker, owns_folder=True, variant=variant, layout=_LAYOUTS[marker])
    if inner and all((folder / inner[0] / name).is_file() for name in ("meta", "out")):
        return Model(folder, folder / inner[0] / "meta", layout="oneflow")
    if not any(name.lower() in CONFIG_NAMES or is_index(name) for name in files):
        return None
    sets = [model for model in _loose_models(folder) if not is_training_file(model.entry.name)]
    own = [model for model in sets if model.is_index] or sets
    if len(names := {set_name(model.entry.name) for model in own}) != 1:
        return None
    twins = [model for model in sets if set_name(model.entry.name) in names]
    if variant and not (twins := [model for model in twins if variant_of(model.entry.name) == variant]):
        raise no_variant(folder, variant)
    return structs.replace(
        min(twins, key=lambda model: preference(model.entry.name)), path=folder, owns_folder=True, variant=variant
    )
