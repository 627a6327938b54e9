"""Each format's graph, against what its library was given."""

import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from onnx import helper
from onnx.helper import make_node
from onnx_models import saved
from torch import nn

from tensorloupe.engine import open_checkpoint
from tensorloupe.engine.api.graph import Diagram
from tensorloupe.engine.readers.onnx import shapes


def convolution():
    nodes = [make_node("Conv", ["x", "w"], ["h"], "/stem/stem.0/Conv", strides=[2, 2]), make_node("Relu", ["h"], ["y"])]
    return saved(nodes, {"w": np.ones((50, 3, 3, 3), "f4")}, {"x": ["batch", 3, "height", 9]})


def test_onnx_attributes_scopes_documentation_and_shapes_without_the_weights():
    graph = convolution().graph()
    Path("m.onnx").unlink()
    first = graph.nodes[0]
    assert (first.attributes, first.scope) == ({"strides": [2, 2]}, ("stem", "0"))
    assert "convolution" in graph.describe(first) and "h" not in graph.values
    assert graph.with_shapes().values["h"].shape == ("batch", 50, None, 4)
    assert graph.with_shapes({"batch": 1, "height": 21}).values["y"].shape == (1, 50, 10, 4)


def test_inference_that_takes_too_long_leaves_a_note(monkeypatch):
    monkeypatch.setattr(shapes, "_SECONDS_TO_INFER", 0)
    graph = convolution().graph().with_shapes()
    assert graph.notes == ("Shapes could not be inferred.",) and graph.values["x"].shape == ("batch", 3, "height", 9)


def test_onnx_functions_that_call_themselves_or_multiply_are_still_drawn(monkeypatch):
    monkeypatch.setattr("tensorloupe.engine.graph.steps.MOST_STEPS", 2000)

    def function(number):
        calls = [make_node(f"F{(number + 1) % 40}", [a], [b], domain="local") for a, b in ("ab", "bc")]
        return helper.make_function("local", f"F{number}", ["a"], ["c"], calls, [])

    checkpoint = saved([make_node("F0", ["x"], ["y"], domain="local")], functions=map(function, range(40)))
    assert len(list(checkpoint.graph().all_nodes())) == 81
    assert Diagram(checkpoint).draw().edges


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(2, 2, 3, padding=1), nn.BatchNorm2d(2)

    def forward(self, x):
        h = self.norm(self.conv(x))
        h.relu_()
        return h + x


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(2, 2)

    def forward(self, x, count: int):
        results = [x]
        for _ in range(count):
            x = self.fc(x)
            results.append(x)
        values, _ = torch.cat(results).max(0)
        return values.exp() if values.sum() > 0 else values.neg()


def save_as(kind, module, example):
    if kind == "exported":
        torch.export.save(torch.export.export(module, example), "m.pt2")
        return "m.pt2"
    program = torch.jit.trace(module, example) if kind == "traced" else torch.jit.script(module)
    if kind in ("mobile", "flatbuffer"):
        program._save_for_lite_interpreter("m.ptl", _use_flatbuffer=kind == "flatbuffer")
        return "m.ptl"
    program.save("m.pt")
    return "m.pt"


@pytest.mark.parametrize("kind", ["exported", "traced", "scripted", "mobile", "flatbuffer"])
def test_torch_programs_have_their_operators_weights_and_wiring(kind):
    model = nn.Sequential(Block(), Block(), Block()).eval()
    checkpoint = open_checkpoint(save_as(kind, model, (torch.rand(1, 2, 3, 3),)))
    graph = checkpoint.graph()
    assert not graph.notes and len(graph.nodes) == 12 and graph.outputs == graph.nodes[-1].outputs
    conv, norm, relu, add = graph.nodes[4:8]
    assert (norm.operator, relu.operator, add.operator) == ("batch_norm", "relu_", "add")
    assert conv.inputs[1:] == ("1.conv.weight", "1.conv.bias") and [1, 1] in conv.attributes.values()
    assert add.inputs == (*relu.outputs, conv.inputs[0])
    assert [frame.repeats for frame in Diagram(checkpoint).draw().frames] == [3]


@pytest.mark.parametrize("kind", ["scripted", "mobile", "flatbuffer"])
def test_torchscript_loops_and_branches_are_bodies(kind):
    graph = open_checkpoint(save_as(kind, Branching(), ())).graph()
    nodes = {node.operator: node for node in graph.nodes}
    assert graph.inputs == ("x", "count") and not graph.notes
    assert "linear" in [node.operator for node in nodes["Loop"].bodies["body"].nodes]
    assert set(nodes["cat"].inputs) <= set(nodes["Loop"].outputs) and len(nodes["max"].outputs) in (1, 2)
    assert [[node.operator for node in body.nodes] for body in nodes["If"].bodies.values()] == [["exp"], ["neg"]]


def test_a_frozen_module_takes_its_weights_from_its_constants():
    torch.jit.freeze(torch.jit.script(Block().eval())).save("m.pt")
    checkpoint = open_checkpoint("m.pt")
    assert [checkpoint.tensors[name].shape for name in checkpoint.graph().nodes[0].inputs[1:]] == [(2, 2, 3, 3), (2,)]


def test_an_exported_condition_has_both_branches_and_symbolic_shapes():
    class Choice(nn.Module):
        def forward(self, x):
            return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))

    program = torch.export.export(Choice(), (torch.rand(3, 2),), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    torch.export.save(program, "m.pt2")
    graph = open_checkpoint("m.pt2").graph()
    assert Counter(node.operator for node in graph.all_nodes()) >= Counter(["cond", "sin", "cos"])
    symbol, _ = graph.values["x"].shape
    assert graph.with_shapes({symbol: 7}).values["x"].shape == (7, 2)


@pytest.mark.parametrize("body", [b"open('ran', 'w')\n    return self.forward(input)", b"return ((("])
def test_code_is_never_run_and_what_cannot_be_followed_is_one_box(body):
    save_as("scripted", nn.Sequential(nn.Linear(2, 2), nn.ReLU()), ())
    with zipfile.ZipFile("m.pt") as source, zipfile.ZipFile("edited.pt", "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"return torch.linear(input, weight, bias)", body))
    graph = open_checkpoint("edited.pt").graph()
    box, relu = graph.nodes[-2:]
    assert box.operator == "Linear:forward (not followed)" and "0.weight" in box.inputs and relu.inputs == box.outputs
    assert graph.notes and not Path("ran").exists()


@pytest.mark.parametrize("kind", ["scripted", "mobile"])
def test_a_quantised_layer_takes_its_packed_weights(kind):
    model = nn.Sequential(torch.ao.nn.quantized.Conv2d(2, 2, 1), nn.ReLU())
    graph = open_checkpoint(save_as(kind, model, ())).graph()
    (node,) = (node for node in graph.all_nodes() if node.domain == "quantized")
    assert "0.weight" in node.inputs and not graph.notes
