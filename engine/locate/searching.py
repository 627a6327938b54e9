"""Finding the one model that a path stands for, or every model below it. Only names and indexes are read."""

from collections.abc import Hashable, Iterator
from pathlib import Path, PurePosixPath

from msgspec import Struct, structs

from tensorloupe.engine.core.location import Location
from tensorloupe.engine.locate import ollama, subfolders
from tensorloupe.engine.locate.companions import companions_of
from tensorloupe.engine.locate.model import LocatedModel, shard_names
from tensorloupe.engine.locate.weight_sets import describes_model, folder_model, loose_models, no_variant
from tensorloupe.engine.places import folders, hub_cache
from tensorloupe.engine.readers import registry
from tensorloupe.engine.readers.common import file_names
from tensorloupe.engine.readers.ranks import finding
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import some

_WAIT = "Wait for it to finish, or start it again."


class Unsearchable(Struct, frozen=True):
    """A folder that could not be searched for models."""

    path: Location
    error: TensorloupeError


def locate(path: Location, variant: str | None = None) -> LocatedModel:
    """Return the one model that a file, a shard, an index or a folder stands for.

    Raises:
        TensorloupeError: A folder holds no model, several, or none with this `variant`.
    """
    if not path.is_dir():
        return _model_of_file(path)
    if repository := _repository_at(path):
        return _model_of_repository(repository, variant)
    if model := _run_around(path) or folder_model(path, variant):
        return model
    found = _models_near(path, variant)
    if variant:
        found = [model for model in found if variant in (model.variant, file_names.variant_of(model.entry.name))]
        if not found:
            raise no_variant(path, variant)
    names = [model.entry.name for model in found]
    found = [model for model in found if not file_names.is_data_of_a_program(model.entry.name, names)]
    return _only_one(found, path)


def find_models(path: Location) -> Iterator[LocatedModel | Unsearchable]:
    """Yield every model at or below a path, and every folder that cannot be searched."""
    if path.is_dir():
        yield from _search(_repository_at(path) or path, set())
    else:
        model = _model_of_file(path)
        if isinstance(path, Path) and not model.is_folder:
            model = structs.replace(model, store_name=ollama.name_of(path), companions=companions_of(model.path))
        yield model


def _search(root: Location, visited: set[Hashable]) -> Iterator[LocatedModel | Unsearchable]:
    pending = [(root, False)]
    while pending:
        folder, is_inside_model = pending.pop()
        identity = folder.identity()
        if identity in visited or hub_cache.is_shared_store(folder):
            continue
        visited.add(identity)
        try:
            if hub_cache.is_repository(folder):
                yield from _search_repository(folder, visited)
                continue
            is_ollamas = ollama.is_blob_folder(folder)
            model = None if is_ollamas else folder_model(folder)
            if model:
                yield model
            if is_ollamas:
                yield from ollama.models_in(folder)
            elif model or is_inside_model:
                yield from _with_companions(_other_models(folder, model), folder)
            else:
                yield from _with_companions(_models_sharing(folder), folder)
            below = _folders_to_search(folder, model)
            pending += [(inner, is_inside_model or model is not None) for inner in reversed(below)]
        except TensorloupeError as error:
            yield Unsearchable(folder, error)


def _with_companions(models: Iterator[LocatedModel], folder: Location) -> Iterator[LocatedModel]:
    names = set(folder.child_names()) if isinstance(folder, Path) else set()
    for model in models:
        yield structs.replace(model, companions=companions_of(model.path, names))


def _models_sharing(folder: Location) -> Iterator[LocatedModel]:
    """Yield the models of a folder that is not one model. If it has a config, one of them covers the side files."""
    if not any(map(describes_model, folder.child_names())):
        yield from loose_models(folder)
        return
    models = list(loose_models(folder))
    owner = min(models, key=lambda model: not model.owns_config, default=None)
    for model in models:
        yield structs.replace(model, covers_side_files=model is owner)


def _folders_to_search(folder: Location, model: LocatedModel | None) -> list[Location]:
    """Return the subfolders that may hold further models, which those that are part of a model do not."""
    if model and model.folder_format:
        return []
    below = folders.folders_in(folder)
    if not (model and below):
        return below
    parts = {model.entry.parent, *subfolders.named_subfolders(folder)}
    # Beside gathered weights, the ranks' files hold the same model.
    copies = (finding.latest_step(folder), folder / "sharded")
    return [inner for inner in below if inner not in parts and inner not in copies]


def _other_models(folder: Location, owner: LocatedModel | None) -> Iterator[LocatedModel]:
    """Yield the other models in a model's folder, or in a subfolder of it."""
    owner_name = file_names.set_name(owner.entry.name) if owner else None
    for model in loose_models(folder):
        if file_names.stands_alone(model.entry.name) and file_names.set_name(model.entry.name) != owner_name:
            yield model


def _search_repository(repository: Location, visited: set[Hashable]) -> Iterator[LocatedModel | Unsearchable]:
    """Yield each model of a cached repository once, from the first revision that has it."""
    snapshots = hub_cache.snapshots(repository)
    models: dict[PurePosixPath, LocatedModel] = {}
    for snapshot in snapshots:
        for found in _search(snapshot, visited):
            if isinstance(found, Unsearchable):
                yield found
                continue
            place = PurePosixPath(found.path.name_from(snapshot))
            if not _is_covered(found, place, models):
                others = [other / place for other in snapshots if other != snapshot]
                models[place] = structs.replace(
                    found, other_revisions=tuple(path for path in others if path.is_present())
                )
    hub_id = hub_cache.repository_id(repository) if len(models) == 1 else None
    for model in models.values():
        yield structs.replace(model, repository=repository, hub_id=hub_id)


def _is_covered(found: LocatedModel, place: PurePosixPath, models: dict[PurePosixPath, LocatedModel]) -> bool:
    """Return whether a model at some place in its snapshot is one that an earlier revision gave, or a file of one."""
    if place in models:
        return True
    is_in_known_folder = any(folder in models and models[folder].is_folder for folder in place.parents)
    return is_in_known_folder and not found.is_folder and not file_names.stands_alone(found.entry.name)


def _repository_at(folder: Location) -> Location | None:
    """Return the cached repository that a folder is, or whose `snapshots` folder it is."""
    if hub_cache.is_repository(folder):
        return folder
    if folder.name == "snapshots" and hub_cache.is_repository(folder.parent):
        return folder.parent
    return None


def _model_of_repository(repository: Location, variant: str | None) -> LocatedModel:
    models = [found for found in _search_repository(repository, set()) if isinstance(found, LocatedModel)]
    if not models and hub_cache.has_unfinished_download(repository):
        raise TensorloupeError("the download of this model has not finished.", _WAIT, where=repository)
    whole = [model for model in models if model.path.parent.name == "snapshots"]
    model = _only_one(whole or models, repository)
    return locate(model.path if model.is_folder else model.path.parent, variant) if variant else model


def _models_near(folder: Location, variant: str | None) -> list[LocatedModel]:
    """Return the models directly in a folder or, if it has none, those one level down."""
    found = [model for model in loose_models(folder) if not file_names.is_training_file(model.entry.name)]
    below = [] if found else folders.folders_in(folder)
    found = found or [model for inner in below if (model := folder_model(inner, variant))]
    # A training run keeps its model in a folder beside the optimiser's.
    found = [model for model in found if model.path.name == "model"] or found
    return found or [model for inner in below for model in loose_models(inner)]


def _only_one(models: list[LocatedModel], folder: Location) -> LocatedModel:
    if len(models) == 1:
        return models[0]
    if models:
        names = some(model.path.name_from(folder) for model in models)
        raise TensorloupeError(f"this folder holds several models ({names}).", "Choose one of them.", where=folder)
    raise TensorloupeError(
        "there is no model directly in this folder.", "Choose a model's file or its folder.", where=folder
    )


def _run_around(step: Location) -> LocatedModel | None:
    """Return the model of the folder above a step's, which has the config and the tokenizer, if it is this step."""
    step = step.normalised()
    model = folder_model(step.parent) if finding.latest_step(step.parent) == step else None
    return model if model and model.entry.parent == step else None


def _model_of_file(path: Location) -> LocatedModel:
    # A checkpoint may go by the prefix that its files share.
    named = path if path.is_present() else path.with_name(f"{path.name}.index")
    if entry := registry.entry_for(named):
        return LocatedModel(entry, entry)
    if ranks := finding.rank_files(path):
        whole = _run_around(path.parent) or folder_model(path.parent)
        if whole and whole.entry.name in {file.name for file in ranks.files}:
            return whole
    stands_for_folder = any(format.stands_for_folder(path.name) for format in registry.BUILT_IN)
    if stands_for_folder and (model := folder_model(path.parent)):
        return model
    if path.name.lower().endswith(".json") and (file_names.is_index(path.name) or shard_names(path)):
        return LocatedModel(path, path, is_index=True)
    try:
        indexes = sorted(filter(file_names.is_index, path.parent.child_names()))
    except TensorloupeError:
        indexes = []
    for name in indexes:
        if path.name in shard_names(path.with_name(name)):
            return LocatedModel(path, path.with_name(name), is_index=True)
    return LocatedModel(path, path)
