"""How big a model is: tied tensors once, and training state apart."""

from collections import Counter

from msgspec import Struct

from tensorloupe.engine import jobs, quantisation
from tensorloupe.engine.checkpoint import Checkpoint, by_name
from tensorloupe.engine.dtypes import DTYPES, byte_count
from tensorloupe.engine.roots import find_roots
from tensorloupe.engine.sources.file import File
from tensorloupe.engine.tensor import Tensor

_BUFFERS: tuple[str, ...] = (
    ".running_mean",
    ".running_var",
    ".num_batches_tracked",
    ".position_ids",
    ".inv_freq",
    ".alpha",
)
_BUFFERS += (".attn.masked_bias", ".relative_position_index", ".attn_mask", ".on_input")
_TOP_BUFFERS = {
    "betas",
    "alphas_cumprod",
    "alphas_cumprod_prev",
    "sqrt_alphas_cumprod",
    "sqrt_one_minus_alphas_cumprod",
}
_TOP_BUFFERS |= {"log_one_minus_alphas_cumprod", "sqrt_recip_alphas_cumprod", "sqrt_recipm1_alphas_cumprod", "logvar"}
_TOP_BUFFERS |= {"posterior_variance", "posterior_log_variance_clipped", "posterior_mean_coef1", "posterior_mean_coef2"}
_TOP_BUFFERS |= {
    "final_logits_bias",
    "rope_freqs.weight",
    "rope.freqs",
    "running_mean",
    "running_var",
    "num_batches_tracked",
}


class Census(Struct, frozen=True):
    parameters: int
    buffers: int
    other: int  # values outside the weights: optimiser state, or a second set
    dtypes: dict[str, int]  # the weights' bytes in each, largest first
    bytes: int  # of all the tensors
    quantisation: str | None = None


def _untied(tensors: list[Tensor]) -> list[Tensor]:
    """One of each set of tied tensors."""
    if len({tensor.offset for tensor in tensors if type(tensor.source) is File}) == len(tensors):
        return tensors
    return list({tensor.storage: tensor for tensor in jobs.paced(tensors)}.values())


def count(checkpoint: Checkpoint) -> Census:
    tensors = checkpoint.tensors.values()
    weights = find_roots(tensors)[0].tensors
    stored = _untied(weights)
    counts, buffers, copies = Counter[str](), 0, 0
    for tensor in jobs.paced(stored):
        counts[tensor.dtype] += (elements := tensor.count)
        name = tensor.name
        if name.startswith("model_ema."):
            copies += elements
        elif (
            tensor.role == "buffer"
            or name.endswith(_BUFFERS)
            or name in _TOP_BUFFERS
            or (len(tensor.shape) == 4 and name.endswith(".bias"))
        ):
            buffers += elements
    groups = quantisation.find_groups(checkpoint.tensors if len(stored) == len(tensors) else by_name(stored))
    scales = sum(part.count for group in groups for part in group.companions)
    unpacked = sum(group.parameters - group.weight.count for group in groups)
    rest = _untied([*stored, *tensors])[len(stored) :] if len(weights) < len(tensors) else []
    sizes = Counter({dtype: byte_count(dtype, elements) for dtype, elements in counts.items()})
    schemes = [group.scheme for group in groups]
    schemes += [
        dtype for dtype, _ in sizes.most_common() if DTYPES[dtype].kind == "quantised" or 0 < DTYPES[dtype].bits < 8
    ]
    return Census(
        parameters=counts.total() - buffers - copies - scales + unpacked,
        buffers=buffers + scales,
        other=copies + sum(tensor.count for tensor in jobs.paced(rest)),
        dtypes=dict(sizes.most_common()),
        bytes=sizes.total() + sum(tensor.nbytes for tensor in jobs.paced(rest)),
        quantisation=", ".join(dict.fromkeys(schemes))
        or ("FP8" if any(d.startswith("float8") for d in sizes) else None),
    )
