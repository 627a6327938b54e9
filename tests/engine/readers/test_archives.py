import base64
import gzip
import io
import json
import os
import pickle
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest
import torch
import transformers
from helpers import assert_same, convert, refusal, small_vit, values, verdict, weights, write_model

from tensorloupe.engine import copy_checkpoint, open_checkpoint, scan_paths


class Shell:
    def __reduce__(self):
        return os.system, ("true",)


def saved(value):
    buffer = io.BytesIO()
    torch.save(value, buffer)
    return buffer.getvalue()


def write_tar(path, members, mode="w"):
    with tarfile.open(path, mode) as archive:
        for name, data in members:
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return path


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members:
            archive.writestr(name, data)
    return path


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_a_packed_model_folder_opens_scans_and_exports_as_the_folder_would(kind):
    model = small_vit()
    model.save_pretrained("vit", max_shard_size="10KB")
    Path("vit/README.md").write_text("A model.")
    archive = Path(shutil.make_archive("downloads/vit", kind, ".", "vit"))
    [entry] = scan_paths("downloads")
    assert (entry.verdict, entry.format, entry.size) == ("safe", "safetensors", archive.stat().st_size)
    convert(archive, target="out")
    assert Path("out/README.md").read_text() == "A model."
    assert_same(type(model).from_pretrained("out").state_dict(), model.state_dict())
    assert [path.name for path in copy_checkpoint(archive, "copied")] == [archive.name]


def test_gzip_around_one_file():
    Path("model.pt.gz").write_bytes(gzip.compress(saved(weights())))
    assert_same(values(open_checkpoint("model.pt.gz")), weights())
    assert [entry.verdict for entry in scan_paths(".")] == ["safe"]
    Path("cut.pt.gz").write_bytes(Path("model.pt.gz").read_bytes()[:-30])
    assert "cut short" in refusal(open_checkpoint, "cut.pt.gz")


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("nemo.collections.asr.modules.ConformerEncoder", "safe"),
        ('"\\x6fs.system"', "dangerous"),
        ("own.Encoder", "unverified"),
        ("[", "unverified"),
    ],
)
@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_nemo_is_judged_by_what_its_config_calls(target, expected, mode):
    config = f"encoder:\n  _target_: {target}\n".encode()
    write_tar("m.nemo", [("./model_config.yaml", config), ("./model_weights.ckpt", saved(weights()))], mode)
    assert_same(values(open_checkpoint("m.nemo")), weights())
    assert verdict("m.nemo").verdict == expected
    write_model("folder", {"m.nemo": Path("m.nemo").read_bytes()})
    assert verdict("folder").verdict == expected


def test_an_archive_beside_the_weights_that_does_not_open_is_named():
    write_zip("both.zip", [("a/model.pt", saved(weights())), ("b/model.pt", saved(weights()))])
    write_model("folder", {"both.zip": Path("both.zip").read_bytes()})
    assert verdict("folder").not_inspected == ("both.zip",)


@pytest.mark.parametrize("fault", ["cut", "bad header"])
def test_a_tar_that_loses_whole_members_is_not_whole(fault):
    data = Path(write_tar("m.tar", [("model.pt", saved(weights())), ("config.json", b"{}")])).read_bytes()
    at = data.index(b"config.json")
    Path("m.tar").write_bytes(data[:at] if fault == "cut" else data.replace(b"config.json", b"config.jsoo"))
    assert verdict("m.tar").verdict == "unreadable" and "may be missing" in refusal(convert, "m.tar")


@pytest.mark.parametrize(("setting", "expected"), [({"rate": 1}, "safe"), (Shell(), "dangerous")])
def test_stable_baselines_opens_its_policy_and_its_settings_are_scanned(setting, expected):
    data = json.dumps({"schedule": {":serialized:": base64.b64encode(pickle.dumps(setting)).decode()}})
    others = [(name, saved({})) for name in ("policy.optimizer.pth", "pytorch_variables.pth")]
    write_zip("ppo.zip", [("data", data), ("policy.pth", saved(weights())), *others])
    assert_same(values(open_checkpoint("ppo.zip")), weights())
    assert verdict("ppo.zip").verdict == expected


@pytest.mark.parametrize("name", ["../outside.pt", "/etc/outside.pt", "C:\\outside.pt", "model.pt"])
@pytest.mark.parametrize("write", [write_tar, write_zip])
def test_a_member_that_leads_out_or_repeats_refuses_the_export_and_is_still_scanned(name, write):
    write("m.pack", [("model.pt", saved(weights())), (name, saved(Shell()))])
    assert [problem.kind for problem in open_checkpoint("m.pack").problems] == ["ambiguous"]
    assert verdict("m.pack").verdict == "dangerous"
    assert "Pack the model again" in refusal(convert, "m.pack")


def test_code_anywhere_in_any_layer_counts():
    inner = Path(write_tar("inner.tar.gz", [("model.pt", saved(weights()))], "w:gz")).read_bytes()
    write_zip("outer.zip", [("inner.tar.gz", inner), ("tools/run.py", "")])
    [entry] = scan_paths("outer.zip")
    assert [finding.where for finding in entry.findings] == ["outer.zip › tools/run.py"]


def test_archives_of_other_things_are_passed_over_and_explained():
    write_zip("photos.zip", [("a.jpg", "x"), ("setup.bin", "x")])
    write_zip("two.zip", [("a.pt", saved(weights())), ("b.pt", saved(weights(1)))])
    assert [entry.name for entry in scan_paths(".")] == ["two.zip"]
    assert "several models (a.pt, b.pt)" in refusal(open_checkpoint, "two.zip")
    data = saved(weights())
    for _ in range(6):
        data = gzip.compress(data)
    Path("deep.pt.gz").write_bytes(data)
    assert "archives within archives" in refusal(open_checkpoint, "deep.pt.gz")


def test_a_backup_in_a_model_s_folder_does_not_stop_it_from_being_one_model():
    transformers.BertConfig().save_pretrained("model")
    torch.save(weights(), "model/pytorch_model.bin")
    write_tar("model/parakeet.nemo", [("model_weights.ckpt", saved(weights(1)))])
    assert_same(values(open_checkpoint("model")), weights())


@pytest.mark.parametrize(
    ("name", "data", "framework"),
    [
        ("orbax/_CHECKPOINT_METADATA", b"{}", "Orbax"),
        ("m.mlmodelc/coremldata.bin", b"\xf6\x01", "compiled Core ML"),
        ("m.params", b"\x12\x01" + bytes(6) + b"\x07" * 20, "MXNet"),
        ("m.param", b"7767517\n2 2\nInput in 0 1 in\n", "ncnn"),
        ("m.caffemodel", b"\x0a\x05LeNet\xa2\x06\x03abc", "Caffe"),
        ("m.pdiparams", bytes(16) + b"\x06\0\0\0\x08\x05\x10\x03", "PaddlePaddle"),
        ("m.engine", b"ftrt" + bytes(40), "TensorRT"),
    ],
)
def test_formats_without_a_reader_are_named_as_sound(name, data, framework):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(data)
    message = refusal(open_checkpoint, Path(name).parts[0])
    assert framework in message and "not supported" in message
