"""The reader of what `torch.save` writes: one pickle, and a zip member for each storage."""

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.readers.pickles.contents import Contents
from tensorloupe.engine.readers.torch.archive import Archive


def read(archive: Archive) -> Checkpoint:
    """Return the checkpoint of an archive that has a `data.pkl`."""
    contents = Contents(archive.file, archive.rebuilder("data"))
    contents.visit(archive.root_node("data.pkl"))
    return contents.checkpoint("torch-zip", archive.problems(contents.tensors))
