"""How big a model is: tied tensors once, and training state apart."""

from collections import Counter

from msgspec import Struct

from tensorloupe.engine import jobs
from tensorloupe.engine.checkpoint import Checkpoint
from tensorloupe.engine.dtypes import byte_count
from tensorloupe.engine.roots import find_roots

_BUFFERS: tuple[str, ...] = (
    ".running_mean",
    ".running_var",
    ".num_batches_tracked",
    ".position_ids",
    ".inv_freq",
    ".alpha",
)
_BUFFERS += (".attn.masked_bias", ".relative_position_index", ".attn_mask", ".on_input")


class Census(Struct, frozen=True):
    parameters: int
    buffers: int
    other: int  # values outside the weights: optimiser state, or a second set
    dtypes: dict[str, int]  # the weights' bytes in each, largest first
    bytes: int  # of all the tensors


def count(checkpoint: Checkpoint) -> Census:
    tensors = checkpoint.tensors.values()
    weights = find_roots(tensors)[0].tensors
    stored = {tensor.storage: tensor for tensor in jobs.paced(weights)}
    everything = stored if len(weights) == len(tensors) else {tensor.storage: tensor for tensor in jobs.paced(tensors)}
    counts, buffers = Counter[str](), 0
    for tensor in jobs.paced(stored.values()):
        counts[tensor.dtype] += (elements := tensor.count)
        is_mask = len(tensor.shape) == 4 and tensor.name.endswith(".bias")
        if tensor.role == "buffer" or is_mask or f".{tensor.name}".endswith(_BUFFERS):
            buffers += elements
    rest = (
        [tensor for storage, tensor in everything.items() if storage not in stored] if everything is not stored else []
    )
    sizes = Counter({dtype: byte_count(dtype, elements) for dtype, elements in counts.items()})
    return Census(
        parameters=counts.total() - buffers,
        buffers=buffers,
        other=sum(tensor.count for tensor in jobs.paced(rest)),
        dtypes=dict(sizes.most_common()),
        bytes=sizes.total() + sum(tensor.nbytes for tensor in jobs.paced(rest)),
    )
