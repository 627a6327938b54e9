import framework_files
import numpy as np
import onnx
from onnx import helper, numpy_helper
from safetensors.numpy import save_file

from tensorloupe.engine import check_health, compare, open_checkpoint
from tensorloupe.engine.analysis.side_by_side import rows_of


def test_an_infinite_fill_value_is_no_fault_and_an_infinite_weight_is():
    fill = numpy_helper.from_array(np.array(-np.inf, np.float32))
    weight = numpy_helper.from_array(np.array([np.inf], np.float32), "scale.weight")
    nodes = [
        helper.make_node("Constant", [], ["/attn/Constant_output_0"], value=fill),
        helper.make_node("Max", ["x", "/attn/Constant_output_0"], ["bounded"]),
        helper.make_node("Mul", ["bounded", "scale.weight"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2]) for name in "xy")
    onnx.save(helper.make_model(helper.make_graph(nodes, "g", [x], [y], [weight])), "m.onnx")
    assert [finding.tensor for finding in check_health("m.onnx").findings if finding.kind == "inf"] == ["scale.weight"]


WEIGHT = np.arange(6, dtype=np.float32).reshape(2, 3)


def write_graph(path, epsilon):
    constants = {"/fc/Constant_output_0": np.array([-1, 3]), "/fc/Constant_1_output_0": np.array(epsilon, np.float32)}
    nodes = [
        helper.make_node("Constant", [], [name], value=numpy_helper.from_array(v)) for name, v in constants.items()
    ]
    shape, addend = constants
    nodes += [
        helper.make_node("Mul", ["x", "fc.weight"], ["a"]),
        helper.make_node("Reshape", ["a", shape], ["b"]),
        helper.make_node("Add", ["b", addend], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2, 3]) for name in "xy")
    weights = [numpy_helper.from_array(WEIGHT, "fc.weight")]
    onnx.save(helper.make_model(helper.make_graph(nodes, "g", [x], [y], weights)), path)
    return list(constants)


def test_a_graphs_constants_are_accounted_for_apart_from_the_weights():
    constants = write_graph("m.onnx", 1e-5)
    save_file({"fc.weight": WEIGHT}, "m.safetensors")
    comparison = compare("m.safetensors", "m.onnx")
    assert comparison.summary == "Same weights; 2 small constants only in B's graph"
    assert (comparison.only_b, comparison.constants, comparison.differs) == ([], {"B": constants}, True)
    assert [entry.name for entry in comparison.not_compared] == constants and len(comparison.unpaired_rows()) == 1
    assert compare("m.onnx", "m.safetensors").constants == {"A": constants}


def test_either_sides_constants_have_rows():
    constants = write_graph("m.onnx", 1e-5)
    save_file({"fc.weight": WEIGHT}, "m.safetensors")
    graph, weights = open_checkpoint("m.onnx"), open_checkpoint("m.safetensors")
    for a, b, word in ((graph, weights, "only in A"), (weights, graph, "only in B")):
        assert {row.shown.name for row in rows_of(a, b, compare(a, b)) if row.word == word} == set(constants)


def test_two_graphs_with_other_constants_do_not_have_the_same_weights():
    write_graph("a.onnx", 1e-5)
    write_graph("b.onnx", 1e-3)
    assert "Same weights" not in compare("a.onnx", "b.onnx").summary


def test_the_constants_of_another_runtimes_graph():
    checkpoint = open_checkpoint(framework_files.FOLDER / "frozen.pb")
    save_file({"other": WEIGHT}, "m.safetensors")
    comparison = compare("m.safetensors", checkpoint)
    assert "kernel" in comparison.only_b and comparison.constants["B"]
    assert {*comparison.only_b, *comparison.constants["B"]} == set(checkpoint.weights)


def test_the_same_weights_are_not_said_to_be_the_same_graph():
    write_graph("a.onnx", 1e-5)
    assert "graphs may still differ" in compare("a.onnx", "a.onnx").notes[0]


def test_what_a_tree_has_learnt_is_named_as_not_checked():
    tree = helper.make_node("TreeEnsembleRegressor", ["x"], ["y"], domain="ai.onnx.ml", target_weights=[np.nan])
    onnx.save(helper.make_model(helper.make_graph([tree], "g", [], [], [numpy_helper.from_array(WEIGHT, "w")])), "m")
    assert not check_health("m").looks_sound and "Same weights" not in compare("m", "m").summary
