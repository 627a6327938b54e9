"""Finding the values of an ONNX tensor: in another file, in place, or encoded in a typed field.

The messages come from a `Skeleton`: the model's protobuf with each large tensor's data replaced by a note of its place.
"""

import math
import struct
from collections.abc import Iterator
from contextlib import suppress

from google.protobuf.message import DecodeError
from msgspec import Struct

from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.sources.base import Memory, Missing, Source
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.sources.spilled import Spilled
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import damage, decoding, numpy_types, sparse
from tensorloupe.engine.readers.common.data_files import open_data
from tensorloupe.engine.readers.common.limits import checked_shape
from tensorloupe.engine.readers.onnx import skeleton
from tensorloupe.engine.readers.onnx.dtypes import DTYPE_NAMES
from tensorloupe.engine.readers.onnx.schema import messages

# These typed fields hold their values just as raw data would.
_IN_PLACE = {"float32": skeleton.FLOAT_DATA, "complex64": skeleton.FLOAT_DATA}
_IN_PLACE |= {"float64": skeleton.DOUBLE_DATA, "complex128": skeleton.DOUBLE_DATA}
# Quantisers write their scales and zero points in these typed fields, which can be decoded without importing NumPy.
_PLAIN_FIELDS: dict[int, tuple[str, str]] = {
    messages.TensorProto.FLOAT: ("float_data", "f"),
    messages.TensorProto.UINT8: ("int32_data", "B"),
    messages.TensorProto.INT8: ("int32_data", "b"),
    messages.TensorProto.INT32: ("int32_data", "i"),
    messages.TensorProto.INT64: ("int64_data", "q"),
}


def text(value: str | bytes) -> str:
    """Return a protobuf string as text. The library hands over one that is not UTF-8 as bytes."""
    return value if isinstance(value, str) else value.decode(errors="backslashreplace")


def _raw_bytes(proto: messages.TensorProto) -> bytes:
    """Return the values in a tensor's message as raw data, whichever field holds them."""
    if proto.HasField("raw_data") or 0 in proto.dims:
        return proto.raw_data
    if proto.data_type in _PLAIN_FIELDS and math.prod(proto.dims) <= skeleton.SMALL:
        field, code = _PLAIN_FIELDS[proto.data_type]
        values = getattr(proto, field)
        with suppress(struct.error):  # The library decides what becomes of a value that is out of range.
            return struct.pack(f"<{len(values)}{code}", *values)
    from onnx import numpy_helper

    proto.ClearField("data_location")  # The library must not go looking for files.
    return numpy_helper.from_array(numpy_helper.to_array(proto)).raw_data


class TypedFieldValues(Spilled, frozen=True, gc=False):
    """The values in the tensor message from `start` to `end`, which the library decodes once they are wanted."""

    start: int
    end: int

    def produce(self) -> Iterator[bytes]:
        try:
            yield _raw_bytes(messages.TensorProto.FromString(bytes(self.base.read(self.start, self.end - self.start))))
        except (DecodeError, *damage.MALFORMED) as error:
            raise self.damaged("its values do not fit its shape") from error


class ExternalFile(Struct):
    """A file that holds the data of some tensors."""

    location: str  # This is the path as the model spells it.
    path: Location | None  # This is None if it is outside the model's folder.
    source: Blob | Missing
    needed_size: int = 0
    lost_tensors: list[str] = []


class TensorReader:
    """Turns the tensor messages of a skeleton into tensors. A malformed one raises one of `damage.MALFORMED`."""

    def __init__(self, model_skeleton: skeleton.Skeleton) -> None:
        self.skeleton = model_skeleton
        self.file = model_skeleton.file
        self.external_files: dict[str, ExternalFile] = {}

    def dense(self, proto: messages.TensorProto, name: str) -> Tensor:
        """Return the tensor of a message, under a name."""
        dtype = DTYPE_NAMES.get(proto.data_type, "unknown")
        shape = checked_shape(proto.dims)
        if not proto.data_type:
            raise ValueError("it has no data type")
        if dtype == "unknown":
            raise damage.Unsupported(f"its data type {proto.data_type}")
        size = numpy_types.array_bytes(dtype, shape)
        if not DTYPES[dtype].bits:
            return Tensor(name, dtype, shape, Memory(b""))
        source, offset = self._locate(proto, name, dtype, size)
        return decoding.with_decoding(Tensor(name, dtype, shape, source, offset))

    def sparse(self, proto: messages.SparseTensorProto, name: str) -> Tensor:
        """Return the dense form of a sparse tensor's message, under a name."""
        indices, values = self.dense(proto.indices, name), self.dense(proto.values, name)
        return sparse.from_rows(indices, values, checked_shape(proto.dims)).named(name)

    def _locate(self, proto: messages.TensorProto, name: str, dtype: str, size: int) -> tuple[Source, int]:
        """Return the source and the offset of a tensor's `size` bytes."""
        entries = {text(entry.key): text(entry.value) for entry in proto.external_data}
        if proto.data_location == messages.TensorProto.EXTERNAL:
            return self._locate_external(entries, name, size)
        if self.skeleton.key not in entries:  # The tensor is small, so the skeleton has kept its data.
            data = _raw_bytes(proto)
            _check_length(len(data), size)
            return Memory(data), 0
        payload = self.skeleton.payloads[int(entries[self.skeleton.key])]
        run = _plain_run(payload, dtype)
        end = payload.end if run is None else run.stop
        if end > self.file.size:
            return damage.cut_off(self.file, name), 0
        if run is None:
            return TypedFieldValues(self.file, size, str(self.file.path), name, payload.start, payload.end), 0
        _check_length(len(run), size)
        return self.file, run.start

    def _locate_external(self, entries: dict[str, str], name: str, size: int) -> tuple[Source, int]:
        """Locate a tensor in another file, and record how large that file must be and which tensors it lacks."""
        location = entries.get("location", "")
        if location not in self.external_files:
            cause, remedy = "this external data file is missing.", "Download it beside the model."
            opened = open_data(self.file.path.parent, location, cause, remedy)
            self.external_files[location] = ExternalFile(location, opened.path, opened.source)
        external = self.external_files[location]
        offset = int(entries.get("offset") or 0)
        _check_length(int(entries.get("length") or size), size)
        if offset < 0:
            raise ValueError("its offset is negative")
        external.needed_size = max(external.needed_size, offset + size)
        if isinstance(external.source, Blob) and offset + size <= external.source.size:
            return external.source, offset
        external.lost_tensors.append(name)
        if isinstance(external.source, Missing):
            return external.source, 0
        return damage.cut_off(external.source, name), 0


def _plain_run(payload: skeleton.Payload, dtype: str) -> range | None:
    """Return where the file has a tensor's values as one run of plain bytes, or None if they need decoding."""
    if raw_runs := payload.runs.get(skeleton.RAW_DATA):
        return raw_runs[-1]  # Of a repeated bytes field, protobuf keeps the last.
    if dtype in _IN_PLACE and len(runs := payload.runs.get(_IN_PLACE[dtype], [])) == 1:
        return runs[0]
    return None


def _check_length(length: int, size: int) -> None:
    if length != size:
        raise ValueError(f"it has {length:,} bytes where its shape needs {size:,}")
