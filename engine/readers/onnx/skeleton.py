"""A model's protobuf without its weights, small enough for the library to parse.

The wire format is walked only where a message is large. A large tensor loses its data, and gains an `external_data`
entry under a key that no file can know, whose value is a number in `payloads`.
"""

import random

from msgspec import Struct

from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.readers.common import limits
from tensorloupe.engine.readers.common.protobuf import LENGTH_DELIMITED, Wire, encode_varint, length_delimited

SMALL = 1024  # A message of up to this many bytes is kept as it is.
_SMALL_NODE = 8192  # Torch's dynamo exporter gives each node a stack trace.
# These are the first bytes of a graph's node, initializer and value_info fields.
_LARGEST_KEPT = {0x0A: _SMALL_NODE, 0x2A: SMALL, 0x6A: SMALL}
# For each kind of message, these are the numbers of the fields that lead to tensors, and the kind that each holds.
_FIELDS_TO_TENSORS = {
    "model": {7: "graph", 20: "training", 25: "function"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "function": {7: "node", 11: "attribute"},
    "training": {1: "graph", 2: "graph"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": {},
}

# These are fields of a model.
_GRAPH, _OPSET_IMPORT, _METADATA_PROPS, _FUNCTIONS = 7, 8, 14, 25
# These are fields of a tensor.
FLOAT_DATA, _INT32_DATA, _STRING_DATA, _INT64_DATA, RAW_DATA, DOUBLE_DATA, _UINT64_DATA = 4, 5, 6, 7, 9, 10, 11
_DATA_FIELDS = {FLOAT_DATA, _INT32_DATA, _STRING_DATA, _INT64_DATA, RAW_DATA, DOUBLE_DATA, _UINT64_DATA}
_EXTERNAL_DATA = 13
# These are the fields of an entry of `external_data`.
_KEY, _VALUE = 1, 2


class Payload(Struct):
    """Where a tensor's message is in the file, and where the first and the last run of each data field is."""

    start: int
    end: int
    runs: dict[int, list[range]]


class Skeleton:
    """The result of the walk over a file. Merged, its `pieces` are the model without its large tensors' values."""

    def __init__(self, file: Blob) -> None:
        self.file = file
        self.key = random.SystemRandom().randbytes(8).hex()
        self.payloads: list[Payload] = []
        self.full_size = 0  # The messages claim to reach this far.
        self.sound_end = 0  # The model's last field that made sense ends here.
        self._wire = Wire(file)
        self._cursor = self._wire.cursor
        self.pieces = self._strip_message("model", 0, file.size, 0)

    def _strip_message(self, kind: str, start: int, end: int, depth: int) -> list[bytes]:
        """Return the fields of the message from `start` to `end` without the data of the large tensors in it."""
        limits.check(self.file, "graph", depth, limits.NESTING - 5, "levels of nesting")
        is_model = kind == "model"
        parts = []
        payload = Payload(start, end, {})
        self._cursor.at = start
        while self._cursor.at < min(end, self.file.size):
            if kind == "graph" and (run := self._take_small_fields(end)):
                parts.append(run)
                continue
            field_start = self._cursor.at
            try:
                number, body = self._read_field(None if is_model else end)
            except EOFError:
                self.full_size = max(self.full_size, self.file.size + 1)
                break
            except ValueError:
                if is_model:
                    break  # These bytes trail the model.
                raise
            is_cut = body.stop > self.file.size
            inner_kind = _FIELDS_TO_TENSORS[kind].get(number)
            if kind == "tensor" and number in _DATA_FIELDS:
                runs = payload.runs.setdefault(number, [])
                runs[1:] = [body]  # A reader needs only the last run, and to know whether there are several.
            elif inner_kind and (is_cut or len(body) > SMALL):
                inner = self._strip_message(inner_kind, body.start, body.stop, depth + 1)
                # Protobuf merges a graph that comes in pieces, and one piece holds the interpreter only briefly.
                pieces = inner if is_model and number == _GRAPH and inner else [b"".join(inner)]
                parts += [length_delimited(number, piece) for piece in pieces]
            elif not is_cut:
                parts.append(self._wire.take(range(field_start, body.stop)))
            elif is_model and number not in (_OPSET_IMPORT, _METADATA_PROPS):
                break  # Only those fields follow a graph, so this is more likely trailing bytes than a cut.
            self._cursor.at = body.stop
            self.full_size = max(self.full_size, body.stop)
            if is_model:
                self.sound_end = body.stop
        if kind == "tensor":
            parts.append(self._register(payload))
        return parts

    def _take_small_fields(self, end: int) -> bytes:
        """Return the small nodes, tensors and types that come next in a graph. These are most of a model's fields."""
        start = self._cursor.at
        length = min(end, self.file.size) - start
        data, first = self._cursor.window(min(length, _SMALL_NODE))
        at, stop, count = first, min(len(data), first + length), 0
        while at + 3 <= stop and (largest := _LARGEST_KEPT.get(data[at])):
            low, high = data[at + 1], data[at + 2]
            size, header = (
                (low, 2) if low < 128 else (low - 128 + (high << 7), 3)
            )  # A longer length reads as too large.
            if size > largest or at + header + size > stop:
                break
            at += header + size
            count += 1
        self._wire.count_fields(count)
        return self._wire.take(range(start, start + at - first)) if count else b""

    def _register(self, payload: Payload) -> bytes:
        """Add a payload to the list, and return the `external_data` field that gives its number."""
        key = length_delimited(_KEY, self.key.encode())
        value = length_delimited(_VALUE, b"%d" % len(self.payloads))
        self.payloads.append(payload)
        return length_delimited(_EXTERNAL_DATA, key + value)

    def _read_field(self, message_end: int | None) -> tuple[int, range]:
        """Return the next field's number and where its value is. The model itself declares no `message_end`."""
        number, wire_type, value, end = self._wire.field(self._cursor.at)
        body = value if isinstance(value, range) else range(end - len(encode_varint(value)), end)
        must_be_message = message_end is None and number in (_GRAPH, _FUNCTIONS)
        overruns = body.stop > (message_end or 1 << 40)
        if overruns or (must_be_message and wire_type != LENGTH_DELIMITED):
            raise ValueError("a field overruns its message")
        return number, body
