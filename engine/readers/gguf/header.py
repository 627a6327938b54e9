"""Parsing a GGUF header: its typed metadata and its table of tensors."""

import struct
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from tensorloupe.engine.core.checkpoint import LongArray
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.readers.common import damage, limits
from tensorloupe.engine.readers.common.cursor import Cursor
from tensorloupe.engine.support.errors import TensorloupeError

# Both tables go by the number of a metadata type.
_TYPE_NAMES = "uint8 int8 uint16 int16 uint32 int32 float32 bool string array uint64 int64 float64".split()  # noqa: SIM905
_STRUCT_CODES = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING = 8
_ARRAY = 9
SHORT_ARRAY = 256  # A longer array stays in the file until it is indexed.


class TensorInfo(Struct, gc=False):
    """One row of the table of tensors."""

    name: str
    shape: tuple[int, ...]
    type_number: int
    offset: int  # This counts from the start of the data.


class Header(Struct):
    """All that a file says before its data."""

    version: int
    big_endian: bool
    metadata: dict[str, Any] = {}
    metadata_types: dict[str, str] = {}
    repeated_keys: list[str] = []
    tensors: list[TensorInfo] = []
    end: int = 0


def read_header(file: Blob) -> Header:
    """Return a file's header. Raises `EOFError` if it is cut short, and one of `damage.MALFORMED` if it is damaged."""
    # The version follows the magic number. It is small, so its zeros tell the byte order.
    version_bytes = Cursor(file, 4).take(4)
    big_endian = version_bytes.startswith(b"\0\0")
    cursor = _HeaderCursor(file, 4, ">" if big_endian else "<")
    header = Header(cursor.number("I"), big_endian)
    if header.version not in (2, 3):
        remedy = "Convert the original model with a current llama.cpp." if header.version == 1 else damage.UPGRADE
        cause = f"GGUF version {header.version} is not supported, only 2 and 3."
        raise TensorloupeError(cause, remedy, where=file.path)
    tensor_count = cursor.number("Q")
    metadata_count = cursor.number("Q")
    limits.check(file, "header", tensor_count, limits.TENSORS, "tensors")
    for _ in range(metadata_count):
        key = cursor.string()
        if key in header.metadata:
            header.repeated_keys.append(key)
        header.metadata[key], header.metadata_types[key] = cursor.typed_value(cursor.number("I"))
    header.tensors = [cursor.tensor_info() for _ in range(tensor_count)]
    header.end = cursor.at
    return header


def _type_name(value_type: int) -> str:
    if value_type >= len(_TYPE_NAMES):
        raise damage.Unsupported(f"the metadata type {value_type}")
    return _TYPE_NAMES[value_type]


class _HeaderCursor(Cursor):
    """A cursor that reads GGUF's types in a byte order, which is `<` or `>`."""

    def __init__(self, file: Blob, at: int, byte_order: str) -> None:
        super().__init__(file, at)
        self.byte_order = byte_order
        self._items_read = 0

    def number(self, code: str) -> Any:
        return self.unpack(self.byte_order + code)[0]

    def string(self) -> str:
        length = self.number("Q")
        if length <= self.file.size:  # A greater length means that the file is cut short.
            limits.check(self.file, "header", length, limits.HEADER_BYTES, "bytes in one string")
        return self.take(length).decode(errors="backslashreplace")

    def scalar(self, value_type: int) -> Any:
        """Read a string or a number."""
        return self.string() if value_type == _STRING else self.number(_STRUCT_CODES[value_type])

    def typed_value(self, value_type: int, depth: int = 0) -> tuple[Any, str]:
        """Read a metadata value, and return it with the name of its type."""
        self._count_items(1)
        type_name = _type_name(value_type)
        if value_type != _ARRAY:
            return self.scalar(value_type), type_name
        limits.check(self.file, "metadata", depth, limits.NESTING, "levels of nesting")
        item_type = self.number("I")
        length = self.number("Q")
        type_name = f"{_type_name(item_type)}[{length}]"
        if length <= SHORT_ARRAY or item_type == _ARRAY:
            items = (self.typed_value(item_type, depth + 1) for _ in range(length))
            return [item for item, _ in items], type_name
        array = _LongArray(self.file, self.byte_order, self.at, item_type, length)
        self.skip(item_type, length)
        return array, type_name

    def tensor_info(self) -> TensorInfo:
        name = self.string()
        rank = self.number("I")
        limits.check(self.file, "shape of a tensor", rank, limits.RANK, "axes")
        *lengths, type_number, offset = self.unpack(f"{self.byte_order}{rank}QIQ")
        return TensorInfo(name, tuple(reversed(lengths)), type_number, offset)  # GGUF lists the last axis first.

    def skip(self, item_type: int, count: int) -> None:
        """Move past `count` strings or numbers without decoding them."""
        if count > self.file.size - self.at:
            raise EOFError
        if item_type != _STRING:
            self.at += count * struct.calcsize(_STRUCT_CODES[item_type])
            return
        self._count_items(count // 8)
        # A vocabulary has very many strings, so their lengths are read straight from the cursor's buffer.
        length_at = struct.Struct(self.byte_order + "Q").unpack_from
        while count:
            data, at = self.window(8)
            last = len(data) - 8
            while count and at <= last:
                at += 8 + length_at(data, at)[0]
                count -= 1
            self.at = self.base + at

    def _count_items(self, count: int) -> None:
        self._items_read += count
        limits.check(self.file, "metadata", self._items_read, limits.METADATA_ITEMS, "items")


class _LongArray(LongArray):
    """An array of strings or numbers that starts at `start` in the file."""

    def __init__(self, file: Blob, byte_order: str, start: int, value_type: int, length: int) -> None:
        self.file = file
        self.byte_order = byte_order
        self.start = start
        self.value_type = value_type
        self.length = length
        self.item_type = _type_name(value_type)

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        return self._items(0, self.length)

    def __getitem__(self, index: Any) -> Any:
        chosen = range(self.length)[index]
        if isinstance(chosen, int):
            return next(self._items(chosen, 1))
        if chosen.step == 1:
            return list(self._items(chosen.start, len(chosen)))
        return list(self)[index]

    def _items(self, first: int, count: int) -> Iterator[Any]:
        cursor = _HeaderCursor(self.file, self.start, self.byte_order)
        cursor.skip(self.value_type, first)
        return (cursor.scalar(self.value_type) for _ in range(count))
