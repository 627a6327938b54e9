"""How a TFLite file is recognised, and inspected for code."""

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.findings import Level
from tensorloupe.engine.readers.format import Candidate, GraphFormat

_FLEX = "This runs an operation of TensorFlow itself, if the application links the Flex delegate. It is not judged."


class Tflite(GraphFormat):
    """A flatbuffer of subgraphs. Its weights are in it, after it or in other files."""

    name = "tflite"
    suffixes = (".tflite",)
    may_end_in_zip = True
    has_external_data = True

    def matches_start(self, head: bytes) -> bool:
        return head[4:8] == b"TFL3"

    def read(self, file: Candidate) -> Checkpoint:
        from tensorloupe.engine.readers.tflite import reading

        return reading.read(file.blob)

    def judge(self, operator: str) -> tuple[Level, str]:
        if not operator.startswith("Flex"):
            return super().judge(operator)
        from tensorloupe.engine.readers.tensorflow import operations

        name = operator.removeprefix("Flex")
        if name in operations.SAVING or name in operations.RESTORING:
            return "dangerous", operations.WRITES if name in operations.SAVING else operations.READS
        return operations.effect_of(name) or ("unverified", _FLEX)
