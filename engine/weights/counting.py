"""Which of a checkpoint's values are parameters. The banner, the structure tree and the treemap all count this way."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import groupby
from operator import attrgetter

from msgspec import Struct

from tensorloupe.engine.core import roots
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.sources.packing import Packing
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.support import jobs

# Most formats do not mark buffers or optimiser state, so these are told by their usual names.
_BUFFER_ENDINGS = (
    ".running_mean",
    ".running_var",
    ".num_batches_tracked",
    ".position_ids",
    ".inv_freq",
    ".alpha",
    ".attn.masked_bias",
    ".relative_position_index",
    ".attn_mask",
    ".on_input",
)
_BUFFER_NAMES = {
    "alphas_cumprod",
    "alphas_cumprod_prev",
    "betas",
    "final_logits_bias",
    "log_one_minus_alphas_cumprod",
    "logvar",
    "num_batches_tracked",
    "posterior_log_variance_clipped",
    "posterior_mean_coef1",
    "posterior_mean_coef2",
    "posterior_variance",
    "rope.freqs",
    "rope_freqs.weight",
    "running_mean",
    "running_var",
    "sqrt_alphas_cumprod",
    "sqrt_one_minus_alphas_cumprod",
    "sqrt_recip_alphas_cumprod",
    "sqrt_recipm1_alphas_cumprod",
}
_OPTIMISER_ENDINGS = (".exp_avg", ".exp_avg_sq", ".max_exp_avg_sq", ".momentum_buffer")
_EMA_PREFIXES = ("model_ema.", "ema_model.", "ema.")


class Tally(Struct, frozen=True):
    """A checkpoint's tensors, sorted by what they are. Of each set of tied tensors, only one is here."""

    weights: list[Tensor]
    buffers: list[Tensor]
    others: list[Tensor]  # These are optimiser state, EMA copies and rival sets of weights.


def tally(tensors: Collection[Tensor]) -> Tally:
    """Sort tensors into weights, buffers and the rest.

    Args:
        tensors: All of a checkpoint's `weights`. Their order decides only which of several tied names is counted.

    Returns:
        The tally, whose weights and buffers are those of the likeliest root.
    """
    root = roots.find_roots(tensors)[0]
    copies = ema_copies(root)
    skip = root.prefix_length
    buffer_names = {root.tensors[0].name[:skip] + name for name in _BUFFER_NAMES} if root.tensors else set()
    weights, buffers, others = [], [], []
    for tensor in jobs.paced(root.tensors):
        name, role = tensor.name, tensor.role
        is_usual = name.endswith(".weight")  # This spares most names the longer lists of endings.
        if role == "optimiser" or name in copies or (not is_usual and name.endswith(_OPTIMISER_ENDINGS)):
            others.append(tensor)
        elif role == "buffer" or name in buffer_names or (not is_usual and _has_buffer_ending(tensor)):
            buffers.append(tensor)
        else:
            weights.append(tensor)
    if len(root.tensors) < len(tensors):
        in_root = {tensor.name for tensor in root.tensors}
        others += [tensor for tensor in jobs.paced(tensors) if tensor.name not in in_root]
    if _may_have_ties(tensors):
        seen: set[object] = set()
        weights, buffers, others = _unseen(weights, seen), _unseen(buffers, seen), _unseen(others, seen)
    return Tally(weights, buffers, others)


def _has_buffer_ending(tensor: Tensor) -> bool:
    is_causal_mask = len(tensor.shape) == 4 and tensor.name.endswith("attn.bias")  # GPT-2 saves one.
    return is_causal_mask or tensor.name.endswith(_BUFFER_ENDINGS)


def ema_copies(root: roots.Root) -> set[str]:
    """Return the names under an EMA prefix in a flat state dict, unless that is a layer of the model's own."""
    skip = root.prefix_length
    copies = [tensor for tensor in root.tensors if "ema" in tensor.name and tensor.name.startswith(_EMA_PREFIXES, skip)]
    if not copies:
        return set()
    names = {tensor.name for tensor in copies}
    shapes = {tensor.shape for tensor in jobs.paced(root.tensors) if tensor.name not in names}
    if shapes and all(tensor.count == 1 or tensor.shape in shapes for tensor in copies):
        return names
    return set()


def _may_have_ties(tensors: Collection[Tensor]) -> bool:
    """Rule out ties quickly where every tensor has an offset of its own in a file, as its codes do if it has any."""
    offsets: dict[Blob, set[int]] = defaultdict(set)
    for source, neighbours in groupby(tensors, attrgetter("source")):
        if isinstance(source, Packing):
            codes = source.parts[0]
            source, neighbours = codes.source, iter([codes])
        if not isinstance(source, Blob):
            return True
        offsets[source].update(map(attrgetter("offset"), neighbours))
    return sum(map(len, offsets.values())) < len(tensors)


def _unseen(tensors: Iterable[Tensor], seen: set[object]) -> list[Tensor]:
    """Return the tensors whose storage is not yet in `seen`, and add it."""
    fresh = []
    for tensor in jobs.paced(tensors):
        storage = tensor.storage
        if storage not in seen:
            seen.add(storage)
            fresh.append(tensor)
    return fresh
