import shutil
from pathlib import Path

import google_crc32c
import msgspec
import numpy as np
import pytest
from framework_files import FOLDER, assert_values, copy, expected
from helpers import convert, load, names_below, problems, refusal, verdict, write_files

from tensorloupe.engine import Diagram, View, check_health, compare, copy_checkpoint, open_checkpoint
from tensorloupe.engine.core.sources.base import Memory
from tensorloupe.engine.core.sources.crc32c import Crc32cRange
from tensorloupe.engine.readers.common.protobuf import length_delimited

DATA = "sliced.ckpt.data-00000-of-00001"


@pytest.mark.parametrize("file", ["sliced.ckpt", "sliced.ckpt.index", "sliced.ckpt.meta", DATA, "version1.ckpt"])
def test_a_checkpoint_opens_by_any_of_its_names_with_its_slices_joined(file):
    checkpoint = open_checkpoint(FOLDER / file)
    name = file.partition(".")[0]
    assert not checkpoint.problems and checkpoint.tensors["beta1_power"].role == "optimiser"
    assert_values(checkpoint.tensors, name)
    convert(FOLDER / file)
    assert load("out.safetensors").keys() == {"rows", "columns", "counts"}


def test_a_checkpoint_s_damage_is_named():
    copy("sliced.ckpt.*")
    sound = Path(DATA).read_bytes()
    Path(DATA).write_bytes(sound.replace(expected("sliced")["rows"][0].tobytes(), bytes(8)))
    assert "checksum of rows is wrong" in refusal(convert, "sliced.ckpt")
    Path(DATA).write_bytes(sound[:-5])
    assert "cut short by 5 bytes" in str(problems("sliced.ckpt"))
    Path(DATA).unlink()
    assert "data file is missing" in refusal(convert, "sliced.ckpt")


def test_checksums_of_neighbouring_ranges_combine():
    first, second = b"123", bytes(range(256)) * 41
    combined = Crc32cRange(Memory(b""), 0, 0, 0).combine(*map(google_crc32c.value, (first, second)), len(second))
    assert combined == google_crc32c.value(first + second)


def test_a_saved_model_has_its_variables_own_names_and_its_functions():
    checkpoint = open_checkpoint(FOLDER / "saved_model")
    assert_values({own: checkpoint.tensors[name] for name, own in checkpoint.own_names.items()}, "keras2")
    graph = checkpoint.graph()
    assert graph.inputs == ("x",) and graph.values["x"].shape == (None, 4)
    assert [node.is_aside for node in graph.nodes if node.operator.endswith("PartitionedCall")] == [False, True, True]
    assert not any(step.node.is_aside for step in Diagram(checkpoint).root.steps)
    assert "MatMul" in {node.operator for node in graph.all_nodes()} - {node.operator for node in graph.nodes}
    weights = {name for name, tensor in checkpoint.tensors.items() if tensor.role == "weight"}
    assert weights <= {name for node in graph.nodes for name in node.inputs}
    assert verdict(FOLDER / "saved_model").findings == ()


def test_a_saved_model_is_drawn_as_its_layers_without_the_calls_around_them():
    diagram = Diagram(open_checkpoint(FOLDER / "saved_model"))
    drawing = diagram.draw()
    assert [frame.label for frame in drawing.frames] == ["inner", "shared"]
    assert [box.label for box in drawing.boxes][:2] == ["x", "hidden"]
    assert not [box.label for box in drawing.boxes if "Call" in box.label or "Identity" in box.label]
    assert [edge.source.label for edge in drawing.edges if edge.target.kind == "output"] == ["AddV2"]
    assert set(map(id, diagram.graph.nodes)) <= set(map(id, diagram.root.nodes))
    assert "StatefulPartitionedCall" in {box.label for box in diagram.draw(View(is_flat=True)).boxes}


def test_a_checkpoints_own_bookkeeping_is_no_gap_in_health_or_comparison():
    assert not check_health(FOLDER / "saved_model").unchecked
    assert not compare(FOLDER / "saved_model", FOLDER / "saved_model").differs


def test_a_saved_model_without_its_variables_is_not_whole():
    copy("saved_model")
    shutil.rmtree("saved_model/variables")
    assert "variables are missing" in refusal(convert, "saved_model")


def test_a_copy_of_a_saved_model_has_its_assets():
    copy("saved_model")
    write_files("saved_model", {"assets/vocabulary.txt": "word"})
    copy_checkpoint(open_checkpoint("saved_model"), "copied")
    assert names_below("copied") == names_below("saved_model")


def test_file_operations_are_found_in_functions_and_told_from_the_saver_s():
    findings = verdict(FOLDER / "writes_files").findings
    assert {(finding.level, finding.name) for finding in findings} == {
        ("dangerous", "WriteFile"),
        ("dangerous", "SaveV2"),
    }
    assert "WriteFile('written.txt', 'text')" in {finding.call for finding in findings}


@pytest.mark.parametrize(
    ("operator", "level"), [("Relu", "safe"), ("PyFunc", "unverified"), ("MyOp", "unverified"), ("Save", "dangerous")]
)
def test_operations_of_a_frozen_graph_are_judged(operator, level):
    node = length_delimited(1, b"last") + length_delimited(2, operator.encode())
    Path("m.pb").write_bytes((FOLDER / "frozen.pb").read_bytes() + length_delimited(1, node))
    assert verdict("m.pb").verdict == level


def test_constants_have_the_values_that_tensorflow_computes():
    checkpoint = open_checkpoint(FOLDER / "frozen.pb")
    assert_values(checkpoint.tensors, "frozen", 1e-6)
    product = next(node for node in checkpoint.graph().nodes if node.operator == "MatMul")
    assert product.inputs == ("x", "kernel")


def test_flax_keeps_statistics_with_the_parameters_and_leaves_the_optimiser():
    checkpoint = open_checkpoint(FOLDER / "flax.msgpack")
    assert_values(checkpoint.tensors, "flax")
    assert checkpoint.tensors["params.Dense_0.bias"].dtype == "bfloat16"
    assert checkpoint.values == {"step": 3, "note": "fine"}
    convert(FOLDER / "flax.msgpack")
    assert load("out.safetensors").keys() >= {"params.Dense_0.kernel", "params.Dense_0.bias", "batch_stats.mean"}
    assert "opt_state.0.mu" not in load("out.safetensors")


def test_flax_modules_that_look_alike_are_one_model():
    array = msgspec.msgpack.Ext(1, msgspec.msgpack.encode([[2, 2], "float32", np.ones(4, "f4").tobytes()]))
    part = {"layer": {"kernel": array}}
    Path("m.msgpack").write_bytes(msgspec.msgpack.encode({"model": {"encoder": part, "decoder": part}, "head": part}))
    convert("m.msgpack")
    assert len(load("out.safetensors")) == 3
    Path("m.msgpack").write_bytes(Path("m.msgpack").read_bytes()[:-3])
    assert "cut short" in refusal(convert, "m.msgpack", target="cut.safetensors")
