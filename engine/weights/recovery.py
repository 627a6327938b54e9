"""Recovering the names of weights such as `onnx::MatMul_787` from the nodes that use them."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping

from tensorloupe.engine.core.checkpoint import SMALL_CONSTANT, Checkpoint, Recovered
from tensorloupe.engine.core.graph import Graph, Node
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import literals
from tensorloupe.engine.support import jobs
from tensorloupe.engine.weights.structure import CONSTANTS

_ANONYMOUS = re.compile(r"/|\w+::|scalar_tensor\w*$|(_?val|_v|_?const\w*|permute|transpose|t)_\d[\d_]*$|\d+$")
_KEEPS_LAYOUT = ("Identity", "Cast", "DequantizeLinear", "QuantizeLinear")
_PRODUCTS = ("MatMul", "MatMulInteger", "MatMulNBits", "DynamicQuantizeMatMul", "MatMulIntegerToFloat")
_NORMS = ("LayerNormalization", "InstanceNormalization", "GroupNormalization", "RMSNormalization", "BatchNormalization")
# This has what torch calls an operator's input, by the operator and the input's position.
_PARAMETERS = {
    **{(operator, 1): "weight" for operator in (*_PRODUCTS, *_NORMS, "Gemm", "Conv", "ConvInteger", "ConvTranspose")},
    **{(operator, 2): "bias" for operator in (*_NORMS, "Gemm", "Conv", "ConvTranspose")},
    ("BatchNormalization", 3): "running_mean",
    ("BatchNormalization", 4): "running_var",
    ("QLinearMatMul", 3): "weight",
    ("QLinearConv", 3): "weight",
    ("QLinearConv", 8): "bias",
    ("Gather", 0): "weight",
}
_MOST_HOPS = 4


def recover(checkpoint: Checkpoint) -> dict[str, Recovered]:
    """Return what `Checkpoint.recovered` does."""
    if checkpoint.own_names:
        stated = jobs.paced(checkpoint.own_names.items())
        return {name: Recovered(own, is_stated=True) for name, own in stated if name in checkpoint.weights}
    if not checkpoint.read_graph:
        return {}
    weights = checkpoint.weights
    anonymous = [weight for name, weight in jobs.paced(weights.items()) if _ANONYMOUS.match(name)]
    if not anonymous:
        return {}
    graph = checkpoint.read_graph()
    finder = _Finder(graph, weights)
    found = {name: SMALL_CONSTANT for name in graph.literals if name in weights and _is_nameless(name)}
    for weight in jobs.paced(anonymous):
        if weight.name not in found and (recovered := finder.recover(weight)):
            found[weight.name] = recovered
    # A name that two weights would get is neither's. They still belong to that module.
    claims = Counter(recovered.name for recovered in found.values())
    for name, recovered in found.items():
        if recovered.name and (claims[recovered.name] > 1 or recovered.name in weights):
            found[name] = _placed(recovered.name.rpartition(".")[0], name)
    return found


def _is_nameless(literal: str) -> bool:
    """Return whether a small setting is the graph's own. One with a dotted name is a buffer of a module."""
    return "." not in literal or bool(_ANONYMOUS.match(literal))


def _placed(module: str, name: str) -> Recovered:
    """Return a weight that is in a module, but whose part in it is not known."""
    own_name = re.sub(r"\W+", "_", name.rpartition("/")[2].rpartition("::")[2])
    return Recovered(f"{module}.{own_name}", is_parameter=False)


class _Finder:
    def __init__(self, graph: Graph, weights: Mapping[str, Tensor]) -> None:
        self.weights = weights
        self.users: dict[str, list[Node]] = defaultdict(list)
        self.products: set[str] = set()  # These are the results of products with a weight.
        for node in graph.all_nodes():
            if node.operator in _PRODUCTS and not weights.keys().isdisjoint(node.inputs):
                self.products.update(node.outputs)
            for value in node.inputs:
                self.users[value].append(node)

    def recover(self, weight: Tensor) -> Recovered | None:
        node, position, is_turned = self._first_user(weight.parts[0].name)
        parameter = node and _PARAMETERS.get((node.operator, position))
        if node and node.operator == "Add" and len(weight.shape) == 1 and self.products.intersection(node.inputs):
            parameter = "bias"
        if not (parameter and weight.shape) and weight.count <= literals.LONGEST:
            return SMALL_CONSTANT
        if node is None:
            return None
        is_product = node.operator in (*_PRODUCTS, "QLinearMatMul")
        module = (is_product and self._module_of_bias(node)) or ".".join(node.scope or ())
        if not module:
            return None
        if not parameter or ((is_product or node.operator == "Gather") and len(weight.shape) != 2):
            return _placed(module, weight.name)
        # Torch keeps a row for each output, where a product takes a column for each.
        takes_columns = is_product or (node.operator == "Gemm" and position == 1 and not node.attributes.get("transB"))
        return Recovered(f"{module}.{parameter}", is_transposed=len(weight.shape) == 2 and takes_columns != is_turned)

    def _first_user(self, value: str) -> tuple[Node | None, int, bool]:
        """Return the node that uses a weight once it is cast or turned, at which input, and whether it was turned."""
        is_turned = False
        for _ in range(_MOST_HOPS):
            if not self.users[value]:
                break
            node = self.users[value][0]
            position = node.inputs.index(value)
            turns = node.operator == "Transpose" and node.attributes.get("perm", [1, 0]) == [1, 0]
            if position or not node.outputs or not (turns or node.operator in _KEEPS_LAYOUT):
                return node, position, is_turned
            value, is_turned = node.outputs[0], is_turned != turns
        return None, 0, False

    def _module_of_bias(self, product: Node) -> str:
        """Return the module of the bias that is added to a product. A bias keeps its name, even if no node does."""
        for node in (user for value in product.outputs for user in self.users[value] if user.operator == "Add"):
            for name in node.inputs:
                if name.endswith(".bias") and name in self.weights and node.scope == product.scope:
                    return name.removesuffix(".bias")
        return ""


def places_of(checkpoint: Checkpoint) -> dict[str, str]:
    """Return where each anonymous weight belongs among the names: under its recovered one, or with the constants."""
    return {
        name: recovered.name or f"{CONSTANTS}.{re.sub('[./]', ' ', name)}"
        for name, recovered in jobs.paced(checkpoint.recovered.items())
    }
