"""What the colourings say of boxes: multiply-adds against torch's counter, statistics, health and changed nodes."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from onnx.helper import make_node
from onnx_models import saved, stack
from safetensors.numpy import save_file
from torch.utils.flop_counter import FlopCounterMode

from tensorloupe.engine import Baseline, Diagram, Shading, TensorloupeError, View, colour_by, open_checkpoint
from tensorloupe.engine.cli import run


class Mixed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.down = torch.nn.Conv2d(4, 6, 3, stride=2, groups=2)
        self.up = torch.nn.ConvTranspose2d(6, 4, 3, stride=2, groups=2)
        self.linear = torch.nn.Linear(11, 5)

    def forward(self, x):
        x = self.linear(self.up(self.down(x)))
        return x @ x.transpose(-1, -2)


@pytest.mark.parametrize("name", ["m.onnx", "m.pt2", "core.pt2"])
def test_multiply_adds_are_half_of_torchs_count_of_operations(name):
    model, x = Mixed().eval(), torch.ones(2, 4, 11, 11)
    with FlopCounterMode(display=False) as counter:
        model(x)
    if name == "m.onnx":
        torch.onnx.export(model, (x[:1],), name, dynamo=False, input_names=["x"], dynamic_axes={"x": {0: "batch"}})
    else:
        program = torch.export.export(model, (x,))
        torch.export.save(program.run_decompositions() if name == "core.pt2" else program, name)
    diagram = Diagram(open_checkpoint(name))
    assert colour_by(diagram, "multiply-adds", {"batch": 2}).read(diagram.root).amount == counter.get_total_flops() / 2


def test_multiply_adds_say_what_was_not_counted():
    nodes = [make_node("MatMul", ["x", "w"], ["a"]), make_node("Magic", ["a"], ["b"], domain="own")]
    diagram = Diagram(
        saved([*nodes, make_node("MatMul", ["b", "w"], ["y"])], {"w": np.ones((4, 4), "f4")}, {"x": [3, 4]})
    )
    colouring = colour_by(diagram, "multiply-adds")
    assert "Not counted" in colouring.notes[2] and "1 Magic" in colouring.notes[2]
    assert colouring.read(diagram.root).text in ("≥ 48", "?")


def test_a_nan_shows_on_a_closed_repeat_and_on_the_strip_of_an_open_one():
    nodes, weights = stack(5)
    weights["w3"][1, 1] = np.nan
    diagram = Diagram(saved(nodes, weights))
    for name in ("health", "std"):
        colouring = colour_by(diagram, name)
        assert [reading.text for reading in Shading(diagram.draw(View()), colouring).readings.values()] == ["NaN"]
        (copies,) = Shading(diagram.draw(), colouring).copies.values()
        assert [reading.flag == "error" for reading in copies] == [False, False, False, True, False]


def test_a_finding_in_a_small_constant_shows_at_the_node_that_uses_it():
    diagram = Diagram(saved(*stack(1, scale=lambda layer: np.nan)))
    assert colour_by(diagram, "health").read(diagram.root).text == "NaN" and diagram.node_using("k0").operator == "Mul"


def test_a_statistic_is_of_all_the_values_in_a_box():
    weights = {"a.weight": np.arange(12, dtype="f4").reshape(3, 4), "a.bias": np.float32([-40, 0, 1])}
    save_file(weights, "m.safetensors")
    diagram = Diagram(open_checkpoint("m.safetensors"))
    values = np.concatenate([(weight - weight.mean()).ravel() for weight in weights.values()])
    expected = {"std": values.std(), "largest": 40, "zeros": 2 / 15, "parameters": 15, "bytes": 60}
    assert {name: colour_by(diagram, name).read(diagram.root).amount for name in expected} == pytest.approx(expected)
    with pytest.raises(TensorloupeError, match="no graph"):
        colour_by(diagram, "multiply-adds")


def changes(old, new):
    colouring = colour_by(Diagram(new), "difference", baseline=Baseline(old.path, old))
    return sorted((remark.flag, remark.subject.split()[0], remark.text) for remark in colouring.remarks)


@pytest.mark.parametrize("named", [True, False])
def test_only_the_nodes_that_differ_are_marked(named):
    old = saved(*stack(6, named), name="old.onnx")
    assert changes(old, old) == []
    nodes, weights = stack(
        6, named, alpha=lambda layer: 0.5 if layer == 4 else 0.1, scale=lambda layer: 2.0 + (layer == 5)
    )
    nodes[3].input[0] = "extra"
    nodes.insert(2, make_node("Sigmoid", ["b0"], ["extra"]))
    tanh = next(node for node in nodes if node.output == ["d2"])
    nodes.remove(tanh)
    next(node for node in nodes if "d2" in node.input).input[0] = "c2"
    assert changes(old, saved(nodes, weights)) == [
        ("added", "Sigmoid", "added"),
        ("changed", "LeakyRelu", "alpha was 0.1"),
        ("changed", "Mul", "input 2 was 2.0"),
        ("removed", "Tanh", "removed"),
    ]


def test_rewiring_and_a_changed_weight_are_marked():
    old = saved(*stack(3), name="old.onnx")
    nodes, weights = stack(3, skip=lambda layer: "b" if layer == 1 else "in")
    weights["w2"] *= 1.5
    assert changes(old, saved(nodes, weights)) == [
        ("changed", "Add", "it takes other inputs"),
        ("changed", "w2", "changed by 50%"),
    ]


def test_a_node_that_takes_another_of_the_same_weights_is_marked():
    weights = {"u": np.eye(4, dtype="f4"), "v": np.ones((4, 4), "f4")}

    def model(name, last):
        values = [("x", "u", "a"), ("a", "v", "b"), ("b", last, "y")]
        nodes = [make_node("MatMul", [x, w], [y], f"/layer/{y}") for x, w, y in values]
        return saved(nodes, weights, name=name)

    assert changes(model("old.onnx", "u"), model("new.onnx", "v")) == [("changed", "MatMul", "it takes other weights")]


def test_a_quantised_layer_shows_its_error_beside_its_new_nodes():
    codes = np.arange(-8, 8, dtype="i1").reshape(4, 4)
    product = make_node("MatMul", ["x", "w"], ["y"])
    old = saved([product], {"w": codes / np.float32(10)}, name="old.onnx")
    stored = {"w_quantized": codes, "w_scale": np.float32(0.11), "w_zero_point": np.int8(0)}
    diagram = Diagram(saved([make_node("DequantizeLinear", list(stored), ["w"]), product], stored))
    assert colour_by(diagram, "difference", baseline=Baseline(old.path, old)).read(diagram.root).text == "10% +1 ~1"
    assert colour_by(diagram, "bytes").read(diagram.root).amount == 21
    assert colour_by(diagram, "health").read(diagram.root).flag == "fine"


def test_the_command_line_colours_its_outline_json_and_picture(capfd):
    saved(*stack(4))
    assert run(["graph", "m.onnx", "--colour", "multiply-adds", "--length", "batch=3", "--json"]) == 0
    assert json.loads(capfd.readouterr().out)["frames"][0]["reading"]["amount"] == 4 * 3 * 16
    assert run(["graph", "m.onnx", "--colour", "bytes"]) == 0 and "256 B" in capfd.readouterr().out
    saved(*stack(3), name="old.onnx")
    assert run(["graph", "m.onnx", "--against", "old.onnx", "--output", "m.svg"]) == 0
    assert "Difference from old.onnx" in Path("m.svg").read_text("utf-8") and "5 added" in capfd.readouterr().out
