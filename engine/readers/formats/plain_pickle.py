"""How a plain pickle is recognised."""

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.readers.format import Candidate, DataFormat
from tensorloupe.engine.readers.pickles import marks


class PlainPickle(DataFormat):
    """What `pickle.dump` writes."""

    name = "pickle"
    container = "pickle"
    may_hold_pickles = True

    def matches_start(self, head: bytes) -> bool:
        return marks.declares_pickle(head)

    def read(self, file: Candidate) -> Checkpoint:
        from tensorloupe.engine.readers.plain_pickle import reading

        return reading.read(file.blob)
