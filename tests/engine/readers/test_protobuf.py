"""The walk over protobuf's wire format, against messages that the protobuf library wrote."""

from pathlib import Path

import onnx
import pytest

from tensorloupe.engine.places.disk import as_location
from tensorloupe.engine.readers.common.protobuf import Wire

TENSOR = onnx.TensorProto(name="é", dims=[3, 300], int64_data=[-1, 1 << 40], float_data=[0.5, 2], raw_data=bytes(999))


def wire_of(folder: Path, data: bytes) -> Wire:
    (folder / "message").write_bytes(data)
    return Wire(as_location(folder / "message").open_blob())


def test_fields_read_as_the_library_wrote_them(tmp_path: Path) -> None:
    data = onnx.AttributeProto(i=-7, t=TENSOR).SerializeToString()
    attribute = wire_of(tmp_path, data).root()
    tensor = attribute.message(5)
    assert (attribute.integer(3), attribute.text(1)) == (-7, "")
    assert (tensor.text(8), tensor.integers(1), tensor.integers(7)) == ("é", [3, 300], [-1, 1 << 40])
    assert tensor.fixed(4, "f") == [0.5, 2]
    assert tensor.places(9) == [range(len(data) - 999, len(data))]


def test_a_cut_file_gives_what_it_has_and_its_full_size(tmp_path: Path) -> None:
    data = onnx.AttributeProto(t=TENSOR).SerializeToString()
    wire = wire_of(tmp_path, data[:-500])
    tensor = wire.root().message(5)
    assert (tensor.text(8), wire.full_size) == ("é", len(data))
    with pytest.raises(EOFError):
        tensor.data(9)
