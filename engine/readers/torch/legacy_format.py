"""The reader of what `torch.save` wrote before 1.6, and still writes on request."""

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.sources.blob import Blob, many_reads
from tensorloupe.engine.readers.common import damage, limits
from tensorloupe.engine.readers.common.span import Span
from tensorloupe.engine.readers.format import HEAD
from tensorloupe.engine.readers.pickles import marks
from tensorloupe.engine.readers.pickles.contents import Contents
from tensorloupe.engine.readers.pickles.legacy import LegacyStream
from tensorloupe.engine.readers.pickles.rebuild import Rebuilder


def read(file: Blob) -> Checkpoint:
    """Return the checkpoint of a file to which one object or several were saved."""
    with damage.parsing(file, "its list of tensors"):
        streams = [_stream_at(file, 0)]
    problems = []
    while (start := streams[-1].declared_end) < file.size and _starts_stream(file, start):
        limits.check(file, "file", len(streams), limits.RECORDS, "checkpoints")
        try:
            streams.append(_stream_at(file, start))
        except damage.MALFORMED as error:
            problems.append(damage.unreadable_record(file, start, damage.describe(error)))
            break
    contents = Contents(file)
    with many_reads():
        for number, stream in enumerate(streams):
            contents.rebuilder = Rebuilder(str(file.path), stream.locate)
            contents.visit_record(stream.value(), number, len(streams))
    size_problems = damage.wrong_size(file, streams[-1].declared_end, contents.tensors)
    return contents.checkpoint("torch-legacy", problems or size_problems)


def _stream_at(file: Blob, start: int) -> LegacyStream:
    """Return the stream with its tables read, so that any damage to them is raised here."""
    stream = LegacyStream(Span(file, start, file.size), str(file.path))
    _ = stream.value(), stream.places
    return stream


def _starts_stream(file: Blob, start: int) -> bool:
    """Return whether a further `torch.save` to the same open file wrote here."""
    return marks.is_torch_legacy(Span(file, start, file.size).head(HEAD))
