"""TensorFlow's dtypes and shapes, and the tensors that a protobuf holds inline."""

import math
from collections.abc import Iterator

from msgspec import structs

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.dtypes import DTYPES, item_size
from tensorloupe.engine.core.sources.base import Memory
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.sources.spilled import PIECE, Spilled
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import damage, limits
from tensorloupe.engine.readers.common.protobuf import Message
from tensorloupe.engine.support import jobs

_DTYPES = {
    **{1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 6: "int8", 7: "string", 8: "complex64"},
    **{9: "int64", 10: "bool", 11: "qint8", 12: "quint8", 13: "qint32", 14: "bfloat16", 15: "int16", 16: "uint16"},
    **{17: "uint16", 18: "complex128", 19: "float16", 20: "object", 21: "object", 22: "uint32", 23: "uint64"},
    **{24: "float8_e5m2", 25: "float8_e4m3fn", 26: "float8_e4m3fnuz", 28: "float8_e5m2fnuz"},
}
_REFERENCE = 100  # This is added to the type of a reference to a variable.
# These are fields of a TensorProto. Values that are not in its content are in the list for their dtype.
_DTYPE, _SHAPE, _CONTENT, _INTEGERS, STRINGS = 1, 2, 4, 7, 8
_FIXED_LISTS = {"float32": 5, "float64": 6, "complex64": 9, "complex128": 12}
_FIXED_LISTS |= {name: 18 for name in DTYPES if name.startswith("float8")}
_VARINT_LISTS = {"int64": 10, "bool": 11, "float16": 13, "bfloat16": 13, "uint32": 16, "uint64": 17}
_SMALL = 1024  # Up to this many bytes of a list are read at once.
_CONTINUING_BYTES = bytes(range(128, 256))


def dtype_name(number: int) -> str:
    """Return the dtype of one of TensorFlow's type numbers, or `unknown`."""
    return _DTYPES.get(number % _REFERENCE, "unknown")


def declared_shape(shape: Message) -> tuple[int | None, ...] | None:
    """Return a TensorShapeProto in which a length, or even the rank, may be unknown."""
    if shape.integer(3):
        return None
    lengths = (axis.integer(1) for axis in shape.messages(2))
    return tuple(length if length >= 0 else None for length in lengths)


def stored_shape(shape: Message) -> tuple[int, ...]:
    """Return the TensorShapeProto of a tensor that has values."""
    return limits.checked_shape(axis.integer(1) for axis in shape.messages(2))


def without_values(name: str, type_number: int, shape: tuple[int, ...]) -> Tensor | None:
    """Return the tensor of a type that has no fixed size, such as strings, or None for any other type."""
    dtype = dtype_name(type_number)
    if dtype == "unknown":
        raise damage.Unsupported(f"TensorFlow's type {type_number}")
    return None if DTYPES[dtype].bits else Tensor(name, dtype, shape, Memory(b""), role="attribute")


def constant(name: str, proto: Message) -> Tensor:
    """Return the tensor of a TensorProto that gives its own type and shape."""
    return inline(name, proto, proto.integer(_DTYPE), stored_shape(proto.message(_SHAPE)))


def inline(name: str, proto: Message, type_number: int, shape: tuple[int, ...]) -> Tensor:
    """Return the tensor whose values a TensorProto holds. A list that is too short repeats its last value."""
    if opaque := without_values(name, type_number, shape):
        return opaque
    file, dtype, count = proto.wire.file, dtype_name(type_number), math.prod(shape)
    if any(place.stop > file.size for number in proto.fields for place in proto.places(number)):
        return Tensor(name, dtype, shape, damage.cut_off(file, name))
    if (content := proto.places(_CONTENT)) and content[-1]:
        if len(content[-1]) != count * item_size(dtype):
            raise ValueError("its size does not fit its shape")
        return Tensor(name, dtype, shape, file, content[-1].start)
    values = _listed(proto, dtype.removeprefix("q"), name)
    if values.count > count:
        raise ValueError("it has more values than its shape has room for")
    if values.count < count:
        if count - values.count > limits.REPEATED_VALUES:
            raise ValueError(limits.exceeded("constant", limits.REPEATED_VALUES, "repeated values"))
        given = values if values.count else Tensor(name, values.dtype, (1,), Memory(bytes(item_size(dtype))))
        repeated = ops.view(given, given.count - 1, (count - values.count,), (0,))
        values = ops.concat([values, repeated], 0) if values.count > 1 else ops.view(given, 0, (count,), (0,))
    return structs.replace(values, dtype=dtype, shape=shape)


def _listed(proto: Message, dtype: str, name: str) -> Tensor:
    """Return the values in a TensorProto's list as a vector."""
    file, size = proto.wire.file, item_size(dtype)
    field = _FIXED_LISTS.get(dtype) or _VARINT_LISTS.get(dtype, _INTEGERS)
    places = proto.places(field)
    is_one_long_run = len(proto.fields.get(field, ())) == len(places) == 1 and len(places[0]) > _SMALL
    if is_one_long_run and dtype in _FIXED_LISTS:
        return Tensor(name, dtype, (len(places[0]) // size,), file, places[0].start)
    if is_one_long_run:
        count = sum(len(piece.translate(None, _CONTINUING_BYTES)) for piece in _pieces(file, places[0]))
        return Tensor(name, dtype, (count,), _Varints(file, count * size, str(file.path), name, places[0], size))
    if dtype in _FIXED_LISTS:
        data = b"".join(map(proto.wire.take, places))
    else:
        data = b"".join((number % (1 << 8 * size)).to_bytes(size, "little") for number in proto.integers(field))
    # Equal constants would be taken for tied weights if they shared their bytes.
    return Tensor(name, dtype, (len(data) // size,), Memory(bytes(bytearray(data))))


def _pieces(file: Blob, place: range) -> Iterator[bytes]:
    for start in range(place.start, place.stop, PIECE):
        jobs.breathe()
        yield bytes(file.read(start, min(PIECE, place.stop - start)))


class _Varints(Spilled, frozen=True, gc=False):
    """A packed list of varints at `place`, as numbers of `item` bytes each."""

    place: range
    item: int

    def produce(self) -> Iterator[bytes]:
        import numpy as np

        assert isinstance(self.base, Blob)
        rest = b""
        for piece in _pieces(self.base, self.place):
            data = rest + piece
            whole = data.rstrip(_CONTINUING_BYTES)
            rest = data[len(whole) :]
            if len(rest) > 9 or not whole:
                raise self.damaged("a number in it is too long")
            groups = np.frombuffer(whole, np.uint8)
            ends = np.flatnonzero(groups < 128) + 1
            starts = np.concatenate([[0], ends[:-1]])
            shifts = 7 * (np.arange(len(groups)) - np.repeat(starts, ends - starts))
            numbers = np.add.reduceat((groups & 127).astype(np.uint64) << shifts.astype(np.uint64), starts)
            yield numbers.astype(f"<u{self.item}").tobytes()
