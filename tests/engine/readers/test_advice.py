"""A sound file is not called damaged, and each remedy works when it is followed."""

import pickle
import re
import struct
import zipfile
from pathlib import Path

import framework_files
import gguf
import numpy as np
import onnx
import pytest
import samples
import torch
from helpers import assert_same, convert, problems, refusal, weights, write_header
from safetensors.torch import save_file
from samples import finish_gguf

from tensorloupe.engine import TensorloupeError, open_checkpoint

GOOD = torch.ones(2)


def assert_not_blamed(message):
    assert not re.search("damaged|download|sound copy", message, re.IGNORECASE)


def converted_as_advised(path, name, **options):
    """Convert with the value that the refusal gives for one option."""
    with pytest.raises(TensorloupeError) as caught:
        convert(path, **options)
    (value,) = (option.value for option in caught.value.options if option.name == name)
    return convert(path, **{name: [value]})


def replace_bytes(path, old, new):
    data = Path(path).read_bytes()
    assert data.count(old) == 1
    Path(path).write_bytes(data.replace(old, new))


def rewrite_pickle(path, old, new):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data.replace(old, new, 1) if name.endswith("data.pkl") else data)


def write_gguf(path):
    writer = gguf.GGUFWriter(path, "test")
    writer.add_tensor("good", GOOD.numpy())
    writer.add_tensor("novel", np.ones(4, np.float16))
    finish_gguf(writer)


def novel_gguf(path):
    write_gguf(path)
    replace_bytes(path, b"novel" + struct.pack("<IQI", 1, 4, 1), b"novel" + struct.pack("<IQI", 1, 4, 200))


def novel_safetensors(path):
    good = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}
    novel = {"dtype": "F3", "shape": [8], "data_offsets": [8, 11]}
    write_header(path, {"good": good, "novel": novel}, GOOD.numpy().tobytes() + bytes(3))


def novel_onnx(path):
    novel = onnx.TensorProto(name="novel", data_type=99, dims=[4], raw_data=bytes(4))
    graph = onnx.helper.make_graph([], "g", [], [], [onnx.numpy_helper.from_array(GOOD.numpy(), "good"), novel])
    Path(path).write_bytes(onnx.helper.make_model(graph).SerializeToString())


def novel_torch(path):
    torch.save({"state_dict": {"good": GOOD, "novel": GOOD.half()}}, path)
    rewrite_pickle(path, b"HalfStorage", b"NovelStorage")


@pytest.mark.parametrize("write", [novel_gguf, novel_safetensors, novel_onnx, novel_torch])
def test_a_type_that_is_not_known_is_not_damage(write):
    write("m")
    assert "not known" in problems("m")
    assert_not_blamed(problems("m"))
    assert_same(converted_as_advised("m", "drop"), {"good": GOOD})


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [(b"GGUF\3", b"GGUF\4", "version 4"), (b"architecture\x08", b"architecture\x20", "metadata type 32")],
)
def test_a_newer_gguf_is_not_damage(old, new, words):
    write_gguf("m")
    replace_bytes("m", old, new)
    assert words in refusal(open_checkpoint, "m")
    assert_not_blamed(refusal(open_checkpoint, "m"))


def test_an_old_torch_file_with_a_storage_that_is_not_known_is_not_damage():
    torch.save(GOOD, "m", _use_new_zipfile_serialization=False)
    replace_bytes("m", b"FloatStorage", b"NovelStorage")
    assert "novel is not known" in refusal(open_checkpoint, "m")
    assert_not_blamed(refusal(open_checkpoint, "m"))


def test_a_newer_pickle_is_not_damage():
    Path("m.pkl").write_bytes(b"\x80\x06" + pickle.dumps({}, 5)[2:])
    torch.save(GOOD, "m.pt")
    rewrite_pickle("m.pt", b"\x80\x02", b"\x80\x06")
    for path in ("m.pkl", "m.pt"):
        assert "protocol 6 is not known" in refusal(open_checkpoint, path)
        assert_not_blamed(refusal(open_checkpoint, path))


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("notes.xml", b'<?xml version="1.0"?><notes/>', "an XML document"),
        ("metadata.json", b'{"version": 3}', "JSON, not a model"),
        ("notes.txt", b"to do", "a line of text"),
        ("m.bin", bytes(range(200, 250)), "not a model in any format"),
    ],
)
def test_another_kind_of_file_is_not_damage(name, data, words):
    Path(name).write_bytes(data)
    assert words in refusal(open_checkpoint, name)
    assert_not_blamed(refusal(open_checkpoint, name))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf_16_is_called_that(encoding):
    recipe = 'version = 1\n[rename]\n"good" = "better"\n'
    for name in ("m.safetensors", "recipe.toml"):
        Path(name).write_text(recipe, encoding)
    assert "UTF-16 text" in refusal(open_checkpoint, "m.safetensors")
    save_file({"good": GOOD}, "m.safetensors")
    assert "UTF-16 text. Save it as UTF-8" in refusal(convert, "m.safetensors", "recipe.toml")
    Path("recipe.toml").write_text(recipe, "utf-8-sig")
    assert_same(convert("m.safetensors", "recipe.toml"), {"better": GOOD})


def test_the_whole_tensors_of_a_cut_file_export_as_advised():
    save_file({"a": GOOD, "b": torch.ones(2)}, "m.safetensors")
    Path("m.safetensors").write_bytes(Path("m.safetensors").read_bytes()[:-2])
    assert_same(converted_as_advised("m.safetensors", "drop"), {"a": GOOD})


def test_tensors_without_values_are_dropped_as_advised():
    torch.save({"model": {"good": GOOD, "lazy.weight": torch.empty(2, device="meta")}}, "m.pt")
    assert_same(converted_as_advised("m.pt", "drop"), {"good": GOOD})


def test_a_prefix_that_is_no_container_is_selected_as_advised():
    save_file(weights(), "m.safetensors")
    assert list(converted_as_advised("m.safetensors", "select", root="head")) == ["head.bias"]


@pytest.mark.parametrize("save", [torch.save, save_file])
def test_an_export_is_a_clean_copy_of_a_file_with_trailing_bytes(save):
    save(weights(), "m", **({"_use_new_zipfile_serialization": False} if save is torch.save else {}))
    Path("m").write_bytes(Path("m").read_bytes() + b"junk")
    assert "clean copy" in problems("m")
    assert_same(convert("m"), weights())
    assert not problems("out.safetensors")


@pytest.mark.parametrize("path", ["saved_model", "m.onnx"])
def test_a_pointer_in_place_of_a_file_of_weights_is_named(path):
    framework_files.copy("saved_model")
    onnx.save(samples.onnx_model(), "m.onnx", save_as_external_data=True, location="m.data")
    for data in (Path("m.data"), *Path("saved_model/variables").glob("*.data-*")):
        data.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 5000\n")
    assert "git lfs pull" in problems(path)
