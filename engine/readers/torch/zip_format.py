"""What `torch.save` writes: one pickle, and a zip member for each storage."""

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.readers.pickles.contents import Contents, result_of
from tensorloupe.engine.readers.torch.archive import Archive


def read(archive: Archive) -> Checkpoint:
    contents = Contents(archive.file, archive.rebuilder("data"))
    contents.visit(result_of(archive.file, archive.pickle("data.pkl")))
    return contents.checkpoint("torch-zip", archive.problems(contents.tensors))
