"""Keras's int8 and int4 layers, whose variables are only numbered: the codes, perhaps a bias, and then the scales."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import combinations, count, takewhile
from typing import TYPE_CHECKING, Any

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.graph import Node
from tensorloupe.engine.core.sources.packing import Assumption
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.kernels import packed
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.arithmetic import ceil_div
from tensorloupe.engine.weights.schemes.layout import Decoded, Group, Layer, Undecodable, matrix_shape

if TYPE_CHECKING:
    from numpy.typing import NDArray

_FIRST = "/vars/0"


def groups_by_number(tensors: Mapping[str, Tensor], nodes: Sequence[Node]) -> list[Group]:
    """Return the quantised weights among numbered variables. The nodes that use them have their layers' settings."""
    stems = [name[:-1] for name in jobs.paced(tensors) if name.endswith(_FIRST)]
    settings = {name: node.attributes for node in jobs.paced(nodes if stems else ()) for name in node.inputs}
    groups = []
    for stem in jobs.paced(stems):
        variables = [tensors[name] for name in takewhile(tensors.__contains__, (f"{stem}{n}" for n in count()))]
        groups += _groups_of_layer(variables, settings.get(f"{stem}0", {}))
    return groups


def _groups_of_layer(variables: list[Tensor], settings: Mapping[str, Any]) -> list[Group]:
    first = next((n for n, tensor in enumerate(variables[:2]) if _is_codes(tensor)), None)
    if first is None or variables[first].role == "optimiser" or len(variables) < first + 2:
        return []
    codes, *rest = variables[first:]
    if first or codes.dtype == "uint8":
        parts = {str(number): tensor for number, tensor in enumerate([codes, *rest])}
        return [Group("Keras's GPTQ, AWQ or ternary", codes.name, parts, None)]
    # An embedding whose output projection is not tied to it has a second matrix of codes after its own parts.
    is_by_block = len(rest) > 2 and any(
        zeros.dtype == "int8" and len(order.shape) == 1 for zeros, order in _pairs(rest)
    )
    has_bias = len(rest) > 1 and DTYPES[rest[1].dtype].kind == "float"
    own, others = (rest[has_bias:][:length] for length in (3 if is_by_block else 1, None))
    parts = dict(zip(("codes", "scale", "zeros", "order"), [codes, *own], strict=False))
    groups = [Group("Keras's int8 or int4", codes.name, parts, partial(_decode, settings))]
    if others := others[len(own) :]:
        parts = {str(number): tensor for number, tensor in enumerate(others)}
        groups.append(Group("Keras's reversed embedding", others[0].name, parts, None))
    return groups


def _pairs(tensors: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
    """Return the neighbours that could be zero points, in the shape of the scales before them, and their order."""
    triples = zip(tensors, tensors[1:], tensors[2:], strict=False)
    return [(zeros, order) for scale, zeros, order in triples if scale.shape == zeros.shape]


def _is_codes(tensor: Tensor) -> bool:
    return tensor.dtype in ("int8", "uint8") and len(tensor.shape) > 1


def _decode(settings: Mapping[str, Any], layer: Layer) -> Decoded:
    codes, scale = layer["codes"], layer["scale"]
    own_group = re.split(r"[/\\]", codes.name)[-3]
    is_embedding = "output_dim" in settings or ("embedding" in own_group and "dense" not in own_group)
    if "order" in layer.parts:
        return _by_block(layer, is_embedding, is_einsum="equation" in settings)
    if not is_embedding and len(codes.shape) == 2 and codes.shape[1] == ceil_div(scale.count, 2) < scale.count:
        if "equation" in settings or own_group.startswith(("einsum", "_")):  # Its axes were merged in some order.
            raise Undecodable("int4 of an einsum")
        return _by_channel("int4", _nibbles(codes, scale.count), scale, [1])
    axes = [0] if is_embedding else _scaled_axes(codes.shape, scale.shape, str(settings.get("equation", "")))
    stated = re.match(r"int([48])", str(settings.get("dtype", "")))
    bits = stated[1] if stated else str(layer.settings.get("bits", ""))
    if bits == "4" and is_embedding and type(width := settings.get("output_dim", 2 * codes.shape[1])) is int:
        return _by_channel("int4", _nibbles(codes, width), scale, axes)
    if bits == "4":  # The first releases packed the rows, of which an odd number cannot be told from an even one.
        raise Undecodable("int4 in pairs of rows")
    decoded = _by_channel("int8", codes, scale, axes)
    is_certain = bits == "8" or len(codes.shape) > 2 or _reaches_the_ends(codes, axes[0] if axes else 0)
    return Decoded(decoded.scheme, decoded.values, (scale,), assumption=None if is_certain else _EIGHT_BITS)


_EIGHT_BITS = Assumption("bits", ("8", "4"))
_SAMPLED_CHANNELS = 16


def _reaches_the_ends(codes: Tensor, axis: int) -> bool:
    """Return whether the first channels each reach ±127, as all int8 ones do and pairs of int4 seldom do."""
    if codes.missing or not codes.count:
        return False
    sample = codes[:_SAMPLED_CHANNELS].T if axis == 0 else codes[:, :_SAMPLED_CHANNELS]
    largest = abs(sample.astype("int16")).max(axis=0)
    return bool(largest.any() and (largest[largest > 0] == 127).all())


def _scaled_axes(shape: tuple[int, ...], scale_shape: tuple[int, ...], equation: str) -> list[int]:
    """Return the kernel's axes along which the scale varies, in the scale's own order."""
    if match := re.fullmatch(r"[^,]*,(\w+)->(.*)", equation):
        return [match[1].index(label) for label in match[2] if label in match[1]]
    lengths = [length for length in scale_shape if length != 1]
    long_axes = [axis for axis, length in enumerate(shape[:8]) if length != 1]
    fits = [axes for axes in combinations(long_axes, len(lengths)) if [shape[axis] for axis in axes] == lengths]
    if len(fits) != 1 and not (fits and len(shape) == 2):  # A square matrix is scaled by column.
        raise Undecodable("int8 of an einsum", shape)
    return list(fits[-1])


def _by_channel(kind: str, codes: Tensor, scale: Tensor, axes: list[int]) -> Decoded:
    lengths = tuple(codes.shape[axis] for axis in axes)
    strides = dict(zip(axes, ops.row_major(lengths), strict=True))
    spread = ops.view(
        ops.reshape(scale, lengths), 0, codes.shape, tuple(strides.get(n, 0) for n in range(len(codes.shape)))
    )
    return Decoded(f"{kind} by channel", ops.elementwise(_divided, [codes, spread], "float32"), (scale,))


def _by_block(layer: Layer, is_embedding: bool, is_einsum: bool) -> Decoded:
    """Decode `(code - zero) * scale`, in which the blocks run along an embedding's rows and a kernel's columns."""
    codes, scale, zeros, order = (layer[part] for part in ("codes", "scale", "zeros", "order"))
    if is_einsum or re.split(r"[/\\]", codes.name)[-3].startswith(("einsum", "_")):
        raise Undecodable("int4 of an einsum")
    blocks = matrix_shape(scale)[is_embedding]
    if order.count > 1 << 24:
        raise ValueError("its blocks are too many")
    numbers = order.numpy().tolist()
    size = numbers.count(0)
    if not size or numbers != [position // size for position in range(order.count)] or numbers[-1] != blocks - 1:
        raise Undecodable("int4 in shuffled blocks")
    values = _nibbles(codes, order.count if is_embedding else scale.shape[1])
    block = (1, size) if is_embedding else (size, 1)
    return Decoded("int4 by block", packed.dequantised(values, scale, block, zeros=zeros), (scale,))


def _nibbles(codes: Tensor, columns: int) -> Tensor:
    """Return the signed values that are packed in pairs along each row, with the low half of a byte first."""
    return ops.elementwise(_signed, [packed.unpacked(codes, 4, (matrix_shape(codes)[0], columns))], "int8")


def _signed(nibbles: "NDArray[Any]") -> "NDArray[Any]":
    values: NDArray[Any] = (nibbles << 4).view("int8") >> 4
    return values


def _divided(codes: "NDArray[Any]", scale: "NDArray[Any]") -> "NDArray[Any]":
    values: NDArray[Any] = codes.astype("float32") / scale.astype("float32")
    return values
