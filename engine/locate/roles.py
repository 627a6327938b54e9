"""Giving each file in a model's folder its role. Only names are read here."""

from collections.abc import Collection, Iterator
from contextlib import suppress

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.model_files import FileRole, ModelFile, ModelFiles
from tensorloupe.engine.locate import knowledge, subfolders, weight_sets
from tensorloupe.engine.locate.model import LocatedModel
from tensorloupe.engine.places import folders
from tensorloupe.engine.readers.common import file_names
from tensorloupe.engine.support.errors import TensorloupeError

# In a folder that a model shares with others, only these are taken to be its own.
_ROLES_IN_SHARED_FOLDER = ("weights", "twin", "config", "tokenizer")
_ARRAY_SUFFIXES = (".npy", ".npz")


def list_files(model: LocatedModel, checkpoint: Checkpoint, without_tensors: Collection[Location]) -> ModelFiles:
    """Return a model's files with their roles.

    Args:
        model: Where the model is.
        checkpoint: What was read of it, which tells its weights and its config.
        without_tensors: Files that have the names of checkpoints, and were found to be something else.
    """
    home, config = model.home, checkpoint.config_file
    has_code = "auto_map" in (checkpoint.config or {})
    roles: dict[Location, FileRole] = dict.fromkeys(checkpoint.files, "weights")
    roles.update(dict.fromkeys(without_tensors, "other"))
    if config:
        roles[config] = "config"
    entries = {path: _entry(path, home, role) for path, role in roles.items()}
    if model.owns_config or config:
        is_whole = model.is_folder or _fills_its_folder(model)
        for entry in _Walk(model, checkpoint.files).entries():
            if is_whole or _is_own_in_shared_folder(entry, has_code):
                entries.setdefault(entry.path, entry)
            elif config:
                entries.setdefault(entry.path, ModelFile(entry.path, entry.name, "unrelated", entry.is_folder))
    revisions = [_entry(path, home, "other revision", path.is_dir()) for path in model.other_revisions]
    place = _entry(model.entry.parent, home, "weights").name
    weights_folder = place if model.is_folder and place in subfolders.listed_modules(home) else ""
    return ModelFiles(home, (*entries.values(), *revisions), weights_folder)


def other_weights(files: ModelFiles) -> Iterator[str]:
    """Yield the names of the files in a model's folder that may hold weights, and are neither opened nor twins."""
    for entry in files.entries:
        if entry.role == "other model" or (entry.role == "other" and entry.name.lower().endswith(_ARRAY_SUFFIXES)):
            yield entry.name
        elif entry.role == "unrelated" and entry.is_folder and not _is_output_of_training(entry.path.name):
            with suppress(TensorloupeError):
                names = sorted(filter(may_hold_weights, entry.path.child_names()))
                yield from (f"{entry.name}/{name}" for name in names if not file_names.is_training_file(name))


def _is_output_of_training(folder_name: str) -> bool:
    return folder_name.lower().startswith("checkpoint") or knowledge.private_kind(folder_name) is not None


def every_file(model: LocatedModel) -> Iterator[Location]:
    """Yield every file that the verdict on a model covers, without opening it.

    That is a model's weights and, for a folder, all that is in it or in its other revisions.
    """
    yield from model.weight_files()
    if model.covers_side_files:
        yield from _side_files_in_shared_folder(model.home)
    for place in (model.path, *model.other_revisions):
        paths = folders.files_below(place) if place.is_dir() else [place]
        for path in paths:
            yield path
            if file_names.is_index(path.name):  # It may name shards in a folder that is not walked.
                yield from LocatedModel(path, path, is_index=True).weight_files()


def _side_files_in_shared_folder(folder: Location) -> Iterator[Location]:
    """Yield the files of a folder that a library may load with a model, leaving out the models themselves."""
    for name in folder.list_names().files:
        if name.startswith(".") or not (file_names.has_model_suffix(name) or file_names.is_index(name)):
            yield folder / name
    for subfolder in subfolders.named_subfolders(folder):
        yield from folders.files_below(subfolder)


def may_hold_weights(name: str) -> bool:
    """Return whether a file's name is that of a checkpoint, rather than of a plain array such as a filter bank."""
    return file_names.has_model_suffix(name) and not name.lower().endswith(_ARRAY_SUFFIXES)


class _Walk:
    """A walk over a model's folder and the subfolders that belong to the model."""

    def __init__(self, model: LocatedModel, weights: Collection[Location]) -> None:
        self.model, self.home = model, model.home
        self.weights_by_folder: dict[Location, list[Location]] = {}
        for path in weights:
            self.weights_by_folder.setdefault(path.parent, []).append(path)

    def entries(self) -> Iterator[ModelFile]:
        # A folder that cannot be listed may still hold weights that can be read. The scan reports it.
        with suppress(TensorloupeError):
            own_folders = dict.fromkeys([self.home, *subfolders.named_subfolders(self.home), *self.weights_by_folder])
            for folder in self.weights_by_folder:  # A package keeps its weights several levels down.
                own_folders.update(dict.fromkeys(above for above in folder.parents if self.home in above.parents))
            for folder in own_folders:
                listing = folder.list_names()
                for name in listing.files:
                    yield _entry(folder / name, self.home, self._file_role(folder, name))
                for name in listing.folders:
                    if folder / name not in own_folders:
                        yield _entry(folder / name, self.home, _folder_role(name), is_folder=True)

    def _file_role(self, folder: Location, name: str) -> FileRole:
        if name.startswith("."):
            return "hidden"
        if role := knowledge.role_by_name(name):
            return role
        if folder.name == "language_model":  # A speech model's n-gram model is a `.bin` file, and no checkpoint.
            return "tokenizer"
        neighbours = self.weights_by_folder.get(folder, [self.model.entry])
        if any(file_names.is_twin(name, path.name) for path in neighbours[:8]):
            return "twin"
        if may_hold_weights(name) or file_names.is_index(name):
            return "other model"
        return "other"


def _folder_role(name: str) -> FileRole:
    if name.startswith("."):
        return "hidden"
    if knowledge.is_folder_of_kind(name, "training_folders"):
        return "training state"
    if knowledge.is_folder_of_kind(name, "twin_folders"):
        return "twin"
    return "unrelated"


def _fills_its_folder(model: LocatedModel) -> bool:
    """Return whether a model that was opened by a file is the model that its whole folder stands for."""
    try:
        whole = weight_sets.folder_model(model.home)
    except TensorloupeError:
        return False
    return whole is not None and file_names.set_name(whole.entry.name) == file_names.set_name(model.entry.name)


def _is_own_in_shared_folder(entry: ModelFile, has_code: bool) -> bool:
    is_in_named_subfolder = "/" in entry.name
    return is_in_named_subfolder or entry.role in _ROLES_IN_SHARED_FOLDER or (has_code and entry.role == "code")


def _entry(path: Location, home: Location, role: FileRole, is_folder: bool = False) -> ModelFile:
    return ModelFile(path, path.name_from(home), role, is_folder)
