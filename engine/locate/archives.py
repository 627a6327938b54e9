"""Opening the model inside an archive or a compressed file, as if that had been unpacked."""

from collections.abc import Callable

from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.locate.model import LocatedModel
from tensorloupe.engine.locate.searching import find_models, locate
from tensorloupe.engine.readers.archives.unpacking import unpack
from tensorloupe.engine.readers.common import file_names, limits
from tensorloupe.engine.readers.format import Candidate
from tensorloupe.engine.readers.registry import Packed
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import some


def open_packed(file: Candidate, open_plain: Callable[[LocatedModel], Checkpoint], depth: int = 1) -> Checkpoint:
    """Return the checkpoint of the one model in an archive.

    Args:
        file: The archive.
        open_plain: Opens a model, and raises `Packed` if that is an archive too.
        depth: The number of archives around the model so far.
    """
    limits.check(file.blob, "file", depth, limits.ARCHIVE_LAYERS, "archives within archives")
    unpacked = unpack(file)
    try:
        inner = open_plain(_model_in(unpacked.place, file.blob.path))
    except Packed as packed:
        inner = open_packed(packed.file, open_plain, depth + 1)
    archive = file.blob.path
    problems = (*unpacked.problems, *inner.problems)
    return structs.replace(inner, path=archive, archives=(archive, *inner.archives), problems=problems)


def _model_in(place: Location, archive: Location) -> LocatedModel:
    """Return the model of an archive's folder. Whatever else the archive holds belongs to that model."""
    if not place.is_dir():
        return locate(place)
    try:
        model = locate(place)
    except TensorloupeError as error:
        models = [found for found in find_models(place) if isinstance(found, LocatedModel)]
        if len(models) != 1:
            raise _no_one_model([found.path.name_from(place) for found in models], place, archive) from error
        [model] = models
    if model.is_folder or model.entry.parent != place or file_names.is_archive(model.entry.name):
        return model
    return structs.replace(model, path=place, is_folder=True)


def _no_one_model(names: list[str], place: Location, archive: Location) -> TensorloupeError:
    if names:
        cause = f"this archive holds several models ({some(names)})."
        return TensorloupeError(cause, "Unpack it and open one of them.", where=archive)
    cause = f"this is an archive with no model in it ({some(place.child_names()) or 'it is empty'})."
    return TensorloupeError(cause, "Choose a model file.", where=archive)
