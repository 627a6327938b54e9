"""Which stored tensors take part in quantisation. `schemes/` is imported only if a layout may apply."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.dtypes import CODES
from tensorloupe.engine.core.graph import Node
from tensorloupe.engine.core.tensor import Tensor, has_codes
from tensorloupe.engine.support import jobs

if TYPE_CHECKING:
    from tensorloupe.engine.weights.schemes.layout import Group

# Any scheme, known or not, stores its codes beside tensors with names like these.
_PART = re.compile(r"scale|zero|absmax|amax|codebook|smooth|quant_map|(^|_)(shift|offset|biases|s|suh|svh)$", re.I)
_ORDINARY = re.compile(r"(logit|layer)_?scale|scale_shift")
_CACHE_SCALES = (".k_scale", ".v_scale", ".kv_scale", ".q_scale", ".prob_scale")
_ONLY_BESIDE_CODES = (".qzeros", ".weight_scale", ".weight_scale_inv", ".biases")
_CODES = ("weight", "qweight", "weight_packed")
_ONNX_OPERATOR = re.compile(r"[Qq]uantize|Integer|NBits|Bnb4|(^|\.)Q[A-Z]")


def find_groups(tensors: Mapping[str, Tensor], nodes: Sequence[Node] = ()) -> list["Group"]:
    """Return the quantised weights of the known schemes, which are told by names or by a graph. Nothing is read."""
    if not has_codes(tensors):
        return []
    from tensorloupe.engine.weights.schemes import finding, keras, operators

    groups = operators.groups_by_operator(tensors, nodes) if nodes else []
    groups += keras.groups_by_number(tensors, nodes)
    taken = {group.codes.name for group in groups} | {tensor.name for tensor in _operands(tensors, nodes)}
    return groups + [group for group in finding.groups_by_name(tensors) if group.codes.name not in taken]


class Quantised(Struct, frozen=True):
    """The tensors, by name, that mean something only together with others."""

    weights: set[str]  # These hold codes in place of a weight's values.
    companions: set[str]  # These are scales, zero points and the like, of weights or of activations.

    @property
    def names(self) -> set[str]:
        return self.weights | self.companions


def nodes_of(checkpoint: Checkpoint) -> list[Node]:
    """Return every node of a checkpoint's graph, for `find_quantised`. Without codes, the graph is not built."""
    graph = checkpoint.graph() if checkpoint.read_graph and has_codes(checkpoint.tensors) else None
    return list(graph.all_nodes()) if graph else []


def find_quantised(tensors: Mapping[str, Tensor], nodes: Sequence[Node] = ()) -> Quantised:
    """Return every tensor that takes part in quantisation, even in a scheme that `find_groups` does not know.

    Args:
        tensors: A checkpoint's tensors.
        nodes: Its graph, if it has one. ONNX tells scales by the operators that take them, whatever their names.
    """
    found = Quantised(set(), set())
    if not (nodes or has_codes(tensors)):
        return found
    for group in find_groups(tensors, nodes):
        codes, *companions = group.names
        found.weights.add(codes)
        found.companions.update(companions)
    for tensor in _operands(tensors, nodes):
        if tensor.packing or tensor.name in found.weights or tensor.name in found.companions:
            continue
        if not _is_part(tensor) and holds_codes(tensor):
            found.weights.add(tensor.name)
        else:
            found.companions.add(tensor.name)
    for layer in _layers_with_codes(tensors):
        parts = {tensor.name for tensor in layer if _is_part(tensor)}
        weights = {tensor.name for tensor in layer if holds_codes(tensor)} - parts - found.companions
        if parts and weights:
            found.weights.update(weights)
            found.companions.update(parts)
    if found.weights:
        found.companions.update(name for name in jobs.paced(tensors) if _is_loose_scale(name, tensors))
    return found


def loose_scales(tensors: Mapping[str, Tensor], nodes: Sequence[Node] = ()) -> set[str]:
    """Return the tensors of a quantised model that belong to no weight, such as the scales of its activations."""
    by_name = {name for name in jobs.paced(tensors) if _is_loose_scale(name, tensors)}
    by_name |= {tensor.name for tensor in _operands(tensors, nodes) if _is_part(tensor)}
    converters = (node for node in jobs.paced(nodes) if node.operator in ("QuantizeLinear", "DequantizeLinear"))
    return by_name | {name for node in converters for name in node.inputs[1:] if name in tensors}


def orphans(weights: Mapping[str, Tensor]) -> list[str]:
    """Return the scales and zero points among a model's `weights` whose layer has no weight at all."""
    parts = (name.rpartition(".") for name in jobs.paced(weights) if name.endswith(_ONLY_BESIDE_CODES))
    return [f"{layer}.{own}" for layer, _, own in parts if not any(f"{layer}.{codes}" in weights for codes in _CODES)]


def is_marker(name: str) -> bool:
    """Return whether this is the tensor by which ComfyUI knows scaled FP8. It holds nothing."""
    return name.endswith("scaled_fp8")


def holds_codes(tensor: Tensor) -> bool:
    """Return whether a tensor is a matrix of integers or of 8-bit floats, which its own file does not explain."""
    is_setting = tensor.role == "buffer" and tensor.dtype == "int32" and tensor.count <= 16  # A padding is one.
    return tensor.dtype in CODES and len(tensor.shape) > 1 and not (tensor.coding or is_setting)


def _is_part(tensor: Tensor) -> bool:
    own_name = tensor.name.rpartition(".")[2]
    return bool(_PART.search(own_name)) and not _ORDINARY.search(own_name)


def _is_loose_scale(name: str, tensors: Mapping[str, Tensor]) -> bool:
    """Return whether this belongs to a quantised model but to no weight, as the scale of an activation does."""
    if name.endswith(_CACHE_SCALES) or is_marker(name):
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
    prefixes = {name.rpartition(".")[0] for name, tensor in jobs.paced(tensors.items()) if holds_codes(tensor)}
    if not prefixes:
        return []
    layers = defaultdict(list)
    for name, tensor in jobs.paced(tensors.items()):
        if (prefix := name.rpartition(".")[0]) in prefixes:
            layers[prefix].append(tensor)
    return list(layers.values())
