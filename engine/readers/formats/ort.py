"""How ONNX Runtime's own format is recognised."""

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.readers.format import Candidate, GraphFormat


class Ort(GraphFormat):
    """An optimised ONNX graph and its weights, as a flatbuffer."""

    name = "ort"
    suffixes = (".ort",)

    def matches_start(self, head: bytes) -> bool:
        return head[4:8] == b"ORTM"

    def read(self, file: Candidate) -> Checkpoint:
        from tensorloupe.engine.readers.ort import reading

        return reading.read(file.blob)
