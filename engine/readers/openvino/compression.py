"""The values of OpenVINO's compressed weights. Its graph computes them: Convert, Subtract, Multiply and Reshape."""

from collections import defaultdict

from msgspec import structs

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.graph import Graph, Node
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import codings
from tensorloupe.engine.readers.common.graph_models import GraphModel
from tensorloupe.engine.support import jobs

# These are the values of the codes of the type nf4.
NORMAL_FLOATS = codings.floats(
    "",
    *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635),
    *(-0.18477343022823334, -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725),
    *(0.24611230194568634, 0.33791524171829224, 0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
)
_MOST_STEPS = 10


def decode_weights(model: GraphModel, main: Graph) -> None:
    """Give each constant of narrow codes the values that the graph scales it to."""
    chains = _Chains(model, main)
    for codes in jobs.paced(list(model.tensors.values())):
        dtype = DTYPES[codes.dtype]
        is_scale = codes.dtype == "float8_e8m0fnu"
        if dtype.kind in ("int", "float") and dtype.bits <= 8 and codes.count > 1 and not is_scale:
            with model.reading(codes.name):
                model.add(chains.decoded(codes))
    for node in main.all_nodes():  # The ranges of a FakeQuantize are measured, and not learnt.
        for name in node.inputs[1:] if node.operator == "FakeQuantize" else ():
            if name in model.tensors:
                model.add(structs.replace(model.tensors[name], role="buffer"))


class _Chains:
    def __init__(self, model: GraphModel, main: Graph) -> None:
        self.model = model
        self.makers: dict[str, Node] = {}
        self.takers: dict[str, list[Node]] = defaultdict(list)
        for node in main.all_nodes():
            self.makers.update(dict.fromkeys(node.outputs, node))
            for value in node.inputs if node.operator != "ShapeOf" else ():
                self.takers[value].append(node)

    def decoded(self, codes: Tensor) -> Tensor:
        """Follow codes through the nodes that take nothing else but constants. Unless one scales them, they stay."""
        value, values = codes.name, codes.values
        scales: Tensor | None = None
        zeros: Tensor | None = None
        palette: Tensor | None = None
        for _ in range(_MOST_STEPS):
            node = next(iter(self.takers[value]), None)
            if not node or len(node.outputs) != 1 or (scales and len(self.takers[value]) > 1):
                break
            other = next((self._constant(name) for name in node.inputs if name != value), None)
            is_first, shape = node.inputs[0] == value, self.model.types[node.outputs[0]].shape
            fits = other and not scales and shape == values.shape
            if node.operator == "Reshape" and is_first and shape and None not in shape and (scales or not zeros):
                values = ops.reshape(values, [int(length or 0) for length in shape])
            elif node.operator == "Gather" and not is_first and fits and other and len(other.shape) == 1:
                values, palette = codings.looked_up(values, other), other
            elif node.operator == "Subtract" and is_first and fits and not zeros:
                zeros = other
            elif node.operator == "Multiply" and fits and other and self._is_float(node):
                values, scales = codings.scaled(values, other, zeros), other
            elif node.operator != "Convert":
                break
            value = node.outputs[0]
        return codings.coded(codes, values, "OpenVINO", [scales], [zeros, palette]) if scales else codes

    def _is_float(self, node: Node) -> bool:
        return DTYPES[self.model.types[node.outputs[0]].dtype].kind == "float"

    def _constant(self, value: str) -> Tensor | None:
        """Return the constant that a value is, perhaps after conversions."""
        for _ in range(_MOST_STEPS):
            maker = self.makers.get(value)
            if not maker or maker.operator != "Convert" or not maker.inputs:
                break
            value = maker.inputs[0]
        return self.model.tensors.get(value)
