"""Small ONNX models for the tests of graphs."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tensorloupe.engine import open_checkpoint


def saved(nodes, weights={}, inputs={"x": ["batch", 4]}, outputs=("y",), name="m.onnx", **model_options):  # noqa: B006
    """Save a model and return its checkpoint."""
    graph = helper.make_graph(
        nodes,
        "g",
        [helper.make_tensor_value_info(key, 1, shape) for key, shape in inputs.items()],
        [helper.make_tensor_value_info(key, 1, None) for key in outputs],
        [numpy_helper.from_array(np.asarray(values), key) for key, values in weights.items()],
    )
    onnx.save(helper.make_model(graph, **model_options), name)
    return open_checkpoint(name)


def stack(count, named=True, alpha=lambda layer: 0.1, skip=lambda layer: "in", scale=lambda layer: 2.0):
    """Return the nodes and weights of residual layers from `x` to `y`. The functions make single layers differ."""
    random = np.random.default_rng(0)
    nodes, weights = [], {}
    for layer in range(count):
        names = {"in": f"h{layer}" if layer else "x", "out": f"h{layer + 1}" if layer + 1 < count else "y"}
        names |= {key: f"{key}{layer}" for key in "abcdkw"}
        weights[names["w"]] = random.normal(size=(4, 4)).astype("f4")
        steps = [
            ("fc/MatMul", ["in", "w"], "a", {}),
            ("LeakyRelu", ["a"], "b", {"alpha": alpha(layer)}),
            ("Constant", [], "k", {"value": numpy_helper.from_array(np.float32(scale(layer)))}),
            ("Mul", ["b", "k"], "c", {}),
            ("Tanh", ["c"], "d", {}),
            ("Add", ["d", skip(layer)], "out", {}),
        ]
        for path, inputs, result, attributes in steps:
            name = f"/layers.{layer}/{path}" if named else ""
            operator = path.rpartition("/")[2]
            nodes.append(
                helper.make_node(operator, [names[key] for key in inputs], [names[result]], name, **attributes)
            )
    return nodes, weights
