"""What `torch.save` wrote before 1.6, and still writes on request."""

from tensorloupe.engine.checkpoint import Checkpoint
from tensorloupe.engine.readers import damage
from tensorloupe.engine.readers.pickles.contents import Contents
from tensorloupe.engine.readers.pickles.legacy import LegacyStream
from tensorloupe.engine.readers.pickles.rebuild import Rebuilder
from tensorloupe.engine.sources.file import File, many_reads


def read(file: File) -> Checkpoint:
    stream = LegacyStream(file, 0, file.size, str(file.path))
    with damage.parsing(file, "its list of tensors"):
        value, _ = stream.value(), stream.places
    contents = Contents(file, Rebuilder(str(file.path), stream.locate))
    with many_reads():
        contents.visit(value)
    return contents.checkpoint("torch-legacy", damage.wrong_size(file, stream.full_size, contents.tensors))
