"""TFLite, ONNX Runtime, ExecuTorch, OpenVINO and Core ML, against the values that each framework computes."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same, convert, problems, refusal, verdict
from samples import RUNTIMES

from tensorloupe.engine import check_health, check_operators, open_checkpoint, remap_checkpoint, scan_paths
from tensorloupe.engine.readers.common.module_paths import scope_in_name
from tensorloupe.engine.readers.common.protobuf import length_delimited as field

EXPECTED = {
    "model.tflite": "tflite",
    "model.ort": "ort",
    "model.xml": "openvino",
    "network.mlmodel": "network",
    "iOS16.mlpackage": "iOS16",
    "iOS18.mlpackage": "iOS18",
}
PTD = "_default_external_constant.ptd"
MODEL = "iOS16.mlpackage/Data/com.apple.CoreML/model.mlmodel"


@pytest.fixture(autouse=True)
def _samples(tmp_path, monkeypatch):
    shutil.copytree(RUNTIMES, tmp_path / "zoo", ignore=shutil.ignore_patterns("*.npz"))
    monkeypatch.chdir(tmp_path / "zoo")


def expected(name):
    return dict(np.load(RUNTIMES / f"{name}.npz"))


def replace(path, old, new):
    data = Path(path).read_bytes()
    assert old in data
    Path(path).write_bytes(data.replace(old, new))


def findings(path):
    result = verdict(path)
    return result.verdict, [finding.name for finding in result.findings]


@pytest.mark.parametrize("path", EXPECTED)
def test_every_weight_has_its_frameworks_values_in_order(path):
    checkpoint, exported = open_checkpoint(path), convert(path, dequantise=True)
    assert checkpoint.problems == () and verdict(path).verdict == "safe" and not check_health(checkpoint).unchecked
    for name, values in expected(EXPECTED[path]).items():
        weight = checkpoint.weights[name]
        np.testing.assert_allclose(weight.numpy(), values, rtol=1e-6, atol=1e-6, err_msg=name, strict=True)
        np.testing.assert_array_equal(weight.flat(3, 22), weight.numpy().reshape(-1)[3:22])
        np.testing.assert_array_equal(exported[name], weight.numpy())


@pytest.mark.parametrize("path", ["model.tflite", "model.xml", "network.mlmodel", "iOS18.mlpackage"])
def test_an_export_dequantises_what_cannot_travel_and_says_so(path):
    exported = convert(path)
    assert_same(exported, convert(path, dequantise=True))
    assert_same(exported, open_checkpoint(path).state_dict())
    assert not [name for name in exported if name.endswith(("scale", "scales", "zero_point"))]
    assert "Dequantised" in " ".join(remap_checkpoint(path).notes)


def test_a_scale_of_zero_is_no_scale():
    assert open_checkpoint("model.tflite").weights["rows"].numpy().tolist() == [0, 1, 2, 3]


def test_the_stored_form_is_kept():
    checkpoint = open_checkpoint("model.xml")
    stored, weight = checkpoint.tensors["u4"], checkpoint.weights["u4"]
    assert (stored.dtype, stored.shape, weight.scheme, weight.shape) == ("uint4", (4, 2, 8), "OpenVINO uint4", (4, 16))
    assert [part.name for part in weight.parts] == ["u4", "u4/scale", "u4/zero_point"]


@pytest.mark.parametrize("path", ["model.pte", "external.pte", PTD])
def test_executorch_constants_with_channels_last(path):
    found = [tensor.numpy().tolist() for tensor in open_checkpoint(path).tensors.values()]
    assert sorted(found, key=np.ndim) == [expected("executorch")[name].tolist() for name in ("0.bias", "0.weight")]
    assert verdict(path).verdict == "safe"


def test_the_four_bit_weights_of_an_xnnpack_delegate():
    checkpoint = open_checkpoint("xnnpack.pte")
    (weight,) = checkpoint.weights.values()
    np.testing.assert_allclose(weight.numpy(), expected("xnnpack")["weight"], rtol=2**-8)  # Its scales are bfloat16.
    layer = next(node for node in checkpoint.graph().all_nodes() if node.operator == "FullyConnected")
    assert weight.name in layer.inputs and checkpoint.details["delegates"] == {"XnnpackBackend": 1}


def test_the_weights_of_executorchs_quantised_operators():
    weights = {weight.scheme: weight.numpy() for weight in open_checkpoint("tables.pte").weights.values()}
    assert len(weights) == 3
    for dtype, values in expected("tables").items():
        np.testing.assert_allclose(weights[f"ExecuTorch {dtype}"], values, rtol=1e-6, strict=True)


def test_a_package_is_all_of_its_files():
    files = open_checkpoint("iOS16.mlpackage").model_files.entries
    assert [file.role for file in files] == ["weights"] * 3


def test_executorch_methods_and_operators():
    checkpoint = open_checkpoint("model.pte")
    assert checkpoint.metadata == {"get_max_seq_len": "128"}
    forward = checkpoint.details["methods"][0]
    assert "aten::relu.out" in [line.meaning for line in forward.instructions]
    assert checkpoint.graph().nodes[-1].outputs == checkpoint.graph().outputs
    assert "only a list" in refusal(check_operators, checkpoint)
    Path("kernels.yaml").write_text("- op: convolution.out\n- func: dim_order_ops::_clone_dim_order.out(Tensor self)")
    missing = check_operators(checkpoint, "kernels.yaml").missing_operators
    assert "aten::relu.out" in missing and "aten::convolution.out" not in missing


def test_executorch_data_files_that_are_missing_or_rivals():
    shutil.copy(PTD, "other.ptd")
    assert "each have weights" in refusal(convert, "external.pte")
    Path("other.ptd").rename("external.ptd")
    assert open_checkpoint("external.pte").files[1].name == "external.ptd"
    Path("external.ptd").unlink()
    Path(PTD).unlink()
    assert "no readable .ptd" in problems("external.pte") and verdict("external.pte").verdict == "unreadable"


def test_a_library_has_one_row_for_each_model():
    rows = {Path(row.path).name: row.verdict for row in scan_paths(".")}
    assert rows == dict.fromkeys(
        [*EXPECTED, "model.pte", "external.pte", "xnnpack.pte", "tables.pte", "sums.tflite"], "safe"
    ) | {"custom.tflite": "dangerous"}


@pytest.mark.parametrize(
    ("path", "format"),
    [
        ("model.bin", "openvino"),
        ("iOS16.mlpackage/Manifest.json", "coreml"),
        (MODEL, "coreml"),
        ("iOS16.mlpackage/Data/com.apple.CoreML/weights/weight.bin", "coreml"),
    ],
)
def test_any_file_of_a_model_opens_it(path, format):
    checkpoint = open_checkpoint(path)
    assert (checkpoint.format, checkpoint.problems) == (format, ())


def test_a_folder_as_optimum_saves_it():
    Path("m").mkdir()
    Path("m/config.json").write_text("{}")
    for suffix in (".xml", ".bin"):
        shutil.copy(f"model{suffix}", f"m/openvino_model{suffix}")
    assert_same(convert("m"), convert("model.xml"))
    assert verdict("m").verdict == "safe" and not open_checkpoint("m").unopened


@pytest.mark.parametrize(
    ("path", "old", "new", "name"),
    [
        ("model.xml", b'type="MatMul"', b'type="Secret"', "Secret"),
        ("model.ort", b"\6\0\0\0MatMul", b"\4\0\0\0PyOp\0\0", "PyOp"),  # A string starts with its length.
        ("model.pte", b"aten::relu", b"mine::relu", "mine::relu.out"),
        ("xnnpack.pte", b"XnnpackBackend", b"UnknownBackend", "delegate UnknownBackend"),
    ],
)
def test_custom_operators_and_delegates_are_shown(path, old, new, name):
    replace(path, old, new)
    assert findings(path) == ("unverified", [name])


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (field(500, field(1, field(1, b"a") + field(500, field(10, b"Mine")))), "custom layer Mine"),
        (field(555, field(10, b"Mine")), "custom model Mine"),
        (field(202, field(1, field(556, field(1, field(1, field(1, b"b.mlmodelc")))))), "linked model b.mlmodelc"),
    ],
)
def test_core_ml_code_is_shown_at_any_depth(content, name):
    Path("m").write_bytes(b"\x08\x04" + field(2, b"") + content)
    assert findings("m") == ("unverified", [name])


def test_the_weights_of_an_opaque_delegate_are_not_passed_over_in_silence():
    replace("xnnpack.pte", b"XnnpackBackend", b"UnknownBackend")
    assert "UnknownBackend" in str(check_health("xnnpack.pte").unchecked)
    assert "only as bytes" in " ".join(remap_checkpoint("xnnpack.pte").notes)


def test_nothing_reaches_outside_the_model():
    replace("model.xml", b"<net ", b'<!DOCTYPE net [<!ENTITY e SYSTEM "model.pte">]><net ')
    assert "DOCTYPE" in refusal(open_checkpoint, "model.xml")
    replace(MODEL, b"@model_path/weights/weight.bin", b"@model_path/../../../model.bin")
    assert "outside its folder" in problems("iOS16.mlpackage") and "outside" in refusal(convert, "iOS16.mlpackage")
    manifest = {"rootModelIdentifier": "a", "itemInfoEntries": {"a": {"path": "../../network.mlmodel"}}}
    Path("iOS18.mlpackage/Manifest.json").write_text(json.dumps(manifest))
    assert "outside its folder" in refusal(open_checkpoint, "iOS18.mlpackage")


@pytest.mark.parametrize(
    ("path", "data"),
    [("model.xml", "model.bin"), ("iOS16.mlpackage", MODEL.replace("model.mlmodel", "weights/weight.bin"))],
)
def test_weights_that_are_cut_short_missing_or_a_pointer(path, data):
    Path(data).write_bytes(Path(data).read_bytes()[:300])
    assert "cut short" in problems(path) and "cut short" in refusal(convert, path)
    Path(data).write_text("version https://git-lfs.github.com/spec/v1\nsize 5\n" + "#" * 900)
    assert "Git LFS pointer" in problems(path)
    Path(data).unlink()
    assert "missing" in problems(path) and verdict(path).verdict == "unreadable"


def test_the_branches_of_an_openvino_model_have_their_own_constants():
    checkpoint = open_checkpoint("model.xml")
    (choice,) = (node for node in checkpoint.graph().nodes if node.bodies)
    for number, body in enumerate(choice.bodies.values()):
        assert body.nodes[0].inputs == (body.inputs[1], f"bias{number}") and f"bias{number}" in checkpoint.tensors


def test_an_old_openvino_model_and_a_body():
    old = """<net version="7"><layers><layer id="0" name="x" type="Input"><output><port id="0"/></output></layer>
    <layer id="1" name="fc" type="FullyConnected" precision="FP16"><input><port id="0"/></input>
    <output><port id="1"/></output><blobs><weights offset="2" size="4"/></blobs></layer></layers>
    <edges><edge from-layer="0" from-port="0" to-layer="1" to-port="0"/></edges></net>"""
    Path("old.xml").write_text(old)
    Path("old.bin").write_bytes(np.arange(3, dtype="f2").tobytes())
    checkpoint = open_checkpoint("old.xml")
    assert checkpoint.tensors["fc/weights"].numpy().tolist() == [1, 2] and checkpoint.graph().outputs == ("fc",)
    body = old.replace('<net version="7">', "<body>").replace("</net>", "</body>").replace("FullyConnected", "Secret")
    Path("old.xml").write_text(old.replace("<blobs>", body + "<blobs>"))
    assert findings("old.xml") == ("unverified", ["Secret"])


def test_tflite_custom_and_flex_operators_in_a_loop():
    levels = {finding.name: finding.level for finding in verdict("custom.tflite").findings}
    assert levels == {"FlexWriteFile": "dangerous", "FlexErf": "unverified", "Mine": "unverified"}
    graph = open_checkpoint("custom.tflite").graph()
    assert list(graph.nodes[1].bodies) == ["condition", "body"] and graph.values["x"].shape == (None, 6)


def test_numbered_weights_are_named_after_their_layers():
    assert open_checkpoint("custom.tflite").recovered["arith.constant1"].name == "net.fc.weight"
    names = {recovered.name for recovered in open_checkpoint("model.pte").recovered.values()}
    assert names == {"convolution_0.weight", "convolution_0.bias"}


def test_a_tflite_model_with_labels_appended():
    with zipfile.ZipFile("model.tflite", "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    assert open_checkpoint("model.tflite").format == "tflite" and verdict("model.tflite").verdict == "safe"


@pytest.mark.parametrize(
    ("name", "scope"),
    [
        ("model/dense/Relu;model/dense/BiasAdd", ("model", "dense")),
        ("__module.layers.0.fc/aten::linear/MatMul", ("layers.0", "fc")),
        ("pkg.Net/torch.nn.modules.linear.Linear_fc_1;2", ("fc_1",)),
        ("Convert_12", None),
    ],
)
def test_scopes_in_names(name, scope):
    assert scope_in_name(name) == scope


def test_listing_imports_no_numpy():
    code = "import sys, tensorloupe.engine as e; [*map(e.open_checkpoint, sys.argv[1:])]"
    code += "; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, *EXPECTED, "xnnpack.pte"], check=True)


def test_the_options_of_core_ml_layers_are_shown_and_tell_them_apart():
    kinds = [0, 0, 4]  # These are two square roots and an exponential.
    ends = (field(2, b"x%d" % at) + field(3, b"x%d" % (at + 1)) for at in range(3))
    layers = (field(1, own + field(220, bytes([8, kind]))) for own, kind in zip(ends, kinds, strict=True))
    Path("m.mlmodel").write_bytes(b"\x08\x01" + field(2, b"") + field(500, b"".join(layers)))
    first, second, third = open_checkpoint("m.mlmodel").graph().nodes
    assert first.other_settings == second.other_settings != third.other_settings
    assert (first.attributes, third.attributes) == ({"type": "SQRT"}, {"type": "EXP"})


def test_the_options_of_tflite_operators_are_shown():
    forward, backward, forward_again = open_checkpoint("sums.tflite").graph().nodes
    assert forward.attributes == forward_again.attributes == {"exclusive": True, "reverse": False}
    assert backward.attributes == {"exclusive": True, "reverse": True}


@pytest.mark.parametrize(("path", "data"), [("model.xml", "model.bin"), ("xnnpack.pte", "xnnpack.pte"), (PTD, PTD)])
def test_bytes_after_the_last_weight_are_reported(path, data):
    Path(data).write_bytes(Path(data).read_bytes() + b"more")
    assert "trailing byte" in problems(path) and verdict(path).verdict == "unverified"
