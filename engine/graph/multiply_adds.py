"""Counting the multiply-adds of matrix products, convolutions, attention and recurrent layers, from shapes alone."""

import re
from collections.abc import Callable, Mapping
from math import prod

from tensorloupe.engine.core.graph import BATCH, Graph, Node, ValueType

_MULTIPLIES = re.compile(
    r"conv(?!ert)|gemm|(?<!quantize)(?<!resize_bi)(?<!resizebi)linear($|_)|matmul|mm$|mv$|dot$|dense|fully|einsum"
    r"|attention|transformer|lstm|gru|rnn|svdf|innerproduct|locallyconnected|bidirectional|timedistributed"
)
_ELEMENTWISE = re.compile(r"norm|elu|quantize|softmax|rotary|embed|gather|pool|qlinear(add|mul|sigmoid|concat)")
_USUAL_LENGTHS = {"batch|^[bn]$|beams": 1, "channel|^c$": 3, "height|width|^[hw]$": 224}
_OTHER_LENGTH = 128


class _Unknown(Exception):
    """A length that the count needs is not known."""


class _Shapes:
    """The shapes around one node. Asking for one that is not wholly known raises `_Unknown`."""

    def __init__(self, node: Node, types: Mapping[str, ValueType]) -> None:
        self.node, self.types = node, types

    def input(self, position: int) -> list[int]:
        return self._lengths(self.node.inputs[position])

    def weight(self, position: int, least_rank: int) -> list[int]:
        """Return the shape of a weight. With fewer axes, it is flattened or belongs to an operator's namesake."""
        if len(shape := self.input(position)) < least_rank:
            raise _Unknown
        return shape

    @property
    def output(self) -> list[int]:
        return self._lengths(self.node.outputs[0])

    def _lengths(self, name: str) -> list[int]:
        shape = self.types.get(name, ValueType()).shape
        lengths = [length for length in shape or () if isinstance(length, int) and length >= 0]
        if shape is None or len(lengths) < len(shape):
            raise _Unknown
        return lengths


def _product(shapes: _Shapes, left: int = 0) -> int:
    is_transposed = any(map(shapes.node.attributes.get, ("transA", "transpose_a", "transpose_x", "adj_x")))
    return prod(shapes.output) * shapes.input(left)[-2 if is_transposed else -1]


def _convolution(shapes: _Shapes, weight: int = 1) -> int:
    """Each value of the output takes one filter. In a transposed convolution, each value of the input does."""
    flags = map(shapes.node.attributes.get, ("transposed", "isDeconvolution"))
    is_transposed = "transpose" in shapes.node.operator.lower() or any(flags)
    return prod(shapes.input(0) if is_transposed else shapes.output) * prod(shapes.weight(weight, 3)[1:])


def _with_filter(axes: slice) -> Callable[[_Shapes], int]:
    """Return the rule of a layer in which each value of the output takes these axes of the weight."""
    return lambda shapes: prod(shapes.output) * prod(shapes.weight(1, 2)[axes])


def _attention(shapes: _Shapes) -> int:
    """Each query meets every key, and each result every value."""
    query, key, value = map(shapes.input, range(3))
    return prod(query[:-1]) * key[-2] * (query[-1] + value[-1])


def _recurrence(shapes: _Shapes) -> int:
    return prod(shapes.input(0)[:-1]) * (prod(shapes.weight(1, 3)) + prod(shapes.weight(2, 3)))


# The key is a pattern for an operator's name. Case matters: it tells apart the runtimes, whose layouts differ.
_COUNTERS: dict[str, Callable[[_Shapes], int]] = {
    "(Fused|DynamicQuantize|QLinear)?MatMul(Integer(ToFloat)?|NBits|Bnb4)?|(Fused|Q)?Gemm|linear|matmul|b?mm": _product,
    "addmm|baddbmm": lambda shapes: _product(shapes, left=1),
    "BATCH_MATMUL|BatchMatMul(V[23])?": _product,
    "(Fused)?Conv(Integer|Transpose)?|conv(_transpose)?([123]d)?|_?convolution": _convolution,
    "Convolution|CONV_2D|Conv2d": _convolution,
    "DEPTHWISE_CONV_2D|DepthwiseConv2d|Conv[23]D|CONV_3D": _with_filter(slice(-1)),
    "DepthwiseConv2dNative": _with_filter(slice(2)),
    "GroupConvolution": _with_filter(slice(2, None)),
    "FULLY_CONNECTED|FullyConnected|innerProduct": _with_filter(slice(1, None)),
    "QLinearConv": lambda shapes: _convolution(shapes, weight=3),
    "scaled_dot_product_attention": _attention,
    "LSTM|GRU|RNN|DynamicQuantizeLSTM": _recurrence,
}


def multiply_adds(node: Node, types: Mapping[str, ValueType]) -> int | None:
    """Return how many multiply-adds one run of a node takes, leaving out its bodies.

    Returns:
        The count, which is 0 for elementwise work. It is None if the node may multiply, but its operator or its shapes
        are not known.
    """
    operator = node.operator.partition(".")[0]
    for pattern, count in _COUNTERS.items():
        if re.fullmatch(pattern, operator):
            try:
                return count(_Shapes(node, types))
            except (_Unknown, IndexError):
                return None
    is_custom = node.domain and not _ELEMENTWISE.search(operator.lower())
    return None if not node.bodies and (is_custom or _MULTIPLIES.search(operator.lower())) else 0


def usual_lengths(graph: Graph) -> dict[str, int]:
    """Return a likely number for each symbol in the shapes of a graph's inputs, and for a batch that has none."""
    lengths = {BATCH: 1} if graph.inputs_with_unnamed_batch() else {}
    for name in graph.inputs:
        shape = graph.values.get(name, ValueType()).shape or ()
        for axis, symbol in enumerate(shape):
            if isinstance(symbol, str):
                named = (usual for pattern, usual in _USUAL_LENGTHS.items() if re.search(pattern, symbol.lower()))
                lengths.setdefault(symbol, next(named, 1 if axis == 0 and len(shape) > 1 else _OTHER_LENGTH))
    return lengths
