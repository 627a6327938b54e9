import numpy as np
import onnx
from onnx import helper, numpy_helper

from tensorloupe.engine import check_health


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
