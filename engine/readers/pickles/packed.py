"""The weights of torch's quantised layers, which keep them in an opaque object and not among their parameters."""

import re
from collections import defaultdict

from msgspec import structs

from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.tensor import Tensor

_INSIDE = re.compile(r"(^|\.)(_packed_params|_all_weight_values|state(?=\.[0-9]))\.")


def with_packed_weights(tensors: list[Tensor], in_modules: set[str]) -> list[Tensor]:
    """They count as weights. A layer's one matrix and its bias get their usual names."""
    if not any(DTYPES[tensor.dtype].kind == "quantised" or "_packed_params" in tensor.name for tensor in tensors):
        return tensors
    layers = defaultdict(list)
    for tensor in tensors:
        if tensor.name in in_modules and (inside := _INSIDE.search(tensor.name)):
            layers[tensor.name[: inside.end(1)], "state" in inside[0]].append(tensor)
    changed = {}
    for (layer, in_state), parts in layers.items():
        if in_state and not any(DTYPES[part.dtype].kind == "quantised" for part in parts):
            continue
        parts = [part for part in parts if DTYPES[part.dtype].kind != "int"]  # the rest are settings
        matrices, vectors = [p for p in parts if len(p.shape) > 1], [p for p in parts if len(p.shape) == 1]
        is_plain = len(matrices) == 1 and len(vectors) <= 1
        for part in parts:
            name = layer + ("weight" if len(part.shape) > 1 else "bias") if is_plain and part.shape else part.name
            changed[id(part)] = structs.replace(part, name=name, role="weight")
    return [changed.get(id(tensor), tensor) for tensor in tensors]
