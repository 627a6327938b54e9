"""What is folded together, what is kept apart, and that no node is lost."""

from collections import Counter

import numpy as np
import pytest
from onnx import helper
from onnx.helper import make_node
from onnx_models import saved, stack
from safetensors.numpy import save_file

from tensorloupe.engine import open_checkpoint
from tensorloupe.engine.api.graph import Diagram, View


def repeats(checkpoint):
    return [box.repeats for box in Diagram(checkpoint).draw(View()).boxes if box.repeats > 1]


@pytest.mark.parametrize("named", [True, False])
def test_equal_layers_fold_with_or_without_names(named):
    assert repeats(saved(*stack(7, named))) == [7]


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(
    "difference",
    [
        {"alpha": lambda layer: 0.2 if layer == 3 else 0.1},
        {"skip": lambda layer: "b" if layer == 3 else "in"},
        {"scale": lambda layer: -1.0 if layer == 3 else -2.0},
    ],
)
def test_a_layer_that_differs_in_an_attribute_its_wiring_or_a_constant_stays_apart(named, difference):
    assert repeats(saved(*stack(7, named, **difference))) == [3, 3]


def test_twins_side_by_side_are_not_a_repeat():
    nodes = [make_node("MatMul", ["x", name], [f"{name}_out"], f"/{name}/MatMul") for name in "qkv"]
    nodes.append(make_node("Sum", ["q_out", "k_out", "v_out"], ["y"], "/Sum"))
    drawing = Diagram(saved(nodes, dict.fromkeys("qkv", np.ones((4, 4), "f4")))).draw()
    assert [box.label for box in drawing.boxes] == ["x", "q", "k", "v", "Sum", "y"]


def test_shape_arithmetic_is_tucked_into_its_user_but_a_rotary_table_is_not():
    nodes = [
        make_node("Shape", ["x"], ["s"]),
        make_node("ConstantOfShape", ["s"], ["z"]),
        make_node("Cos", ["z"], ["c"]),
        make_node("Mul", ["x", "c"], ["y"]),
    ]
    diagram = Diagram(saved(nodes))
    operators = [[node.operator for node in box.nodes] for box in diagram.draw().boxes if box.nodes]
    assert list(map(sorted, operators)) == [["ConstantOfShape", "Cos", "Shape"], ["Mul"]]
    assert len(diagram.draw(View(is_flat=True)).boxes) == len(nodes) + 2


def test_each_copy_of_a_repeat_is_drawn_alike_with_its_own_weights():
    diagram = Diagram(saved(*stack(5)))
    (repeat,) = diagram.draw().frames
    first, fourth = (diagram.draw(View().opening(repeat.key).showing(repeat.key, copy)) for copy in (0, 3))
    assert [edge.points for edge in first.edges] == [edge.points for edge in fourth.edges]
    assert [name for box in fourth.boxes for name in box.weights] == ["w3"]


def test_every_node_can_be_revealed_in_exactly_one_box():
    diagram = Diagram(saved(*stack(4)))
    assert Counter(map(id, diagram.root.nodes)) == Counter(map(id, diagram.graph.nodes))
    for node in diagram.graph.nodes:
        view, key = diagram.reveal(node, View())
        (box,) = (box for box in diagram.draw(view).boxes if box.key == key)
        assert any(other is node for other in box.nodes) and not box.can_open


def test_branches_and_functions_open_in_place():
    def branch(operator):
        return helper.make_graph(
            [make_node(operator, ["f"], ["r"])], "b", [], [helper.make_empty_tensor_value_info("r")]
        )

    body = [make_node("Exp", ["a"], ["e"]), make_node("Add", ["e", "a"], ["b"])]
    function = helper.make_function("local", "Twice", ["a"], ["b"], body, [helper.make_opsetid("", 18)])
    nodes = [
        make_node("Twice", ["x"], ["f"], domain="local"),
        make_node("If", ["x"], ["y"], then_branch=branch("Relu"), else_branch=branch("Neg")),
    ]
    drawing = Diagram(saved(nodes, functions=[function])).draw(View(frozenset({(0,), (1,)})))
    assert [frame.label for frame in drawing.frames] == ["Twice", "If"]
    edges = {(edge.source.label, edge.target.label) for edge in drawing.edges}
    assert edges >= {("x", "Exp"), ("Add", "then_branch"), ("Add", "else_branch"), ("then_branch", "If"), ("If", "y")}


def test_a_long_nameless_graph_without_repeats_is_cut_into_parts():
    nodes = [make_node("LeakyRelu", [f"v{n}"], [f"v{n + 1}"], alpha=float(n)) for n in range(3000)]
    assert 3 <= len(Diagram(saved(nodes, inputs={"v0": [1]}, outputs=["v3000"])).draw().boxes) <= 40


def test_a_checkpoint_without_a_graph_shows_its_modules_in_their_likely_order():
    names = ["lm_head", "model.embed_tokens", "model.norm"]
    names += [f"model.layers.{n}.{part}" for n in range(12) for part in ("mlp.up_proj", "self_attn.q_proj")]
    save_file({f"{name}.weight": np.ones((2, 2), "f4") for name in names}, "m.safetensors")
    drawing = Diagram(open_checkpoint("m.safetensors")).draw()
    labels = ["embed_tokens", "self_attn / q_proj", "mlp / up_proj", "norm", "lm_head"]
    assert [box.label for box in drawing.boxes] == labels
    assert [frame.label for frame in drawing.frames] == ["model", "layers ×12"] and not drawing.edges


def test_a_repeat_of_repeats_opens_one_level_at_a_time():
    names = [f"layers.{layer}.experts.{expert}.weight" for layer in range(3) for expert in range(8)]
    save_file({name: np.ones((2, 2), "f4") for name in names}, "m.safetensors")
    drawing = Diagram(open_checkpoint("m.safetensors")).draw()
    assert [frame.repeats for frame in drawing.frames] == [3, 8] and len(drawing.boxes) == 1


def test_quantised_weights_that_share_a_scale_are_each_counted_once():
    nodes = []
    for name, given, result in (("a", "x", "h"), ("b", "h", "y")):
        nodes.append(make_node("DequantizeLinear", [f"{name}_codes", "scale"], [name]))
        nodes.append(make_node("MatMul", [given, name], [f"{name}_out"], f"/{name}/fc/MatMul"))
        nodes.append(make_node("Relu", [f"{name}_out"], [result], f"/{name}/Relu"))
    weights = {"a_codes": np.ones((4, 5), "i1"), "b_codes": np.ones((5, 6), "i1"), "scale": np.float32(0.5)}
    boxes = Diagram(saved(nodes, weights)).draw(View()).boxes
    assert [box.detail for box in boxes[1:3]] == ["2 ops · 20 params", "2 ops · 30 params"]
