"""Counting the multiply-adds of matrix products, convolutions, attention and recurrent layers, from shapes alone."""

import re
from collections.abc import Callable, Mapping
from math import prod

from tensorloupe.engine.core.graph import Graph, Node, ValueType

_MULTIPLIES = re.compile(
    r"conv(?!ert)|gemm|(?<!quantize)linear($|_)|matmul|mm$|mv$|dot$|dense|fully|einsum|attention|transformer"
    r"|lstm|gru|rnn|bidirectional|timedistributed"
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
    is_transposed = any(map(shapes.node.attributes.get, ("transA", "transpose_a")))
    return prod(shapes.output) * shapes.input(left)[-2 if is_transposed else -1]


def _convolution(shapes: _Shapes, weight: int = 1) -> int:
    """Each value of the output takes one filter. In a transposed convolution, each value of the input does."""
    is_transposed = "transpose" in shapes.node.operator.lower() or shapes.node.attributes.get("transposed")
    return prod(shapes.input(0) if is_transposed else shapes.output) * prod(shapes.input(weight)[1:])


def _attention(shapes: _Shapes) -> int:
    """Each query meets every key, and each result every value."""
    query, key, value = map(shapes.input, range(3))
    return prod(query[:-1]) * key[-2] * (query[-1] + value[-1])


def _recurrence(shapes: _Shapes) -> int:
    return prod(shapes.input(0)[:-1]) * (prod(shapes.input(1)) + prod(shapes.input(2)))


# The key is a pattern for an operator's name. ONNX's recurrent layers are in capitals, and torch's differ from them.
_COUNTERS: dict[str, Callable[[_Shapes], int]] = {
    "(Fused|DynamicQuantize|QLinear)?MatMul(Integer(ToFloat)?|NBits|Bnb4)?|(Fused|Q)?Gemm|linear|matmul|b?mm": _product,
    "addmm|baddbmm": lambda shapes: _product(shapes, left=1),
    "(Fused)?Conv(Integer|Transpose)?|conv(_transpose)?[123]d|_?convolution": _convolution,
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
    """Return a likely number for each symbol in the shapes of a graph's inputs."""
    lengths: dict[str, int] = {}
    for name in graph.inputs:
        shape = graph.values.get(name, ValueType()).shape or ()
        for axis, symbol in enumerate(shape):
            if isinstance(symbol, str):
                named = (usual for pattern, usual in _USUAL_LENGTHS.items() if re.search(pattern, symbol.lower()))
                lengths.setdefault(symbol, next(named, 1 if axis == 0 and len(shape) > 1 else _OTHER_LENGTH))
    return lengths
