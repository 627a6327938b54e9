"""How a TFLite file is recognised, and inspected for code."""

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.findings import Level
from tensorloupe.engine.readers.format import Candidate, GraphFormat

_FLEX = "This runs an operation of TensorFlow itself, if the application links the Flex delegate. It is not judged."


class Tflite(GraphFormat):
    """A flatbuffer of subgraphs. Its weights are in it, after it or in other files."""

    name = "tflite"
    suffixes = (".tflite",)
    has_external_data = True

    def matches_start(self, head: bytes) -> bool:
        return head[4:8] == b"TFL3"

    def read(self, file: Candidate) -> Checkpoint:
        from tensorloupe.engine.readers.tflite import reading

        return reading.read(file.blob)

    def judge(self, operator: str) -> tuple[Level, str]:
        return ("unverified", _FLEX) if operator.startswith("Flex") else super().judge(operator)
