"""How an ONNX file is recognised, and inspected for code."""

from collections.abc import Iterator

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.findings import ScanFinding
from tensorloupe.engine.readers.format import Candidate, Format

_VERSION_TAG = b"\x08"
_NEXT_TAGS = (b"\x12", b"\x1a", b"\x22", b"\x28", b"\x32", b"\x3a", b"\x42")
# These are in the runtimes' own domains, but call Python or torch, or hold a compiled program.
RUN_OTHER_CODE = ("PyOp", "PythonOp", "PythonOpGrad", "ATen", "EPContext", "Snpe")
_NOT_JUDGED = "This operator makes the runtime call Python, torch or a compiled program. That code is not judged."


class Onnx(Format):
    """A protobuf of a graph and its weights, some of which may be in other files."""

    name = "onnx"
    suffixes = (".onnx",)
    has_external_data = True

    def matches_start(self, head: bytes) -> bool:
        # ONNX has no magic number, but starts with its version and then one of a few fields.
        return head[:1] == _VERSION_TAG and head[2:3] in _NEXT_TAGS

    def read(self, file: Candidate) -> Checkpoint:
        from tensorloupe.engine.readers.onnx import model

        return model.read(file.blob)

    def inspect(self, checkpoint: Checkpoint) -> Iterator[ScanFinding]:
        for operator in sorted(checkpoint.details["operator_counts"]):
            if operator.rpartition(".")[2] in RUN_OTHER_CODE:
                yield ScanFinding("unverified", operator, _NOT_JUDGED, None, checkpoint.path.name)
