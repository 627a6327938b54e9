"""Weights that an exporter left anonymous: their names, their place in the tree, their comparison and their export."""

import numpy as np
import pytest
import torch
from helpers import assert_same, load, refusal
from safetensors.numpy import save_file as save_arrays
from safetensors.torch import save_file
from torch import nn

from tensorloupe.engine import compare, export_checkpoint, open_checkpoint, remap_checkpoint
from tensorloupe.engine.analysis.layers import across_layers
from tensorloupe.engine.weights.recovery import places_of
from tensorloupe.engine.weights.structure import CONSTANTS, build_tree, in_reading_order


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.square, self.up, self.down = nn.Linear(6, 6), nn.Linear(6, 9, bias=False), nn.Linear(9, 6)

    def forward(self, x):
        return x + self.down(self.up(self.square(x) / 3).relu())


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(Layer() for _ in range(3))

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


@pytest.fixture(params=[False, True], ids=["torchscript", "dynamo"])
def net(request):
    torch.manual_seed(0)
    net = Net().eval()
    torch.onnx.export(net, (torch.rand(1, 2, 6),), "m.onnx", dynamo=request.param, verbose=False)
    save_file(net.state_dict(), "m.safetensors")
    return net


def test_the_export_is_the_state_dict_again(net):
    export_checkpoint(remap_checkpoint("m.onnx", "onnx-to-torch"), "out.safetensors")
    assert_same(load("out.safetensors"), net.state_dict())
    assert "no tensor has a name to recover" in refusal(remap_checkpoint, "m.safetensors", "onnx-to-torch")


def test_they_are_in_the_tree_and_the_plots_under_their_modules(net):
    checkpoint = open_checkpoint("m.onnx")
    places = places_of(checkpoint)
    layers, constants = build_tree(in_reading_order(checkpoint.weights.values(), places), places).children
    assert (layers.title, constants.title) == ("layers ×3", CONSTANTS)
    assert layers.parameters == sum(parameter.numel() for parameter in net.parameters())
    sizes = {name: tensor.count for name, tensor in checkpoint.weights.items()}
    lines = {line.role: line.layers for line in across_layers(sizes, sizes, places)}
    assert lines["square"] == lines["up"] == [0, 1, 2]


def test_a_tuned_model_pairs_with_the_transposes(net):
    save_file({name: tensor + 0.5 for name, tensor in net.state_dict().items()}, "tuned.safetensors")
    for original, change in (("m.safetensors", 0), ("tuned.safetensors", 0.5)):
        comparison = compare(original, "m.onnx")
        assert not comparison.only_a
        assert all(pair.transposed == pair.a.endswith("weight") for pair in comparison.pairs)
        assert [pair.max_abs for pair in comparison.pairs] == pytest.approx([change] * 15)


def test_transposes_pair_without_a_graph_but_unrelated_matrices_do_not():
    def matrix(seed, shape):
        return np.random.default_rng(seed).normal(size=shape).astype("f4")

    a = {"square": matrix(0, (20, 20)), "wide": matrix(1, (5, 7)), "old": matrix(2, (3, 8)), "other": matrix(3, (4, 9))}
    b = {"square": a["square"].T, "wide": a["wide"].T, "new": a["old"].T, "other": matrix(4, (9, 4))}
    save_arrays(a, "a.safetensors")
    save_arrays({name: values.copy() for name, values in b.items()}, "b.safetensors")
    comparison = compare("a.safetensors", "b.safetensors")
    words = {pair.a: pair.word for pair in comparison.pairs}
    assert words == {"square": "transposed", "wide": "transposed", "old": "transposed", "other": "reshaped"}
    assert comparison.differs
