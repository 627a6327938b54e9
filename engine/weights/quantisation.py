"""Schemes that spread one quantised weight over a group of ordinary tensors."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct

from tensorloupe.engine.core.checkpoint import Node
from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError

# The endings of the tensors that go with a layer's packed weight.
_GPTQ = (".qzeros", ".scales", ".g_idx")
_BITSANDBYTES_4 = tuple(f".weight.{part}" for part in ("absmax", "quant_map", "nested_absmax", "nested_quant_map"))
_BITSANDBYTES_4 += (".weight.quant_state.bitsandbytes__nf4", ".weight.quant_state.bitsandbytes__fp4")
_SCALES = (
    ".weight_scale",
    ".weight_scale_inv",
    ".weight_scale_2",
    ".weight_global_scale",
    ".weight_zero_point",
    ".weight_shape",
    ".weight_g_idx",
    ".scale_weight",
    ".scale_input",
    ".input_scale",
    ".input_global_scale",
    ".input_zero_point",
    ".comfy_quant",
)
_COMPANIONS = {
    ".qweight": _GPTQ,
    ".weight_packed": _SCALES,
    "_blocks": ("_scales",),
    ".weight": (*_BITSANDBYTES_4, ".SCB", ".weight_format", *_SCALES),
}
_ENDINGS = tuple({ending for endings in _COMPANIONS.values() for ending in endings})

# Any scheme, known or not, stores its codes in one of these dtypes, beside tensors with names like these.
_CODE_DTYPES = {name for name, dtype in DTYPES.items() if dtype.kind == "int" and dtype.bits <= 32}
_CODE_DTYPES |= {name for name, dtype in DTYPES.items() if dtype.kind == "float" and dtype.bits <= 8}
_PART = re.compile(r"scale|zero|absmax|amax|codebook|smooth|quant_map|(^|_)(shift|offset|biases|s|suh|svh)$", re.I)
_ORDINARY = re.compile(r"(logit|layer)_?scale|scale_shift")
_CACHE_SCALES = (".k_scale", ".v_scale", ".kv_scale", ".q_scale", ".prob_scale")
_ONNX_OPERATOR = re.compile(r"[Qq]uantize|Integer|NBits|Bnb4|(^|\.)Q[A-Z]")


class _QuantState(Struct):
    shape: tuple[int, ...]


class Group(Struct, frozen=True):
    """A packed weight with its scales and other companions. `parameters` is its number of values once unpacked."""

    scheme: str
    weight: Tensor
    companions: tuple[Tensor, ...]
    parameters: int

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the weight that it stands for, with 0 for a length that the tensors do not show."""
        if self.parameters == self.weight.count:
            return self.weight.shape
        if self.weight.name.endswith(".qweight"):
            rows = next((t.shape[-1] for t in self.companions if t.name.endswith(".scales") and t.shape), 0)
            return rows, self.parameters // rows if rows else 0
        if state := next((t for t in self.companions if ".quant_state." in t.name and t.nbytes < 4096), None):
            with suppress(TensorloupeError, msgspec.DecodeError):
                return msgspec.json.decode(state.source.read(state.offset, state.nbytes), type=_QuantState).shape
        shows_rows = self.weight.shape and not self.scheme.startswith("bitsandbytes")
        rows = self.weight.shape[0] if shows_rows else 0
        return rows, self.parameters // rows if rows else 0

    @property
    def names(self) -> list[str]:
        return [tensor.name for tensor in (self.weight, *self.companions)]


def find_groups(tensors: Mapping[str, Tensor]) -> list[Group]:
    """Return the quantised weights of the known schemes, which are told by their tensors' names."""
    candidates = [name for name in tensors if name.endswith(_ENDINGS)]
    stems = {name.removesuffix(end) for name in jobs.paced(candidates) for end in _ENDINGS if name.endswith(end)}
    groups = []
    for stem in jobs.paced(sorted(stems)):
        for ending, others in _COMPANIONS.items():
            parts = {other: tensors[stem + other] for other in others if stem + other in tensors}
            weight = tensors.get(stem + ending)
            if parts and weight and (recognised := _scheme(ending, weight, parts)):
                scheme, parameters = recognised
                groups.append(Group(scheme, weight, tuple(parts.values()), parameters))
    return groups


def _scheme(ending: str, weight: Tensor, parts: Mapping[str, Tensor]) -> tuple[str, int] | None:
    """Return the name of a group's scheme and its number of parameters, or None if it is no known scheme."""
    if ending == ".qweight":
        scales, zeros = parts.get(".scales"), parts.get(".qzeros")
        if not (scales and zeros and len(weight.shape) == len(scales.shape) == len(zeros.shape) == 2 and scales.count):
            return "packed integers", weight.count * 8
        bits = max(1, zeros.shape[1] * 32 // scales.shape[1])
        return f"{'GPTQ' if weight.shape[1] == scales.shape[1] else 'AWQ'} {bits}-bit", weight.count * 32 // bits
    if ending == ".weight_packed":
        return "compressed-tensors 4-bit", weight.nbytes * 2
    if ending == "_blocks":
        return ("MXFP4", weight.count * 2) if weight.dtype == "uint8" else None
    if ".weight.absmax" in parts:
        return f"bitsandbytes {'FP4' if any(name.endswith('fp4') for name in parts) else 'NF4'}", weight.nbytes * 2
    if ".SCB" in parts:
        return "bitsandbytes 8-bit", weight.count
    if weight.dtype.startswith("float8"):
        return "scaled FP8", weight.count
    return {"int8": ("scaled int8", weight.count), "uint8": ("NVFP4", weight.count * 2)}.get(weight.dtype)


class Quantised(Struct, frozen=True):
    """The tensors, by name, that mean something only together with others."""

    weights: set[str]  # These hold codes in place of a weight's values.
    companions: set[str]  # These are scales, zero points and the like, of weights or of activations.

    @property
    def names(self) -> set[str]:
        return self.weights | self.companions


def find_quantised(tensors: Mapping[str, Tensor], nodes: Sequence[Node] = ()) -> Quantised:
    """Return every tensor that takes part in quantisation, even in a scheme that `find_groups` does not know.

    Args:
        tensors: A checkpoint's tensors.
        nodes: Its graph, if it has one. ONNX tells scales by the operators that take them, whatever their names.
    """
    found = Quantised(set(), set())
    if not nodes and _CODE_DTYPES.isdisjoint({tensor.dtype for tensor in tensors.values()}):
        return found
    for group in find_groups(tensors):
        found.weights.add(group.weight.name)
        found.companions.update(part.name for part in group.companions)
    for tensor in _operands(tensors, nodes):
        if not _is_part(tensor) and _holds_codes(tensor):
            found.weights.add(tensor.name)
        else:
            found.companions.add(tensor.name)
    for layer in _layers_with_codes(tensors):
        parts = {tensor.name for tensor in layer if _is_part(tensor)}
        weights = {tensor.name for tensor in layer if _holds_codes(tensor)} - parts - found.companions
        if parts and weights:
            found.weights.update(weights)
            found.companions.update(parts)
    if found.weights:
        found.companions.update(name for name in jobs.paced(tensors) if _is_loose_scale(name, tensors))
    return found


def _holds_codes(tensor: Tensor) -> bool:
    return tensor.dtype in _CODE_DTYPES and len(tensor.shape) > 1


def _is_part(tensor: Tensor) -> bool:
    own_name = tensor.name.rpartition(".")[2]
    return bool(_PART.search(own_name)) and not _ORDINARY.search(own_name)


def _is_loose_scale(name: str, tensors: Mapping[str, Tensor]) -> bool:
    """Return whether this belongs to a quantised model but to no weight, as the scale of an activation does."""
    if name.endswith(_CACHE_SCALES) or name.rpartition(".")[2] == "scaled_fp8":
        return True
    return name.endswith("scale") and name.removesuffix("scale") + "zero_point" in tensors


def _operands(tensors: Mapping[str, Tensor], nodes: Sequence[Node]) -> Iterator[Tensor]:
    """Yield the tensors that ONNX's quantisation operators take."""
    for node in jobs.paced(nodes):
        if _ONNX_OPERATOR.search(node.operator):
            takes_floats = node.operator.rpartition(".")[2] in ("QuantizeLinear", "DynamicQuantizeLinear")
            inputs = node.inputs[1:] if takes_floats else node.inputs
            yield from (tensors[name] for name in inputs if name in tensors)


def _layers_with_codes(tensors: Mapping[str, Tensor]) -> list[list[Tensor]]:
    """Return the tensors of each layer that has a matrix of integers or of 8-bit floats."""
    prefixes = {name.rpartition(".")[0] for name, tensor in jobs.paced(tensors.items()) if _holds_codes(tensor)}
    if not prefixes:
        return []
    layers = defaultdict(list)
    for name, tensor in jobs.paced(tensors.items()):
        if (prefix := name.rpartition(".")[0]) in prefixes:
            layers[prefix].append(tensor)
    return list(layers.values())
