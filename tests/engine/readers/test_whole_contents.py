"""A file lists all that it holds, in its true shapes, and nothing else."""

import pickle
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from helpers import assert_same, convert, problems, read, refusal
from samples import finish_gguf

from tensorloupe.engine import open_checkpoint

FIRST, SECOND = torch.arange(6.0).reshape(2, 3), torch.arange(12.0)
SAVERS = {
    **{
        f"protocol {n}": lambda tensor, file, n=n: pickle.dump({"w": tensor.numpy()}, file, protocol=n)
        for n in (0, 2, 5)
    },
    "torch": lambda tensor, file: torch.save({"w": tensor}, file, _use_new_zipfile_serialization=False),
    "numpy": lambda tensor, file: np.save(file, {"w": tensor.numpy()}),
}


def append(save):
    with Path("m").open("wb") as file:
        save(FIRST, file)
        end = file.tell()
        save(SECOND, file)
    return end


@pytest.mark.parametrize("writer", SAVERS)
def test_appended_objects_are_all_listed(writer):
    append(SAVERS[writer])
    assert not problems("m")
    assert_same(read("m"), {"0.w": FIRST, "1.w": SECOND})
    assert_same(convert("m"), {"0.w": FIRST, "1.w": SECOND})


def test_appended_arrays_are_all_listed():
    append(lambda tensor, file: np.save(file, tensor.numpy()))
    assert_same(convert("m"), {"0": FIRST, "1": SECOND})


@pytest.mark.parametrize("writer", ["protocol 2", "torch", "numpy"])
def test_an_appended_object_that_is_cut_short_refuses_the_export(writer):
    end = append(SAVERS[writer])
    Path("m").write_bytes(Path("m").read_bytes()[: end + 40])
    assert "appended" in refusal(convert, "m")
    assert_same({"w": next(iter(convert("m", select=["w"]).values()))}, {"w": FIRST})


@pytest.mark.parametrize("second", [SECOND, FIRST + 1])
def test_an_appended_zip_is_not_silently_lost(second):
    with Path("m").open("wb") as file:
        torch.save({"w": FIRST}, file)
        torch.save({"w": second}, file)
    assert "a further zip archive" in refusal(convert, "m")
    assert "clean copy" not in problems("m")
    assert_same(convert("m", select=["w"]), {"w": FIRST})


def test_a_wrapped_dict_without_arrays_is_not_a_tensor():
    np.savez("m.npz", w=FIRST.numpy(), empty={}, settings={"lr": 0.5})
    assert open_checkpoint("m.npz").values == {"settings.lr": 0.5}
    assert_same(convert("m.npz"), {"w": FIRST})


def write_flattened(values, kind, shape):
    writer = gguf.GGUFWriter("m.gguf", "sd1")
    writer.add_array("comfy.gguf.orig_shape.conv.weight", shape)
    writer.add_tensor("conv.weight", gguf.quantize(values, kind), raw_dtype=kind)
    finish_gguf(writer)


@pytest.mark.parametrize("kind", [gguf.GGMLQuantizationType.Q8_0, gguf.GGMLQuantizationType.F32])
def test_comfyuis_flattened_weights_have_their_true_shapes(kind):
    values = np.random.default_rng(0).random((9, 256), np.float32)
    write_flattened(values, kind, [16, 16, 3, 3])
    expected = torch.tensor(gguf.dequantize(gguf.quantize(values, kind), kind)).reshape(16, 16, 3, 3)
    assert_same(convert("m.gguf"), {"conv.weight": expected})
    write_flattened(values, kind, [16, 16, 3])
    assert "original shape" in refusal(convert, "m.gguf")
