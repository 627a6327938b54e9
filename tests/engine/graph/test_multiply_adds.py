"""One layer of each kind in the layout of each runtime, against torch's count for the same layer."""

import numpy as np
import onnx
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from tensorloupe.engine import open_checkpoint
from tensorloupe.engine.core.graph import FUNCTION, Graph, Node, ValueType
from tensorloupe.engine.graph.choosing import colour_by
from tensorloupe.engine.graph.diagram import Diagram
from tensorloupe.engine.graph.multiply_adds import multiply_adds
from tensorloupe.engine.graph.unnamed_batch import with_batch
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


@pytest.mark.parametrize("unnamed", [None, -1])
def test_onnx_is_counted_for_a_batch_without_a_name(unnamed):
    x, y = (onnx.helper.make_tensor_value_info(name, 1, [unnamed, width]) for name, width in (("x", 4), ("y", 8)))
    weight = onnx.numpy_helper.from_array(np.ones((4, 8), "float32"), "w")
    graph = onnx.helper.make_graph([onnx.helper.make_node("MatMul", ["x", "w"], ["y"])], "g", [x], [y], [weight])
    onnx.save(onnx.helper.make_model(graph), "m.onnx")
    diagram = Diagram(open_checkpoint("m.onnx"))
    assert colour_by(diagram, "multiply-adds").notes[0] == "32 counted for batch = 1."
    assert colour_by(diagram, "multiply-adds", {"batch": 3}).notes[0] == "96 counted for batch = 3."


@pytest.mark.parametrize(
    ("operator", "stated", "expected"),
    [
        ("FULLY_CONNECTED", (None, 5, 8), (2, 5, 8)),
        ("RESHAPE", (None, 4), (10, 4)),
        ("TRANSPOSE", (5, None, 4), (5, 2, 4)),
        ("CONCATENATION", (None, 5, 8), (2, 5, 8)),
        ("CONCATENATION", (None, 5, 4), (None, 5, 4)),
        ("SPACE_TO_BATCH_ND", (None, 3, 4), (None, 3, 4)),
    ],
)
def test_a_batch_without_a_name_is_followed_only_where_that_is_sure(operator, stated, expected):
    function = Graph([Node("", operator, ("inner", "inner"), ("result",))], ("inner",), ("result",))
    call = Node("", "call", ("x",), ("y",), bodies={FUNCTION: function})
    values = {"x": ValueType(shape=(None, 5, 4)), "result": ValueType(shape=stated), "y": ValueType(shape=stated)}
    assert with_batch(Graph([call], ("x",), ("y",), values), 2).values["y"].shape == expected
