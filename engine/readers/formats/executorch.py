"""How ExecuTorch's programs and data files are recognised, and inspected for code."""

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.findings import Level
from tensorloupe.engine.readers.format import Candidate, GraphFormat

_DELEGATE = "This backend is handed a blob that Tensorloupe cannot read, and that may be compiled code."


class ExecuTorch(GraphFormat):
    """A program of methods (`.pte`), or the tensors that one keeps outside itself (`.ptd`)."""

    name = "executorch"
    suffixes = (".pte",)
    has_external_data = True

    def matches_start(self, head: bytes) -> bool:
        return head[4:6] in (b"ET", b"FT") and head[6:8].isdigit() and head[3] == 0

    def read(self, file: Candidate) -> Checkpoint:
        from tensorloupe.engine.readers.executorch import data, program

        return program.read(file.blob) if file.head[4:6] == b"ET" else data.read(file.blob)

    def judge(self, operator: str) -> tuple[Level, str]:
        return ("unverified", _DELEGATE) if operator.startswith("delegate ") else super().judge(operator)
