"""A model's protobuf without its weights, small enough for the library to parse.

The wire format is walked only where a message is large. A large tensor loses its data, and gains an `external_data`
entry under a key that no file can know, whose value is a number in `payloads`.
"""

import random

from msgspec import Struct

from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.readers.common import limits
from tensorloupe.engine.readers.common.cursor import Cursor

SMALL = 1024
# The fields of each message that lead to tensors.
_LEADS = {
    "model": {7: "graph", 20: "training", 25: "function"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "function": {7: "node", 11: "attribute"},
    "training": {1: "graph", 2: "graph"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": {},
}
RAW, FLOATS, DOUBLES = 9, 4, 10
_DATA = {RAW, FLOATS, DOUBLES, 5, 6, 7, 11}
_FIXED = {1: 8, 5: 4}


class Payload(Struct):
    """Where a tensor's message is, and the runs of each of its data fields."""

    start: int
    end: int
    runs: dict[int, list[range]]


class Skeleton:
    def __init__(self, file: Blob) -> None:
        self.file, self.cursor = file, Cursor(file)
        self.key = random.SystemRandom().randbytes(8).hex()
        self.payloads: list[Payload] = []
        self.full_size = 0  # as far as the messages claim to reach
        self.sound_end = 0  # of the last field of the model that made sense
        self.kept = self.steps = 0
        self.data = self._message("model", 0, file.size, 0)

    def _message(self, kind: str, start: int, end: int, depth: int) -> bytes:
        limits.check(self.file, "graph", depth, limits.NESTING - 5, "levels of nesting")
        cursor, parts = self.cursor, []
        payload = Payload(start, end, {})
        cursor.at = start
        while cursor.at < min(end, self.file.size):
            begin = cursor.at
            try:
                number, body = self._field(end if depth else None)
            except EOFError:
                self.full_size = max(self.full_size, self.file.size + 1)
                break
            except ValueError:
                if depth:
                    raise
                break  # whatever trails the model
            is_cut = body.stop > self.file.size
            if kind == "tensor" and number in _DATA:
                runs = payload.runs.setdefault(number, [])
                runs[1:] = [body]  # more than one is all that matters, and the last
            elif (inner := _LEADS[kind].get(number)) and (is_cut or len(body) > SMALL):
                parts.append(_length_delimited(number, self._message(inner, body.start, body.stop, depth + 1)))
            elif is_cut and not depth and number not in (8, 14):
                break
            elif not is_cut:
                self.kept += body.stop - begin
                limits.check(self.file, "graph without its weights", self.kept, limits.GRAPH_BYTES, "bytes")
                cursor.at = begin
                parts.append(cursor.take(body.stop - begin))
            cursor.at = body.stop
            self.full_size = max(self.full_size, body.stop)
            self.sound_end = self.sound_end if depth else body.stop
        if kind == "tensor":
            entry = _length_delimited(1, self.key.encode()) + _length_delimited(2, b"%d" % len(self.payloads))
            parts.append(_length_delimited(13, entry))
            self.payloads.append(payload)
        return b"".join(parts)

    def _field(self, end: int | None) -> tuple[int, range]:
        """Its number, and where its value is."""
        self.steps += 1
        limits.check(self.file, "graph", self.steps, limits.GRAPH_FIELDS, "fields")
        number, wire = divmod(self.cursor.varint(), 8)
        start = self.cursor.at
        if wire == 0:
            self.cursor.varint()
            body = range(start, self.cursor.at)
        elif wire == 2:
            length = self.cursor.varint()
            body = range(self.cursor.at, self.cursor.at + length)
        elif wire in _FIXED:
            body = range(start, start + _FIXED[wire])
        else:
            raise ValueError("it is not a protobuf")
        if not number or body.stop > (end or 1 << 40) or (wire != 2 and number in (7, 25) and end is None):
            raise ValueError("a field overruns its message")
        return number, body


def _length_delimited(number: int, value: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _varint(number: int) -> bytes:
    groups = [number >> shift & 127 for shift in range(0, max(1, number.bit_length()), 7)]
    return bytes([*(group | 128 for group in groups[:-1]), groups[-1]])
