import os
import zipfile
from pathlib import Path

import gguf
import numpy as np
import pytest
from helpers import convert, problems, read, refusal
from samples import write_gguf

from tensorloupe.engine import open_checkpoint

Kind = gguf.GGMLQuantizationType


@pytest.mark.parametrize("order", list(gguf.GGUFEndian))
def test_metadata_in_either_byte_order(order):
    def fill(writer):
        writer.add_token_list([f"tök{n}" for n in range(9000)])
        writer.add_token_scores([n / 2 for n in range(9000)])
        writer.add_chat_template("{{ a }}\n")
        writer.add_array("nested", [[1, 2], [3]])

    write_gguf("m", {"w": np.arange(6, dtype="f4").reshape(2, 3)}, fill, endianess=order)
    checkpoint = open_checkpoint("m")
    tokens = checkpoint.metadata["tokenizer.ggml.tokens"]
    assert (len(tokens), tokens[-1], tokens[5000:5002]) == (9000, "tök8999", ["tök5000", "tök5001"])
    assert (checkpoint.metadata["tokenizer.ggml.scores"][3], checkpoint.metadata["nested"]) == (1.5, [[1, 2], [3]])
    assert checkpoint.sections[0].texts["tokenizer.chat_template"].read(99) == "{{ a }}\n"
    assert convert("m")["w"].tolist() == [[0, 1, 2], [3, 4, 5]]


def test_split_files():
    write_gguf(Path("m.gguf"), {name: np.ones(8, "f4") for name in "abc"}, split_max_tensors=2)
    assert list(read("m-00002-of-00002.gguf")) == ["a", "b", "c"]
    os.rename("m-00001-of-00002.gguf", "renamed.gguf")
    assert "m-00001-of-00002.gguf" in problems("m-00002-of-00002.gguf")
    assert "one part" in refusal(convert, "renamed.gguf")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_numpy_arrays(save):
    random = np.random.default_rng(0)
    codes = ("<f2", ">f4", ">c8", "<i8", ">u2", "?", "<M8[s]")
    arrays = {
        f"a/{n}": np.asarray(random.integers(0, 9, (3, 4, 5)).astype(code), order="CF"[n % 2])
        for n, code in enumerate(codes)
    }
    save("m.npz", **arrays, scalar=np.float32(2), words=np.array(["a"]))
    tensors = open_checkpoint("m.npz").tensors
    for name, array in arrays.items():
        np.testing.assert_array_equal(tensors[name].numpy(), array.astype(tensors[name].dtype))
    assert (tensors["scalar"].shape, tensors["words"].dtype) == ((), "string") and "words" in refusal(convert, "m.npz")


def test_a_dict_saved_as_npy():
    np.save("m.npy", {"conv": {"w": np.ones(3)}})
    assert list(read("m.npy")) == ["conv.w"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m.bin", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 346293852\n", "346 MB"),
        ("m.bin", b"\xef\xbb\xbf\n<!doctype html><title>Quota exceeded</title>", "Quota exceeded"),
        ("m.bin", b'{"error": "Invalid username or password."}', "Invalid username"),
        ("m.bin", b"Entry not found", "Entry not found"),
        ("m.bin", b"", "empty"),
        ("m.bin", bytes(9000), "zeros"),
        ("m.bin", b"7z\xbc\xaf\x27\x1c" + bytes(99), "7-Zip"),
        ("m.h5", b"\x89HDF\r\n\x1a\n" + bytes(99), "HDF5 structure is damaged"),
        ("m.data-00000-of-00001", b"\x01\xff" * 9, ".index file is missing"),
        ("m.msgpack", b"\x81\xa6params\x80", "Flax"),
    ],
)
def test_what_a_file_really_is(name, content, cause):
    Path(name).write_bytes(content)
    message = refusal(open_checkpoint, name)
    assert cause in message and message.startswith(name)


@pytest.mark.parametrize(
    ("member", "cause"),
    [("x/model.safetensors", "m/x/model.safetensors: this is not a model"), ("a.txt", "no model in it (a.txt)")],
)
def test_what_a_zip_really_is(member, cause):
    with zipfile.ZipFile("m", "w") as archive:
        archive.writestr(member, "x")
    assert cause in refusal(open_checkpoint, "m")
