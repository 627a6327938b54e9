import os

import pytest
import torch
from helpers import assert_same, convert, problems, read, refusal, weights, write_header
from safetensors.torch import save_file

from tensorloupe.engine import open_checkpoint
from tensorloupe.engine.core.dtypes import BY_CODE
from tensorloupe.engine.places import disk

WHOLE_BYTES = [dtype.name for dtype in BY_CODE.values() if dtype.bits >= 8]


def entry(begin, end, dtype="U8", shape=None):
    return {"dtype": dtype, "shape": shape or [end - begin], "data_offsets": [begin, end]}


@pytest.mark.parametrize("dtype", WHOLE_BYTES)
def test_every_dtype_reads_and_exports(dtype):
    raw = torch.randint(0, 2 if dtype == "bool" else 256, (3, 16), dtype=torch.uint8)
    tensors = {"x": raw.view(getattr(torch, dtype)), "empty": torch.empty(0, 2, dtype=getattr(torch, dtype))}
    save_file(tensors, "m.bin", {"format": "mlx"})
    assert open_checkpoint("m.bin").metadata == {"format": "mlx"}
    assert_same(read("m.bin"), tensors)
    assert_same(convert("m.bin"), tensors)


def test_four_bit_floats_unpack_low_nibble_first():
    write_header("m", {"x": entry(0, 2, "F4", [4])}, bytes([0x21, 0xF7]))
    assert open_checkpoint("m").tensors["x"].numpy().tolist() == [0.5, 1, 6, -6]
    assert convert("m")["x"].view(torch.uint8).tolist() == [0x21, 0xF7]


def test_odd_but_valid_headers():
    write_header("m", b' {"__metadata__": null, "": ["U8", [], [0, 1]]}\n', b"\7")
    assert read("m")[""] == 7 and not problems("m")


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ({"a": entry(0, 3), "b": entry(2, 4)}, "overlap"),
        ({"a": entry(0, 4, "F32", [2])}, "do not fit"),
        ({"a": entry(0, 4, "Q9")}, "Q9"),
        ({"a": entry(0, 4, shape=[-4])}, "malformed"),
        (
            b'{"a":{"dtype":"I8","shape":[4],"data_offsets":[0,4]},"a":{"dtype":"U8","shape":[4],"data_offsets":[0,4]}}',
            "once",
        ),
    ],
)
def test_damage_is_named_and_stops_an_export(header, cause):
    write_header("m", header, bytes(4))
    assert cause in problems("m")
    refusal(convert, "m")


def test_a_cut_file_gives_its_whole_tensors():
    save_file(weights(), "m")
    os.truncate("m", os.path.getsize("m") - 9)
    assert "9 bytes" in problems("m") and "layers.2.fc.weight" in refusal(convert, "m")
    assert_same(convert("m", select=["embed"]), {"embed.weight": weights()["embed.weight"]})


def test_a_file_that_changes_or_vanishes_gives_no_stale_values():
    save_file(weights(), "m")
    tensor = open_checkpoint("m").tensors["head.bias"]
    save_file(weights(1), "m")
    assert "changed" in refusal(tensor.numpy)
    os.remove("m")
    assert "deleted" in refusal(tensor.numpy)


def test_reading_where_there_is_no_preadv(monkeypatch):
    monkeypatch.setattr(disk, "_read_at", disk._seek_and_read)
    save_file(weights(), "m")
    assert_same(read("m"), weights())
