"""Protobuf's wire format, walked without a schema. Unlike a library's parse, that leaves large values in the file."""

import struct
from collections.abc import Iterator

from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.readers.common import limits
from tensorloupe.engine.readers.common.cursor import Cursor

VARINT, LENGTH_DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}  # These are the other wire types.
_LONGEST_HEADER = 20  # A tag and a number or a length are two varints.
_LARGEST_FILE = 1 << 40

Value = int | range  # This is a varint, or else where a field's bytes are in the file.


def varint_at(data: bytes, at: int) -> tuple[int, int]:
    """Return the varint at an offset, and the offset after it. Raises `IndexError` if the bytes end first."""
    value = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        at += 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value, at
    raise ValueError("a number in it is too long")


def next_varint(cursor: Cursor) -> int:
    """Read the varint at a cursor. Raises `EOFError` if the file ends first."""
    data, at = cursor.window(min(_LONGEST_HEADER, cursor.file.size - cursor.at))
    try:
        value, after = varint_at(data, at)
    except IndexError:
        raise EOFError from None
    cursor.at += after - at
    return value


def signed(number: int) -> int:
    """Return the int32 or int64 that a varint stands for."""
    return (number + (1 << 63)) % (1 << 64) - (1 << 63)


def encode_varint(number: int) -> bytes:
    """Return the wire form of a number that is not negative."""
    encoded = bytearray()
    while number >= 128:
        encoded.append(number & 127 | 128)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def length_delimited(number: int, value: bytes) -> bytes:
    """Return the wire form of a field that holds bytes or a message."""
    return encode_varint(number << 3 | LENGTH_DELIMITED) + encode_varint(len(value)) + value


class Wire:
    """One thread's walk over a file, within the limits on a graph's fields and bytes.

    Malformed bytes raise `ValueError`, and bytes past the end of the file raise `EOFError`.
    """

    def __init__(self, file: Blob) -> None:
        self.file, self.cursor = file, Cursor(file)
        self.full_size = 0  # The messages that have been read claim to reach this far.
        self._fields_read = 0
        self._bytes_taken = 0

    def root(self) -> "Message":
        """Return the message that is the whole file. If the file is cut short, `full_size` ends up past its end."""
        return Message(self, range(_LARGEST_FILE))

    def field(self, at: int) -> tuple[int, int, Value, int]:
        """Return the number, the wire type, the value and the end of the field that starts at an offset."""
        self.count_fields(1)
        cursor = self.cursor
        cursor.at = at
        data, first = cursor.window(min(_LONGEST_HEADER, self.file.size - at))
        try:
            tag, offset = (data[first], first + 1) if data[first] < 128 else varint_at(data, first)
            number, wire_type = tag >> 3, tag & 7
            if wire_type in (VARINT, LENGTH_DELIMITED):
                value, offset = (data[offset], offset + 1) if data[offset] < 128 else varint_at(data, offset)
            elif wire_type in _FIXED_SIZES:
                value = _FIXED_SIZES[wire_type]
            else:
                raise ValueError("it is not a protobuf")
        except IndexError:
            raise EOFError from None
        start = at + offset - first
        if number == 0:
            raise ValueError("it is not a protobuf")
        if wire_type == VARINT:
            return number, wire_type, value, start
        return number, wire_type, range(start, start + value), start + value

    def fields(self, place: range) -> Iterator[tuple[int, Value]]:
        """Yield the number and the value of each field of a message, as far as the file goes."""
        at, end = place.start, min(place.stop, self.file.size)
        while at < end:
            try:
                number, _, value, at = self.field(at)
            except EOFError:
                at = self.file.size + 1
                break
            if at > place.stop:
                raise ValueError("a field overruns its message")
            yield number, value
        self.full_size = max(self.full_size, at)

    def take(self, place: range) -> bytes:
        """Return some of the file's bytes."""
        self._bytes_taken += len(place)
        limits.check(self.file, "graph without its weights", self._bytes_taken, limits.GRAPH_BYTES, "bytes")
        self.cursor.at = place.start
        return self.cursor.take(len(place))

    def count_fields(self, count: int) -> None:
        """Count fields against the limit, including those that a caller has walked itself."""
        self._fields_read += count
        if self._fields_read > limits.GRAPH_FIELDS:
            limits.check(self.file, "graph", self._fields_read, limits.GRAPH_FIELDS, "fields")


class Message:
    """A message whose own fields have been found. Those of the messages in it are found when they are asked for.

    Fields go by their numbers. As in protobuf's own parsers, an absent field is zero or empty, the last of a repeated
    scalar counts, and a message that is given several times is merged.
    """

    __slots__ = ("fields", "wire")

    def __init__(self, wire: Wire, *places: range) -> None:
        self.wire = wire
        self.fields: dict[int, list[Value]] = {}
        for place in places:
            for number, value in wire.fields(place):
                self.fields.setdefault(number, []).append(value)

    def __contains__(self, number: int) -> bool:
        return number in self.fields

    def places(self, number: int) -> list[range]:
        """Return where each value of a field of bytes, messages or packed numbers is in the file."""
        return [value for value in self.fields.get(number, ()) if type(value) is range]

    def chosen(self, first: int = 1) -> int:
        """Return which message is set among the alternatives from number `first` on, or 0. The last one counts."""
        given = (number for number in self.fields if number >= first and self.places(number))
        return max(given, key=lambda number: self.places(number)[-1].start, default=0)

    def integer(self, number: int) -> int:
        """Return an int32, an int64, an enum or a bool."""
        numbers = [value for value in self.fields.get(number, ()) if type(value) is int]
        return signed(numbers[-1]) if numbers else 0

    def integers(self, number: int) -> list[int]:
        """Return repeated int32s, int64s, enums or bools, whether they are packed or not."""
        numbers = []
        for value in self.fields.get(number, ()):
            if isinstance(value, int):
                numbers.append(signed(value))
                continue
            data, at = self.wire.take(value), 0
            while at < len(data):
                self.wire.count_fields(1)
                item, at = varint_at(data, at)
                numbers.append(signed(item))
        return numbers

    def fixed(self, number: int, code: str) -> list[float]:
        """Return numbers of a fixed size, whether they are packed or not. `code` is `struct`'s: `f`, `d`, `I`..."""
        data = b"".join(map(self.wire.take, self.places(number)))
        return [value for (value,) in struct.iter_unpack("<" + code, data)]

    def data(self, number: int) -> bytes:
        """Return a field of bytes."""
        places = self.places(number)
        return self.wire.take(places[-1]) if places else b""

    def text(self, number: int) -> str:
        """Return a string."""
        return self.data(number).decode(errors="replace")

    def texts(self, number: int) -> list[str]:
        """Return repeated strings."""
        return [self.wire.take(place).decode(errors="replace") for place in self.places(number)]

    def message(self, number: int) -> "Message":
        """Return an inner message."""
        return Message(self.wire, *self.places(number))

    def messages(self, number: int) -> Iterator["Message"]:
        """Yield repeated inner messages."""
        return (Message(self.wire, place) for place in self.places(number))

    def mapping(self, number: int) -> dict[str, "Message"]:
        """Return a map from strings to messages."""
        return {entry.text(1): entry.message(2) for entry in self.messages(number)}
