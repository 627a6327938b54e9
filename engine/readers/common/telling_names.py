"""Naming the weights that a converter has only numbered, such as `arith.constant12`, after the layers that use them."""

import re
from collections import Counter
from collections.abc import Mapping

from tensorloupe.engine.core.graph import Graph, Node
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.support import jobs

_NUMBERED = re.compile(
    r"((arith|std)\.constant|tfl\.pseudo_\w*const|[Cc]onst(ant)?_|tensor_|onnx::\w+_|.*:c(?=\d))[\d_#]*(_compressed)?"
)
# With nothing but constants for inputs, these only unpack a weight for the layer that uses it.
_UNPACKING = re.compile(r"DEQUANTIZE|DENSIFY|Convert|Subtract|Multiply|Reshape|.*::(dequantize|permute_copy|t_copy).*")
# This has what a layer calls its inputs, by their positions. The first pattern that is found in its operator counts.
_PARTS = {
    r"::addmm": {0: "bias", 2: "weight"},
    r"^transpose_conv": {1: "weight", 3: "bias"},
    r"::native_layer_norm": {2: "weight", 3: "bias"},
    r"::.*batch_norm": {1: "weight", 2: "bias", 3: "running_mean", 4: "running_var"},
    r"::embedding|^gather$": {0: "weight"},
    r"conv(?!ert)|fully_?connected|matmul|(?<!bi)linear|::mm\.|embedding_lookup$": {1: "weight", 2: "bias"},
}


def is_numbered(name: str) -> bool:
    """Return whether a constant's name is only a converter's number for it."""
    return _NUMBERED.fullmatch(name) is not None


def telling_names(main: Graph, tensors: Mapping[str, Tensor]) -> dict[str, str]:
    """Return a name such as `dense.weight` for each numbered weight that a layer takes. No two are the same."""
    origins = {name: name for name, tensor in tensors.items() if tensor.role == "weight" and is_numbered(name)}
    names: dict[str, str] = {}
    constants, counts, taken = set(tensors) | {"", *main.literals}, Counter[str](), set(tensors)
    for node in jobs.paced(main.all_nodes() if origins else ()):
        if node.inputs and constants.issuperset(node.inputs) and _UNPACKING.fullmatch(node.operator):
            constants.update(node.outputs)
            if node.inputs[0] in origins:
                origins.update(dict.fromkeys(node.outputs, origins[node.inputs[0]]))
            continue
        kind = node.operator.rpartition("::")[2].partition(".")[0].lower()
        layer = ".".join(node.scope or ()) or f"{kind}_{counts[kind]}"
        counts[kind] += 1
        for position, value in enumerate(node.inputs):
            unknown = f"{kind}_input{position}" if node.scope else f"input{position}"
            if value not in origins or origins[value] in names:
                continue
            part = _part(node, position)
            name = f"{layer}.{part or unknown}"
            if name not in taken and (part or tensors[origins[value]].count > 1):
                names[origins[value]] = name
                taken.add(name)
    return names


def _part(node: Node, position: int) -> str | None:
    """Return what a layer calls its input, where that is known."""
    for operators, parts in _PARTS.items():
        if re.search(operators, node.operator, re.IGNORECASE):
            return parts.get(position)
    return None
