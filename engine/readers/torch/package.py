"""The reader of `torch.package`: pickles under any names, their storages in `.data`, and the code that they need."""

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.sections import TextsSection
from tensorloupe.engine.readers.pickles import marks
from tensorloupe.engine.readers.pickles.contents import Contents
from tensorloupe.engine.readers.torch.archive import Archive


def read(archive: Archive) -> Checkpoint:
    """Return the checkpoint of a package. If it has several pickles, each one's tensors are named after its path."""
    names = [name for name in archive.names("") if not name.startswith(".data/")]
    code = {name: archive.text(name) for name in names if name.endswith(".py")}
    pickles = [name for name in names if name not in code and marks.declares_pickle(archive.member(name).span.head(2))]
    contents = Contents(archive.file, archive.rebuilder(".data", suffix=".storage"))
    for name in pickles:
        key = name.removesuffix(".pkl") if len(pickles) > 1 else None
        contents.visit(archive.root_node(name), key, key=key)
    sections = (TextsSection("Code", code),) if code else ()
    return contents.checkpoint("torch-package", archive.problems(contents.tensors), sections=sections)
