"""One layer of each kind in the layout of each runtime, against torch's count for the same layer."""

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from tensorloupe.engine.core.graph import Node, ValueType
from tensorloupe.engine.graph.multiply_adds import multiply_adds
from tensorloupe.engine.readers.openvino.reading import _attribute

LAYERS = {
    "plain": (torch.nn.Conv2d(4, 8, 3), (1, 4, 7, 7)),
    "depthwise": (torch.nn.Conv2d(4, 8, 3, groups=4), (1, 4, 7, 7)),
    "linear": (torch.nn.Linear(4, 8), (5, 4)),
}


def counted(operator, *shapes, **attributes):
    types = {name: ValueType("float32", shape) for name, shape in zip("yxwr", shapes, strict=False)}
    return multiply_adds(Node("", operator, tuple(types)[1:], ("y",), attributes), types)


@pytest.mark.parametrize(
    ("layer", "operator", "data", "weight", "attributes"),
    [
        ("plain", "CONV_2D", (1, 7, 7, 4), (8, 3, 3, 4), {}),
        ("plain", "Conv2D", (1, 7, 7, 4), (3, 3, 4, 8), {}),
        ("plain", "Convolution", (1, 4, 7, 7), (8, 4, 3, 3), {}),
        ("plain", "conv", (1, 4, 7, 7), (8, 4, 3, 3), {}),
        ("depthwise", "DEPTHWISE_CONV_2D", (1, 7, 7, 4), (1, 3, 3, 8), {}),
        ("depthwise", "DepthwiseConv2dNative", (1, 7, 7, 4), (3, 3, 4, 2), {}),
        ("depthwise", "GroupConvolution", (1, 4, 7, 7), (4, 2, 1, 3, 3), {}),
        ("linear", "FULLY_CONNECTED", (5, 4), (8, 4), {}),
        ("linear", "innerProduct", (5, 4), (8, 4), {}),
        ("linear", "MatMul", (5, 4), (4, 8), {"transpose_a": _attribute("false")}),
        ("linear", "matmul", (4, 5), (4, 8), {"transpose_x": True}),
        ("linear", "BATCH_MATMUL", (4, 5), (4, 8), {"adj_x": True}),
    ],
)
def test_a_layer_counts_the_same_in_every_layout(layer, operator, data, weight, attributes):
    module, shape = LAYERS[layer]
    with FlopCounterMode(display=False) as counter:
        output = module(torch.ones(shape))
    assert counted(operator, tuple(output.shape), data, weight, **attributes) == counter.get_total_flops() / 2


def test_a_namesake_with_other_weights_is_not_counted():
    assert counted("LSTM", (1, 8), (1, 4), (8, 4), (8, 4)) is None  # TFLite's has a pair of matrices for each gate.
    assert counted("Convolution", (1, 8, 5, 5), (1, 4, 7, 7), (288,)) is None
    assert counted("RESIZE_BILINEAR", (1, 8), (1, 4)) == 0
