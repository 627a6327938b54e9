"""The argument that the public functions take for a model: a checkpoint, or the path of one."""

from collections.abc import Iterable

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.location import AnyPath, Location
from tensorloupe.engine.places.disk import as_location
from tensorloupe.engine.support.errors import TensorloupeError

AnyModel = Checkpoint | AnyPath


def as_checkpoint(model: AnyModel) -> Checkpoint:
    """Return a checkpoint as it is, or open the one at a path."""
    if isinstance(model, Checkpoint):
        return model
    from tensorloupe.engine.locate.opening import open_checkpoint

    return open_checkpoint(model)


def location_of(model: AnyModel) -> Location:
    """Return where a checkpoint was opened, or the location that a path names."""
    return model.path if isinstance(model, Checkpoint) else as_location(model)


def as_list(models: AnyModel | Iterable[AnyModel]) -> list[Checkpoint | Location]:
    """Return checkpoints as they are, and paths as locations. One alone becomes a list of one."""
    if isinstance(models, str) or not isinstance(models, Iterable):
        return as_list([models])
    return [model if isinstance(model, Checkpoint) else as_location(model) for model in models]


def require_present(path: Location) -> None:
    """Refuse a path at which there is nothing."""
    if path.is_remote:  # Only a request tells, and its error says why.
        path.list_names() if path.is_dir() else path.open_blob()
    elif not path.normalised().is_present():
        raise TensorloupeError("there is no such file or folder.", "Check the path.", where=path)
