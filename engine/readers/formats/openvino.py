"""How OpenVINO's IR is recognised."""

import re

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.readers.format import Candidate, GraphFormat
from tensorloupe.engine.support.errors import TensorloupeError

_PROLOGUE = rb"(?:\xef\xbb\xbf)?(?:\s|<\?(?:(?!\?>).)*\?>|<!--(?:(?!-->).)*-->)*"
_ROOT = rb"""(?:<net\s[^<]*?\bversion\s*=\s*["'][0-9]+["']|(<!DOCTYPE\s+net\b))"""
_LONGEST_PROLOGUE = 1 << 13


def _start_of(head: bytes) -> re.Match[bytes] | None:
    return re.match(_PROLOGUE + _ROOT, head, re.DOTALL) if head.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] == b"<" else None


class OpenVino(GraphFormat):
    """A graph in XML, whose weights are in the `.bin` file of the same stem."""

    name = "openvino"
    suffixes = (".xml",)
    has_external_data = True

    def matches_start(self, head: bytes) -> bool:
        return _start_of(head) is not None

    def recognises(self, file: Candidate) -> bool:
        may_have_licence = b"<!--" in file.head[:100]
        return self.matches_start(file.blob.head(_LONGEST_PROLOGUE) if may_have_licence else file.head)

    def entry_for(self, path: Location) -> Location | None:
        if not path.name.endswith(".bin") or not (graph := path.with_name(f"{path.stem}.xml")).is_file():
            return None
        try:
            is_graph = self.matches_start(graph.open_blob().head(_LONGEST_PROLOGUE))
            return graph if is_graph and path.open_blob().head(4) != b"PK\3\4" else None  # That would be torch's.
        except TensorloupeError:
            return None

    def read(self, file: Candidate) -> Checkpoint:
        from tensorloupe.engine.readers.openvino import reading

        start = _start_of(file.blob.head(_LONGEST_PROLOGUE))
        if not start or start[1]:
            cause = (
                "its XML declares a DOCTYPE, which OpenVINO never writes, and whose entities could name other files."
            )
            raise TensorloupeError(cause, "Do not load it unless you trust its author.", where=file.blob.path)
        return reading.read(file.blob)
