"""The argument that the public functions take for a model: a checkpoint, or the path of one."""

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.location import AnyPath

AnyModel = Checkpoint | AnyPath


def as_checkpoint(model: AnyModel) -> Checkpoint:
    """Return a checkpoint as it is, or open the one at a path."""
    if isinstance(model, Checkpoint):
        return model
    from tensorloupe.engine.locate.opening import open_checkpoint

    return open_checkpoint(model)
