"""Where the values of an ONNX tensor are: in another file, in place, or encoded in a typed field."""

from collections.abc import Iterator
from typing import TypeVar

import onnx
from google.protobuf.message import DecodeError
from msgspec import Struct, structs

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.sources.base import Memory, Missing, Source
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.sources.spilled import Spilled
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.places.folders import inside
from tensorloupe.engine.readers.common import damage, decoding, numpy_types, sparse
from tensorloupe.engine.readers.onnx import skeleton
from tensorloupe.engine.readers.pickles.nodes import checked_shape
from tensorloupe.engine.support.errors import TensorloupeError

T = TypeVar("T")

DTYPE_NAMES = dict(
    enumerate(
        """unknown float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 uint64 complex64
        complex128 bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz uint4 int4 float4_e2m1fn
        float8_e8m0fnu uint2 int2 float6_e2m3fn float6_e3m2fn""".split()  # noqa: SIM905
    )
)
_IN_PLACE = {"float32": skeleton.FLOATS, "complex64": skeleton.FLOATS}
_IN_PLACE |= {"float64": skeleton.DOUBLES, "complex128": skeleton.DOUBLES}


def text(value: str | bytes) -> str:
    """protobuf hands over a string that is not UTF-8 as bytes."""
    return value if isinstance(value, str) else value.decode(errors="backslashreplace")


def _raw(proto: onnx.TensorProto) -> bytes:
    if proto.HasField("raw_data") or 0 in proto.dims:
        return proto.raw_data
    proto.ClearField("data_location")  # the library must not go looking for files
    return onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(proto)).raw_data


class Typed(Spilled, frozen=True, gc=False):
    """Varints, which the library decodes once they are wanted."""

    start: int
    end: int

    def produce(self) -> Iterator[bytes]:
        try:
            yield _raw(onnx.TensorProto.FromString(bytes(self.base.read(self.start, self.end - self.start))))
        except (DecodeError, *damage.MALFORMED) as error:
            raise self.damaged("its values do not fit its shape") from error


class External(Struct):
    location: str
    path: Location | None  # None if it is outside the model's folder
    source: Blob | Missing
    needed: int = 0
    users: list[str] = []


class Tensors:
    def __init__(self, bones: skeleton.Skeleton) -> None:
        self.bones, self.file = bones, bones.file
        self.external: dict[str, External] = {}

    def dense(self, proto: onnx.TensorProto, name: str) -> Tensor:
        dtype, shape = DTYPE_NAMES.get(proto.data_type, "unknown"), checked_shape(tuple(proto.dims))
        if not proto.data_type:
            raise ValueError("it has no data type")
        if dtype == "unknown":
            raise damage.Unsupported(f"its data type {proto.data_type}")
        size = numpy_types.array_bytes(dtype, shape)
        source, offset = self._place(proto, name, dtype, size) if DTYPES[dtype].bits else (Memory(b""), 0)
        return decoding.with_decoding(Tensor(name, dtype, shape, source, offset))

    def sparse(self, proto: onnx.SparseTensorProto, name: str) -> Tensor:
        indices, values = self.dense(proto.indices, name), self.dense(proto.values, name)
        if len(indices.shape) == 2:
            indices = ops.permute(indices, (1, 0))
        return structs.replace(sparse.from_coordinates(indices, values, checked_shape(tuple(proto.dims))), name=name)

    def _place(self, proto: onnx.TensorProto, name: str, dtype: str, size: int) -> tuple[Source, int]:
        entries = {text(entry.key): text(entry.value) for entry in proto.external_data}
        if proto.data_location == onnx.TensorProto.EXTERNAL:
            return self._outside(entries, name, size)
        if self.bones.key not in entries:
            return Memory(_fitting(raw := _raw(proto), len(raw), size)), 0
        payload = self.bones.payloads[int(entries[self.bones.key])]
        floats = payload.runs.get(_IN_PLACE.get(dtype, 0), [])
        runs = payload.runs.get(skeleton.RAW, [])[-1:] or (floats if len(floats) == 1 else [])
        if (runs[0].stop if runs else payload.end) > self.file.size:
            return damage.cut_off(self.file, name), 0
        if runs:
            return self.file, _fitting(runs[0].start, len(runs[0]), size)
        return Typed(self.file, size, str(self.file.path), name, payload.start, payload.end), 0

    def _outside(self, entries: dict[str, str], name: str, size: int) -> tuple[Source, int]:
        location = entries.get("location", "")
        if location not in self.external:
            self.external[location] = self._open(location)
        external, offset = self.external[location], int(entries.get("offset") or 0)
        _fitting(None, int(entries.get("length") or size), size)
        if offset < 0:
            raise ValueError("its offset is negative")
        external.needed = max(external.needed, offset + size)
        if isinstance(external.source, Blob) and offset + size <= external.source.size:
            return external.source, offset
        external.users.append(name)
        return damage.cut_off(external.source, name) if isinstance(external.source, Blob) else external.source, 0

    def _open(self, location: str) -> External:
        path = None
        try:
            path = inside(self.file.path.parent, location)
            if not path.is_present():
                raise TensorloupeError(
                    "this external data file is missing.", "Download it beside the model.", where=path
                )
            return External(location, path, path.open_blob())
        except TensorloupeError as error:
            return External(location, path, Missing.from_error(error))


def _fitting(value: T, length: int, size: int) -> T:
    if length != size:
        raise ValueError(f"it has {length:,} bytes where its shape needs {size:,}")
    return value
