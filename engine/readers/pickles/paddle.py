"""What PaddlePaddle does to its arrays before it pickles them."""

from collections.abc import Mapping
from typing import Any

from msgspec import structs

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.pickles.nodes import Call, checked_shape, checked_text, fields, is_call, pairs

NAMES_KEY = "StructuredToParameterName@@"  # A state dict has this beside its arrays.
PIECES_KEY = "UnpackBigParamInfor@@"  # This lists the arrays that were cut up for an old protocol.


def array_in_pair(node: Any) -> Call | None:
    """Return the array of a tensor that was saved inside a container, as a call of `tuple` on its name and array."""
    if is_call(node, "builtins.tuple"):
        match node.arguments:
            case tuple([tuple([str(), Call() as array])]) if array.name.startswith("numpy."):
                return array
    return None


def as_meant(tensor: Tensor) -> Tensor:
    """Return a tensor with its true dtype. Paddle has no uint16, and uses NumPy's for bfloat16."""
    return structs.replace(tensor, dtype="bfloat16") if tensor.dtype == "uint16" else tensor


def state_dict(tensors: list[Tensor], entries: Mapping[str, Any], prefix: str) -> list[Tensor]:
    """Return the tensors of a state dict with their true dtypes, and with the pieces of each large one joined.

    Args:
        tensors: Its arrays, as they were found.
        entries: The dict.
        prefix: What stands before its keys in the tensors' names.
    """
    by_name = {tensor.name: as_meant(tensor) for tensor in tensors}
    for key, description in pairs(entries.get(PIECES_KEY)):
        pieces = [by_name.pop(prefix + checked_text(piece)) for piece in fields(description)["slices"]]
        whole = ops.reshape(ops.concat(pieces, 0), checked_shape(fields(description)["OriginShape"]))
        by_name[prefix + checked_text(key)] = whole.named(prefix + checked_text(key))
    return list(by_name.values())
