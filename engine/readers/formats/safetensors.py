"""How a safetensors file is recognised."""

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.readers.common import limits
from tensorloupe.engine.readers.format import Candidate, DataFormat


class Safetensors(DataFormat):
    """The length of a JSON header, the header, and the tensors' bytes."""

    name = "safetensors"

    def matches_start(self, head: bytes) -> bool:
        header_length = int.from_bytes(head[:8], "little")
        return 2 <= header_length < 100 * limits.HEADER_BYTES and head[8:].lstrip(b" \t\r\n").startswith(b"{")

    def read(self, file: Candidate) -> Checkpoint:
        from tensorloupe.engine.readers.safetensors import reading

        return reading.read(file.blob)

    def data_offset(self, head: bytes) -> int:
        return 8 + int.from_bytes(head[:8], "little")
