"""The weights of torch's quantised layers, which keep them in an opaque object and not among their parameters."""

import re
from collections import defaultdict

from msgspec import structs

from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.tensor import Tensor

_PACKED_OBJECT = r"(^|\.)(_packed_params|_all_weight_values|state(?=\.[0-9]))\."


def with_packed_weights(tensors: list[Tensor], in_modules: set[str]) -> list[Tensor]:
    """Return the tensors, with those inside the packed objects of quantised layers turned into weights.

    Args:
        tensors: All the tensors of a checkpoint.
        in_modules: The names of those that belong to a pickled module.
    """
    if not any(_is_quantised(tensor) or "_packed_params" in tensor.name for tensor in tensors):
        return tensors
    layers = defaultdict(list)
    for tensor in tensors:
        if tensor.name in in_modules and (match := re.search(_PACKED_OBJECT, tensor.name)):
            prefix = tensor.name[: match.end(1)]
            is_in_state = "state" in match[0]
            layers[prefix, is_in_state].append(tensor)
    weights: dict[int, Tensor] = {}
    for (prefix, is_in_state), parts in layers.items():
        # Any object can have a state, so that alone does not show a quantised layer.
        if not is_in_state or any(map(_is_quantised, parts)):
            weights |= _as_weights(prefix, parts)
    return [weights.get(id(tensor), tensor) for tensor in tensors]


def _as_weights(prefix: str, parts: list[Tensor]) -> dict[int, Tensor]:
    """Return one layer's weights, by the `id` of the tensor that each replaces.

    If the layer has one matrix and at most one vector, they get the usual names `weight` and `bias`.
    """
    parts = [part for part in parts if DTYPES[part.dtype].kind != "int"]  # Plain integers are settings.
    matrices = [part for part in parts if len(part.shape) > 1]
    vectors = [part for part in parts if len(part.shape) == 1]
    names = {}
    if len(matrices) == 1 and len(vectors) <= 1:
        names = {id(matrix): f"{prefix}weight" for matrix in matrices}
        names |= {id(vector): f"{prefix}bias" for vector in vectors}
    return {id(part): structs.replace(part, name=names.get(id(part), part.name), role="weight") for part in parts}


def _is_quantised(tensor: Tensor) -> bool:
    return DTYPES[tensor.dtype].kind == "quantised"
