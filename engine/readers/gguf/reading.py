"""GGUF: typed metadata, a table of tensors, and their blocks. The library's reader is slow on a long vocabulary."""

import math
import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint, LongArray, by_name
from tensorloupe.engine.core.dtypes import DTYPES, item_size
from tensorloupe.engine.core.sections import Text, TextsSection
from tensorloupe.engine.core.sources.base import Memory
from tensorloupe.engine.core.sources.blob import Blob, many_reads
from tensorloupe.engine.core.sources.derived import Computed, Operand
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import damage, decoding, file_names, limits, numpy_types
from tensorloupe.engine.readers.common.cursor import Cursor
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, Problem, TensorloupeError
from tensorloupe.engine.support.text import some

if TYPE_CHECKING:
    from numpy.typing import NDArray

_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_TYPES = "uint8 int8 uint16 int16 uint32 int32 float32 bool string array uint64 int64 float64".split()  # noqa: SIM905
_STRING, _ARRAY = 8, 9
_DTYPES = {0: "float32", 1: "float16", 24: "int8", 25: "int16", 26: "int32", 27: "int64", 28: "float64", 30: "bfloat16"}
_DTYPES |= {2: "Q4_0", 3: "Q4_1", 6: "Q5_0", 7: "Q5_1", 8: "Q8_0", 9: "Q8_1", 10: "Q2_K", 11: "Q3_K", 12: "Q4_K"}
_DTYPES |= {13: "Q5_K", 14: "Q6_K", 15: "Q8_K", 16: "IQ2_XXS", 17: "IQ2_XS", 18: "IQ3_XXS", 19: "IQ1_S", 20: "IQ4_NL"}
_DTYPES |= {21: "IQ3_S", 22: "IQ2_S", 23: "IQ4_XS", 29: "IQ1_M", 34: "TQ1_0", 35: "TQ2_0", 39: "MXFP4", 40: "NVFP4"}
_DTYPES |= {41: "Q1_0"}
# Where the 16-bit scales of a block are, for the types that the format's own converter can make big-endian.
_SCALES = {"Q4_0": (0,), "Q8_0": (0,), "Q4_K": (0, 2), "Q6_K": (208,), "MXFP4": (), "NVFP4": ()}
_NOT_DECODED = ("Q8_1", "Q8_K", "Q1_0")
_TRUE_SHAPE = "comfy.gguf.orig_shape."  # ComfyUI flattens a weight to fit the blocks, and notes its shape here
_STORAGE_METADATA = ("general.file_type", "general.quantization_version", "general.alignment", "split.")
SHORT_ARRAY = 256


def _check_value_type(kind: int) -> None:
    if kind >= len(_TYPES):
        raise damage.Unsupported(f"the metadata type {kind}")


class _Header(Cursor):
    order = "<"
    items = 0

    def number(self, code: str) -> Any:
        return self.unpack(self.order + code)[0]

    def string(self) -> str:
        length = self.number("Q")
        if length <= self.file.size:
            limits.check(self.file, "header", length, limits.HEADER_BYTES, "bytes in one string")
        return self.take(length).decode(errors="backslashreplace")

    def value(self, kind: int, depth: int = 0) -> tuple[Any, str]:
        """With the name of its type."""
        self.count(1)
        _check_value_type(kind)
        if kind != _ARRAY:
            return self.string() if kind == _STRING else self.number(_NUMBERS[kind]), _TYPES[kind]
        limits.check(self.file, "metadata", depth, limits.NESTING, "levels of nesting")
        kind, length = self.number("I"), self.number("Q")
        _check_value_type(kind)
        if length <= SHORT_ARRAY or kind == _ARRAY:
            return [self.value(kind, depth + 1)[0] for _ in range(length)], f"{_TYPES[kind]}[{length}]"
        array = _LongArray(self.file, self.order, self.at, kind, length)
        self.skip(kind, length)
        return array, f"{_TYPES[kind]}[{length}]"

    def count(self, items: int) -> None:
        self.items += items
        limits.check(self.file, "metadata", self.items, limits.METADATA_ITEMS, "items")

    def skip(self, kind: int, count: int) -> None:
        if count > self.file.size - self.at:
            raise EOFError
        if kind != _STRING:
            self.at += count * struct.calcsize(_NUMBERS[kind])
            return
        self.count(count // 8)
        length_at = struct.Struct(self.order + "Q").unpack_from
        while count:
            data, at = self.window(8)
            last = len(data) - 8
            while count and at <= last:
                at += 8 + length_at(data, at)[0]
                count -= 1
            self.at = self.base + at


class _LongArray(LongArray):
    def __init__(self, file: Blob, order: str, start: int, kind: int, length: int) -> None:
        self.file, self.order, self.start, self.kind, self.length = file, order, start, kind, length
        self.item_type = _TYPES[kind]

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        return self._items(0, self.length)

    def __getitem__(self, index: Any) -> Any:
        chosen = range(self.length)[index]
        if isinstance(chosen, int):
            return next(self._items(chosen, 1))
        return list(self._items(chosen.start, len(chosen))) if chosen.step == 1 else list(self)[index]

    def _items(self, first: int, count: int) -> Iterator[Any]:
        header = _Header(self.file, self.start)
        header.order = self.order
        header.skip(self.kind, first)
        return (header.string() if self.kind == _STRING else header.number(_NUMBERS[self.kind]) for _ in range(count))


def read(file: Blob) -> Checkpoint:
    try:
        with many_reads(), damage.parsing(file, "the GGUF header"):
            return _read(_Header(file, 4))
    except EOFError as error:
        raise TensorloupeError(
            f"{file.path}: the file is cut short inside its GGUF header. {DOWNLOAD_AGAIN}"
        ) from error


def _read(header: _Header) -> Checkpoint:
    file, version = header.file, header.take(4)
    header.order = ">" if version[:2] == b"\0\0" else "<"
    if (number := struct.unpack(header.order + "I", version)[0]) not in (2, 3):
        remedy = "Convert the original model with a current llama.cpp." if number == 1 else damage.UPGRADE
        raise TensorloupeError(f"GGUF version {number} is not supported, only 2 and 3.", remedy, where=file.path)
    tensor_count, pair_count = header.number("Q"), header.number("Q")
    limits.check(file, "header", tensor_count, limits.TENSORS, "tensors")
    metadata, types, repeated = {}, {}, []
    for _ in range(pair_count):
        if (key := header.string()) in metadata:
            repeated.append(key)
        metadata[key], types[key] = header.value(header.number("I"))
    records = [_record(header) for _ in range(tensor_count)]
    alignment = metadata.get("general.alignment", 32)
    if type(alignment) is not int or alignment < 1:
        raise ValueError("its alignment is not a number of bytes")
    data = header.at + -header.at % alignment
    tensors, ranges = [], []
    faults: dict[str, Exception] = {}
    for name, shape, kind, offset in jobs.paced(records):
        try:
            tensor = _tensor(file, name, shape, kind, data + offset, header.order == ">")
            if true_shape := metadata.get(_TRUE_SHAPE + name):
                tensor = _unflattened(tensor, true_shape)
            tensors.append(tensor)
            ranges.append((offset, offset + tensor.nbytes, name))
        except ValueError as error:
            faults[name] = error
            is_plausible = math.prod(filter(None, shape)) <= limits.ELEMENTS
            tensors.append(Tensor(name, "unknown", shape if is_plausible else (), damage.unreadable(file, name, error)))
    end = data + max(stop for _, stop, _ in ranges) if ranges else header.at
    problems = [*damage.unreadable_tensors(file, faults), *damage.overlaps(file, ranges)]
    problems += damage.wrong_size(file, end, tensors, file.size if faults else -end % alignment)
    problems += damage.repeated_members(file, (tensor.name for tensor in tensors))
    if repeated:
        problems.append(Problem(f"{file.path}: the metadata {some(repeated)} is given twice; the last is shown."))
    if metadata.get("split.count", 1) not in (0, 1) and not file_names.numbered_shards(file.path):
        message = (
            f"{file.path}: this is one part of a split model. Put the parts in one folder, under their original names."
        )
        problems.append(Problem(message, kind="lost"))
    templates = {
        key: value.encode() for key, value in metadata.items() if "chat_template" in key and type(value) is str
    }
    texts = {key: Text(Memory(text), 0, len(text)) for key, text in templates.items()}
    details = {"version": number, "byte_order": "big" if header.order == ">" else "little", "alignment": alignment}
    return Checkpoint(
        path=file.path,
        format="gguf",
        tensors=by_name(tensors),
        metadata=metadata,
        details={"architecture": metadata.get("general.architecture"), **details, "metadata_types": types},
        sections=(TextsSection("Chat Template", texts),) if texts else (),
        metadata_types=types,
        storage_metadata=_STORAGE_METADATA,
        problems=tuple(problems),
    )


def _record(header: _Header) -> tuple[str, tuple[int, ...], int, int]:
    name, rank = header.string(), header.number("I")
    limits.check(header.file, "shape of a tensor", rank, limits.RANK, "axes")
    *lengths, kind, offset = header.unpack(f"{header.order}{rank}QIQ")
    return name, tuple(reversed(lengths)), kind, offset


def _tensor(file: Blob, name: str, shape: tuple[int, ...], kind: int, start: int, big_endian: bool) -> Tensor:
    if (dtype := _DTYPES.get(kind)) is None:
        raise damage.Unsupported(f"its type {kind}")
    if math.prod(shape[-1:]) % (block := DTYPES[dtype].block):
        raise ValueError(f"its rows are not whole blocks of {dtype}")
    whole = start + numpy_types.array_bytes(dtype, shape) <= file.size
    tensor = Tensor(name, dtype, shape, file if whole else damage.cut_off(file, name), start)
    if block == 1:
        return decoding.from_big_endian(tensor) if big_endian else tensor
    if dtype in _NOT_DECODED or (big_endian and dtype not in _SCALES):
        return tensor
    blocks = Operand(tensor.source, start, "uint8", item_size(dtype))
    values = Computed(_dequantised, (blocks,), (dtype, _SCALES[dtype] if big_endian else ()), 4 * block)
    return structs.replace(tensor, decoded=Tensor("", "float32", shape, values))


def _unflattened(tensor: Tensor, lengths: Any) -> Tensor:
    is_shape = type(lengths) is list and len(lengths) <= limits.RANK and all(type(n) is int and n > 0 for n in lengths)
    if not is_shape or math.prod(lengths) != tensor.count:
        raise ValueError("its original shape in the metadata does not fit its values")
    shape = tuple(lengths)
    decoded = structs.replace(tensor.decoded, shape=shape) if tensor.decoded else None
    return structs.replace(tensor, shape=shape, decoded=decoded)


def _dequantised(data: "NDArray[Any]", dtype: str, swapped: tuple[int, ...]) -> "NDArray[Any]":
    import gguf

    blocks = data.reshape(-1, item_size(dtype))
    for at in swapped:
        blocks[:, [at, at + 1]] = blocks[:, [at + 1, at]]
    return gguf.dequantize(data, gguf.GGMLQuantizationType[dtype]).astype("float32", order="C", copy=False)
