"""What the scan cannot follow is never safe, and honest files stay quiet."""

import bz2
import gzip
import io
import json
import lzma
import os
import pickle
import pickletools
import random
import struct
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import cloudpickle
import gguf
import numpy as np
import onnx
import pytest
import samples
import torch
from fuzz.differential import CALL, ODD_PREFIXES, counted, write_model
from helpers import Calls, verdict, weights, write_header

from tensorloupe.engine.locate.model import LocatedModel
from tensorloupe.engine.places.disk import DiskPath
from tensorloupe.engine.readers import registry
from tensorloupe.engine.readers.common import limits
from tensorloupe.engine.readers.format import Format
from tensorloupe.engine.readers.pickles import machine
from tensorloupe.engine.readers.pickles.nodes import Pickle
from tensorloupe.engine.scan import compression, second_opinion, streams
from tensorloupe.engine.scan.scanning import scan_model, try_open

MKDIR = b"cos\nmkdir\n(Vran\ntR"
LONG_INTEGER = ODD_PREFIXES["a long integer"]
HIDDEN_CALL = LONG_INTEGER + b"cmy-module\nname\n" + MKDIR + b"."


def beside_weights(files):
    write_model("m")
    for name, content in files.items():
        Path("m", name).parent.mkdir(parents=True, exist_ok=True)
        Path("m", name).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    model = LocatedModel(DiskPath("m"), DiskPath("m/model.safetensors"), is_folder=True)
    return scan_model(model, try_open(model))


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def array_file(descr, data, shape=(1,)):
    header = repr({"descr": descr, "fortran_order": False, "shape": shape}).encode() + b"\n"
    return counted(b"\x93NUMPY\1\0", "H", header) + data


STORAGE_NAMED_X = b"(Vstorage\nctorch\nFloatStorage\nVx.npy\nVcpu\nK\1tQ."
PLACES = {
    "pytorch_model.bin": HIDDEN_CALL,
    "README.md": HIDDEN_CALL,
    "._pytorch_model.bin": HIDDEN_CALL,
    ".hidden/deep/x": HIDDEN_CALL,
    "late.bin": b"N." * 500 + HIDDEN_CALL,
    "member.zip": zipped({"notes": HIDDEN_CALL}),
    "bookkeeping.zip": zipped({"m/data.pkl": b"}.", "m/version": HIDDEN_CALL}),
    "storage.npz": zipped({"m/data.pkl": STORAGE_NAMED_X, "m/data/x.npy": array_file("|O", HIDDEN_CALL)}),
    "spelled.npy": array_file("object", HIDDEN_CALL),
    "many-axes.npy": array_file("|O", HIDDEN_CALL, (1,) * 40),
    "x.gz": gzip.compress(HIDDEN_CALL),
    "two-members.gz": gzip.compress(LONG_INTEGER) + gzip.compress(HIDDEN_CALL),
    "wrong-checksum.gz": gzip.compress(HIDDEN_CALL + bytes(50_000))[:-8] + bytes(8),
    "x.z": zlib.compress(HIDDEN_CALL),
    "x.bz2": bz2.compress(LONG_INTEGER) + bz2.compress(HIDDEN_CALL),
    "x.xz": lzma.compress(HIDDEN_CALL),
    "x.lzma": lzma.compress(HIDDEN_CALL, lzma.FORMAT_ALONE),
    "out-of-band": b"\x80\5\x97" + HIDDEN_CALL,
    "state-only": b"c__main__\nx\n}V__setstate__\ncos\nmkdir\nsbVran\nb.",
}


@pytest.mark.parametrize("name", PLACES)
def test_a_call_behind_an_oddity_is_found_in(name):
    assert beside_weights({name: PLACES[name]}).verdict == "dangerous" and not Path("ran").exists()


@pytest.mark.parametrize("oddity", ODD_PREFIXES)
@pytest.mark.parametrize("number", range(5))
def test_each_pickle_of_the_old_format(number, oddity):
    parts = [pickle.dumps(part, 2) for part in (0x1950A86A20F9469CFC6C, 1001, {}, {}, [])]
    parts[number] = parts[number][:-1] + b"(" + ODD_PREFIXES[oddity] + CALL + b"1."
    Path("m.pt").write_bytes(b"".join(parts))
    assert verdict("m.pt").verdict != "safe"


def test_the_old_formats_storages_are_no_pickle():
    for count in range(1, 256):
        torch.save({"w": torch.zeros(count)}, f"m{count}.pt", _use_new_zipfile_serialization=False)
        assert verdict(f"m{count}.pt").findings == ()


def test_safetensors_whose_length_field_starts_a_pickle():
    data = b"\n0" + MKDIR + b"."
    header = {"__metadata__": {"x": "V" * 3000}, "w": {"dtype": "U8", "shape": [21], "data_offsets": [0, 21]}}
    write_header("m", json.dumps(header).encode().ljust(0x08008B), data)
    assert (verdict("m").format, verdict("m").problems, verdict("m").verdict) == ("safetensors", (), "dangerous")


@pytest.mark.parametrize(
    "data",
    [
        b"N0" * 600 + CALL,  # too many opcodes
        b"N." * 30 + CALL,  # too many pickles
        b"Np99999999999\n" + CALL,
        b"csome\ntext\nVname\n\x93)R",  # a name that is computed
        b"Vos\nq\0." + b"h\0Vmkdir\n\x93)R.",  # the memo of an earlier pickle
        b"cunittest.__main__\nx\n.",  # an import that is a program
        gzip.compress(counted(b"B", "I", bytes(200_000)) + CALL),  # beyond what is unpacked
        b"\x04\x22\x4d\x18 LZ4",
        zipped({"inner.zip": zipped({"a": CALL})[:-1].replace(b"PK\1\2", b"PK\0\0")}),
    ],
    ids=range(9),
)
def test_where_the_scan_stops_it_does_not_say_safe(data, monkeypatch):
    monkeypatch.setattr(limits, "PICKLE_OPCODES", 1000)
    monkeypatch.setattr(streams, "MOST_PICKLES", 20)
    monkeypatch.setattr(compression, "MOST_UNPACKED", 100_000)
    assert beside_weights({"notes": data}).verdict in ("unverified", "unreadable")


@pytest.mark.parametrize("padding", [b"", counted(b"B", "I", bytes(100_000))], ids=["near", "far"])
def test_picklescan_reads_what_our_machine_refuses(padding, monkeypatch):
    assert set(second_opinion.OPCODES) == {ord(opcode.code) for opcode in pickletools.opcodes}
    monkeypatch.setattr(machine, "run", lambda source, start, end: Pickle(source, start, error="refused"))
    result = beside_weights({"notes": padding + HIDDEN_CALL})
    assert (result.verdict, result.second_opinion) == ("unverified", "picklescan objects to os.mkdir.")


def test_safetensors_needs_no_picklescan():
    beside_weights({"labels.txt": b"cat\ndog\n."})
    script = "import sys, tensorloupe.engine as e; list(e.scan_paths('m')); sys.exit('picklescan' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"cat\ndog\n.",
        b"cat\ndog\ncar\ntruck\nbird\n",
        b"cat\ndog\ncar\nbus\nairplane\n",
        b"cos\nsystem\n.",
        b"(c) The authors\nAll rights reserved\n",
        b"x^2 + y^2\n",
        b"int main()\n{\n}\n",
        gzip.compress(b"2024" * 200),
        b"\0\5\x16\7\0\2\0\0Mac OS X        " + bytes(100),
        b"\x89PNG\r\n\x1a\n" + bytes(100),
        gzip.compress(b"#version: 0.2\ni n\n"),
        array_file("|u1", HIDDEN_CALL, (len(HIDDEN_CALL),)),
    ],
    ids=range(13),
)
def test_honest_side_files_are_quiet(content):
    result = beside_weights({"labels": content, "._model.safetensors": b"\0\5\x16\7", ".git/x": HIDDEN_CALL})
    assert (result.findings, result.not_inspected, result.second_opinion) == ((), (), None)


@pytest.mark.parametrize("low", [b"(", b"X", b"P", b"c", b"V", b"N", b"]", b"x", b"\x80", b"\x82", b"\x8b", b"\x95"])
def test_safetensors_of_any_header_length_is_quiet(low):
    data = random.Random(0).randbytes(2000)
    header = b'{"encoder.block.0.weight":{"dtype":"U8","shape":[2000],"data_offsets":[0,2000]}}'
    for high in range(1, 256):
        write_header(f"m{high}", header.ljust(struct.unpack("<H", low + bytes([high]))[0]), data)
        assert verdict(f"m{high}").findings == ()


@pytest.mark.parametrize(
    ("name", "config", "named"),
    [
        ("tokenizer_config.json", {"auto_map": {"AutoTokenizer": ["a/b--t.T", None]}}, "auto_map"),
        ("vision/preprocessor_config.json", {"inner": {"auto_map": {"AutoProcessor": "p.P"}}}, "auto_map"),
        ("config.json", {"custom_pipelines": {"x": {"impl": "a/b--p.P"}}}, "custom_pipelines"),
        ("config.json", {"attn_implementation": "someone/kernel"}, "someone/kernel"),
        ("adapter_config.json", {"auto_mapping": {"parent_library": "mine.net"}}, "mine.net"),
        ("modules.json", [{"type": "sentence_transformers_x.Net"}], "sentence_transformers_x.Net"),
        ("2_Dense/config.json", {"activation_function": "mine.act"}, "mine.act"),
        ("router_config.json", {"types": {"query": "mine.Net"}}, "mine.Net"),
        ("model_index.json", {"unet": ["my_unet", "Net"]}, "my_unet.Net"),
        ("model_index.json", {"_class_name": ["pipeline", "Mine"]}, "pipeline.Mine"),
        ("x_config.json", b'{"auto\\u005fmap": ["a"]}', "auto_map"),
        ("x_config.json", b"[" * 100_000, "x_config.json"),
        ("vocab.json", {"auto_map": 7}, None),
        ("config.json", {"auto_map": {}, "activation_function": "gelu_new", "label2id": {"auto_map": 1}}, None),
        ("adapter_config.json", {"auto_mapping": {"parent_library": "transformers.models.bert.modeling_bert"}}, None),
        ("modules.json", [{"type": "sentence_transformers.models.Pooling"}], None),
        ("2_Dense/config.json", {"activation_function": "torch.nn.modules.activation.Tanh"}, None),
        ("model_index.json", {"safety_checker": ["stable_diffusion", "Checker"], "x": [None, None]}, None),
    ],
    ids=range(18),
)
def test_code_that_a_config_names(name, config, named):
    findings = [(finding.level, finding.name) for finding in beside_weights({name: config}).findings]
    assert findings == ([("unverified", named)] if named else [])


def test_a_format_without_an_inspection_is_unverified(monkeypatch):
    readable = [format for format in registry.BUILT_IN if format.name != "unsupported"]
    assert all(type(format).inspect is not Format.inspect for format in readable)
    monkeypatch.setattr(type(registry.named("safetensors")), "inspect", Format.inspect)
    assert beside_weights({}).verdict == "unverified"


@pytest.mark.parametrize(
    ("template", "expected"),
    [("{{ messages[0].content | trim }}", "safe"), ("{{ messages.__class__.__name__ }}", "unverified")],
)
def test_a_chat_template(template, expected):
    writer = gguf.GGUFWriter("m.gguf", "llama")
    writer.add_chat_template(template)
    writer.add_tensor("w", np.ones(8, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert verdict("m.gguf").verdict == expected


def test_an_onnx_operator_that_calls_python():
    model = samples.onnx_model(17)
    model.graph.node.append(onnx.helper.make_node("PyOp", [], ["z"], domain="mine", module="m", class_name="C"))
    onnx.save(model, "m.onnx")
    assert [finding.name for finding in verdict("m.onnx").findings] == ["mine.PyOp"]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (torch.nn.Linear(1, 1).forward, "unverified"),
        (lambda: None, "dangerous"),
        (Calls(type(torch.nn.Identity().forward), os.mkdir, "ran"), "dangerous"),
        (Calls(map, cloudpickle.cloudpickle._builtin_type, ["CodeType"]), "dangerous"),
    ],
)
def test_cloudpickles_bound_method_holds_no_code(value, expected):
    torch.save({"model": weights(), "hook": value}, "m.pkl", pickle_module=cloudpickle)
    assert verdict("m.pkl").verdict == expected
