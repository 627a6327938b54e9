"""How a GGUF file is recognised, and inspected for code."""

import re
from collections.abc import Iterator

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.findings import ScanFinding
from tensorloupe.engine.readers.format import Candidate, Format

_INTERNALS = r"__(class|globals|builtins|import|subclasses|mro|bases?|init|getattribute)__|\|\s*attr\b"
_ESCAPES = "The template reaches for Python's internals, which runs code in a program that has no sandbox for it."


class Gguf(Format):
    """Typed metadata and quantised tensors. Its only place for code is a chat template."""

    name = "gguf"

    def matches_start(self, head: bytes) -> bool:
        return head.startswith(b"GGUF")

    def read(self, file: Candidate) -> Checkpoint:
        from tensorloupe.engine.readers.gguf import reading

        return reading.read(file.blob)

    def inspect(self, checkpoint: Checkpoint) -> Iterator[ScanFinding]:
        for key, value in checkpoint.metadata.items():
            if "chat_template" in key and isinstance(value, str) and re.search(_INTERNALS, value):
                yield ScanFinding("unverified", key, _ESCAPES, None, checkpoint.path.name)
