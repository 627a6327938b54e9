"""How Flax's checkpoints are recognised."""

import re

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.readers.format import Candidate, DataFormat

_MAP_WITH_TEXT_KEY = rb"(?s)([\x81-\x8f]|\xde..|\xdf\0...)([\xa1-\xbf]|\xd9.)[ -~]"
_ARRAY = rb"(?s)(\xc7.|\xc8..|\xc9....|[\xd7\xd8])[\x01\x03]\x93[\x90-\x9f]"


class Flax(DataFormat):
    """One MessagePack map, with arrays as an extension type. It has no magic number."""

    name = "flax"
    suffixes = (".msgpack",)

    def matches_start(self, head: bytes) -> bool:
        return _starts_as_map(head) and re.search(_ARRAY, head) is not None

    def recognises(self, file: Candidate) -> bool:
        return _starts_as_map(file.head)  # Settings may come before the first array.

    def read(self, file: Candidate) -> Checkpoint:
        from tensorloupe.engine.readers.flax import reading

        return reading.read(file.blob)


def _starts_as_map(head: bytes) -> bool:
    return head > b"\x81" and re.match(_MAP_WITH_TEXT_KEY, head) is not None
