"""A file that is one pickle, with its arrays inside it; also OneFlow's format since 0.9.1."""

from tensorloupe.engine.checkpoint import Checkpoint
from tensorloupe.engine.readers import damage, formats, impostors, oneflow
from tensorloupe.engine.readers.pickles import machine
from tensorloupe.engine.readers.pickles.contents import Contents, result_of
from tensorloupe.engine.readers.pickles.nodes import Call, Dict, fields
from tensorloupe.engine.readers.pickles.rebuild import Rebuilder, no_storages
from tensorloupe.engine.sources.file import File


def read(file: File) -> Checkpoint:
    pickle = machine.run(file, 0, file.size)
    # The oldest protocols have no mark, and a few bytes of anything may happen to read as one.
    plausible = not pickle.error and pickle.end == file.size and type(pickle.value) in (Dict, Call, list, tuple)
    if not (plausible or formats.declares_pickle(file.head(2))):
        impostors.refuse(file)
    value = result_of(file, pickle)
    if "__oneflow__" in fields(value):
        return oneflow.read_pickle(file, value)
    contents = Contents(file, Rebuilder(str(file.path), no_storages))
    contents.visit(value)
    return contents.checkpoint("pickle", damage.wrong_size(file, pickle.end, ()))
