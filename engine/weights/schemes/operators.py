"""Weights that a graph's operators dequantise, as in ONNX. They are told by what takes them, whatever their names."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.graph import Node
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.kernels.affine import affine, along
from tensorloupe.engine.kernels.packed import dequantised, table_of, unpacked, unpacked_down
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.arithmetic import ceil_div
from tensorloupe.engine.weights.schemes.blocks import rescaled, transposed
from tensorloupe.engine.weights.schemes.layout import Decoded, Group, Layer, Undecodable, whole_number

_QUANTISED_SUFFIX = re.compile(r"(_quantized|(_DQ)?_Q[1-8]|_Bnb4)$")
# Each operator takes a weight's codes, scale and zero at these inputs, and its scales follow this axis.
_FUSED = {
    "DynamicQuantizeMatMul": [(1, 2, 3, -1)],
    "MatMulIntegerToFloat": [(1, 3, 5, -1)],
    "QAttention": [(1, 4, 7, -1)],
    "QEmbedLayerNormalization": [(2, 8, 13, -1), (3, 9, 14, -1), (4, 10, 15, -1), (5, 11, 16, -1), (6, 12, 17, -1)],
    "QGemm": [(3, 4, 5, -1)],
    "QLinearAdd": [(0, 1, 2, -1), (3, 4, 5, -1)],
    "QLinearConv": [(3, 4, 5, 0)],
    "QLinearMatMul": [(0, 1, 2, -2), (3, 4, 5, -1)],
    "QLinearMul": [(0, 1, 2, -1), (3, 4, 5, -1)],
    "QLinearWhere": [(1, 2, 3, -1), (4, 5, 6, -1)],
}
_BIAS_INPUTS = {"QLinearConv": 8, "QGemm": 6}  # The scale of such a bias is that of the input times that of the weight.
_MOVES_CODES = ("Gather", "Transpose", "Reshape", "Identity", "Slice", "Squeeze", "Unsqueeze", "Expand")
_MOST_MOVES = 4
# MatMulBnb4 does not store the values of its codes. These are bitsandbytes', by the node's `quant_type`.
_FP4 = (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
_NF4 = (
    *(-1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
)
_BITSANDBYTES = [("FP4", table_of((*_FP4, *(-level for level in _FP4)))), ("NF4", table_of(_NF4))]


class _Finder:
    def __init__(self, tensors: Mapping[str, Tensor], nodes: Sequence[Node]) -> None:
        self.tensors = tensors
        self.makers = {value: node for node in jobs.paced(nodes) for value in node.outputs}
        self.takers: dict[str, list[Node]] = defaultdict(list)
        for node in jobs.paced(nodes):
            for value in node.inputs:
                self.takers[value].append(node)

    def groups_of(self, node: Node) -> Iterator[Group | None]:
        operator, taken = node.operator, partial(_input, node)
        if operator == "DequantizeLinear":
            axis, block = node.attributes.get("axis", 1), whole_number(node.attributes.get("block_size"))
            yield self._linear(taken(0), taken(1), taken(2), axis, block)
        elif operator == "MatMulInteger":
            yield self._linear(taken(0), self._later_scale(node), taken(2), -2)
            yield self._linear(taken(1), self._later_scale(node), taken(3), -1)
        elif operator == "ConvInteger":
            yield self._linear(taken(1), self._later_scale(node), taken(3), 0)
        elif operator == "QLinearConcat":
            for codes in range(2, len(node.inputs), 3):
                yield self._linear(taken(codes), taken(codes + 1), taken(codes + 2), -1)
        elif operator == "DynamicQuantizeLSTM":
            yield self._group(_recurrent, taken(1), scale=taken(8), zero=taken(9))
            yield self._group(_recurrent, taken(2), scale=taken(10), zero=taken(11))
        elif operator == "MatMulNBits":
            yield self._group(partial(_n_bits, node), taken(1), scale=taken(2), zero=taken(3), order=taken(4))
        elif operator == "GatherBlockQuantized":
            yield self._group(partial(_gathered_blocks, node), taken(0), scale=taken(2), zero=taken(3))
        elif operator == "MatMulBnb4":
            yield self._group(partial(_bitsandbytes, node), taken(1), scale=taken(2))
        for codes, scale, zero, axis in _FUSED.get(operator, ()):
            axis = 0 if node.attributes.get("transB") else axis
            yield self._linear(taken(codes), taken(scale), taken(zero), axis)
        if operator in _BIAS_INPUTS:
            yield self._group(_bias, taken(_BIAS_INPUTS[operator]), scale=taken(4), input_scale=taken(1))

    def _linear(self, codes: str, scale: str, zero: str, axis: object, block_size: int = 0) -> Group | None:
        """Return the group of `(code - zero) * scale`. With one scale, its codes may be looked up or moved first."""
        has_one_scale = scale in self.tensors and self.tensors[scale].count == 1
        for _ in range(_MOST_MOVES if has_one_scale else 0):
            if (maker := self.makers.get(codes)) and maker.operator in _MOVES_CODES:
                codes = _input(maker, 0)
        return self._group(partial(_linear, axis, block_size), codes, scale=scale, zero=zero)

    def _later_scale(self, node: Node) -> str:
        """Return the weight's scale of an integer product. Its result is cast, and multiplied by both sides' scales."""
        casts = self._after([node, *self._after([node], "Add")], "Cast")  # A bias may be added as integers first.
        factors = [self.makers.get(value) for mul in self._after(casts, "Mul") for value in mul.inputs]
        stored = {
            name for mul in factors if mul and mul.operator == "Mul" for name in mul.inputs if name in self.tensors
        }
        return stored.pop() if len(stored) == 1 else ""

    def _after(self, nodes: Sequence[Node], operator: str) -> list[Node]:
        """Return the nodes of one operator that take the results of these."""
        takers = (taker for node in nodes for value in node.outputs for taker in self.takers[value])
        return [taker for taker in takers if taker.operator == operator]

    def _group(self, decode: Callable[[Layer], Decoded], codes: str, **others: str) -> Group | None:
        """Return the group of these values, or None if the codes are an activation, or the rest are not stored."""
        names = {"codes": codes, **{role: name for role, name in others.items() if name}}
        if "scale" not in names or not all(name in self.tensors for name in names.values()):
            return None
        parts = {role: self.tensors[name] for role, name in names.items()}
        dtype = DTYPES[parts["codes"].dtype]
        if dtype.kind != "int" and dtype.bits > 8:
            return None
        return Group("ONNX quantisation", _QUANTISED_SUFFIX.sub("", codes), parts, decode)


def groups_by_operator(tensors: Mapping[str, Tensor], nodes: Sequence[Node]) -> list[Group]:
    """Return the groups that a graph shows. Codes that several nodes take are one group."""
    finder, groups = _Finder(tensors, nodes), dict[str, Group]()
    for node in jobs.paced(nodes):
        for group in filter(None, finder.groups_of(node)):
            groups.setdefault(group.codes.name, group)
    return list(groups.values())


def _input(node: Node, number: int) -> str:
    return node.inputs[number] if number < len(node.inputs) else ""


def _linear(axis: object, block_size: int, layer: Layer) -> Decoded:
    """Decode `(code - zero) * scale`, with one scale, one for each index of an axis, or one for each block of it."""
    codes, scales = layer["codes"], layer["scale"]
    if type(axis) is not int:
        raise ValueError("its axis is not a number")
    block = along(axis, codes.shape, scales)
    if block_size and scales.count > 1:
        block = tuple(block_size if number == axis % len(block) else 1 for number in range(len(block)))
    values = affine(codes, scales, block, layer.parts.get("zero", 0.0))
    return Decoded(f"ONNX {codes.dtype}", values, (scales,), has_signed_scales=True)


def _bias(layer: Layer) -> Decoded:
    codes, scales = layer["codes"], rescaled(layer["scale"], layer["input_scale"])
    return Decoded(f"ONNX {codes.dtype}", affine(codes, scales, along(0, codes.shape, scales)), ())


def _recurrent(layer: Layer) -> Decoded:
    """Decode a weight of DynamicQuantizeLSTM, which holds the transpose of LSTM's for each direction."""
    if len(layer["codes"].shape) != 3:
        raise ValueError("it does not have a matrix for each direction")
    codes, scales = transposed(layer["codes"]), layer["scale"]
    block = (1, 1, codes.shape[2]) if len(scales.shape) == 2 else along(0, codes.shape, scales)
    values = affine(codes, scales, block, layer.parts.get("zero", 0.0))
    return Decoded(f"ONNX {codes.dtype}", values, (scales,), has_signed_scales=True)


def _bitsandbytes(node: Node, layer: Layer) -> Decoded:
    """Decode MatMulBnb4, which stores a row for each output. Its blocks run across the rows."""
    inputs, outputs, block = (whole_number(node.attributes.get(name)) for name in ("K", "N", "block_size"))
    kind = node.attributes.get("quant_type")
    if type(kind) is not int or kind not in (0, 1) or not node.attributes.get("transB", 1):
        raise Undecodable("ONNX MatMulBnb4")
    if not inputs * outputs or layer["codes"].nbytes != ceil_div(inputs * outputs, 2):
        raise ValueError("its codes do not fit its node's shape")
    name, table = _BITSANDBYTES[kind]
    codes = unpacked(layer["codes"], 4, (inputs * outputs,), high_nibble_first=True)
    values = ops.reshape(dequantised(codes, layer["scale"], (1, block), table=table), (outputs, inputs))
    return Decoded(f"ONNX {name}", transposed(values), (layer["scale"],))


def _n_bits(node: Node, layer: Layer) -> Decoded:
    """Decode MatMulNBits, which stores a row for each output, padded to whole blocks."""
    inputs, outputs, block = (whole_number(node.attributes.get(name)) for name in ("K", "N", "block_size"))
    bits = whole_number(node.attributes.get("bits", 4))
    if not (inputs and outputs and block and bits):
        raise ValueError("its node does not give its shape")
    grid = outputs, ceil_div(inputs, block)
    if 8 * layer["codes"].nbytes != outputs * grid[1] * block * bits:
        raise ValueError("its codes do not fit its node's shape")
    scales, zeros, order = layer["scale"], _packed_zeros(layer, bits, grid), layer.parts.get("order")
    if order or 8 % bits:
        codes = unpacked(layer["codes"], bits, (outputs, inputs))
        order = order and ops.view(order, 0, (min(inputs, order.count),), (1,))
        values = transposed(dequantised(codes, scales, (1, block), zeros=zeros, groups=order))
    else:  # Turning the packed bytes costs far less than turning the values.
        padded = unpacked_down(transposed(ops.reshape(layer["codes"], (outputs, -1))), bits)
        codes = ops.box(padded, (range(inputs), range(outputs)))
        zeros = transposed(ops.reshape(zeros, grid)) if isinstance(zeros, Tensor) else zeros
        values = dequantised(codes, transposed(ops.reshape(scales, grid)), (block, 1), zeros=zeros)
    return Decoded(f"ONNX {bits}-bit", values, (scales,), has_signed_scales=True)


def _gathered_blocks(node: Node, layer: Layer) -> Decoded:
    """Decode GatherBlockQuantized, whose table has a 4-bit dtype or is packed into bytes along its last axis."""
    codes, scales = layer["codes"], layer["scale"]
    block = whole_number(node.attributes.get("block_size", 128))
    if codes.dtype != "uint8":
        return _linear(node.attributes.get("quantize_axis", 1), block, layer)
    bits = whole_number(node.attributes.get("bits", 4))
    if not (bits and codes.shape):
        raise ValueError("its node does not give its shape")
    fields = unpacked(codes, bits, (*codes.shape[:-1], 8 * codes.shape[-1] // bits))
    values = dequantised(fields, scales, (1, block), zeros=_packed_zeros(layer, bits, scales.shape))
    return Decoded(f"ONNX {bits}-bit", values, (scales,), has_signed_scales=True)


def _packed_zeros(layer: Layer, bits: int, grid: tuple[int, ...]) -> Tensor | float:
    """Return the zeros, which are packed like the codes, or floats, or else all at the middle of the range."""
    zeros = layer.parts.get("zero")
    if zeros is None:
        return 1 << (bits - 1)
    return unpacked(zeros, bits, grid) if zeros.dtype == "uint8" else zeros
