"""Reading a checkpoint's weights into the torch tensors that `load_state_dict` takes."""

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING

from msgspec import structs

from tensorloupe.engine.core import roots
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.codings import with_coded_weights
from tensorloupe.engine.core.integrity import checking_checksums
from tensorloupe.engine.core.sources.blob import many_reads
from tensorloupe.engine.core.tensor import Tensor, announce_reading
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import Option, TensorloupeError
from tensorloupe.engine.support.text import some

if TYPE_CHECKING:
    import torch

MOST_CHOICES = 8


def read_state_dict(checkpoint: Checkpoint, key: str | None) -> dict[str, "torch.Tensor"]:
    """Return the weights under a root, as `Checkpoint.state_dict` describes."""
    if key and key in checkpoint.parts:
        return read_state_dict(checkpoint.parts[key], None)
    checkpoint = structs.replace(checkpoint, tensors=with_coded_weights(checkpoint.tensors))
    root = _root(checkpoint, key)
    _refuse_damage(checkpoint, root)
    tensors = root.renamed()
    if list(checkpoint.tensors) == [""]:  # A bare array has no name, and an export calls it after its file.
        tensors = [checkpoint.tensors[""].named(checkpoint.path.stem)]
    announce_reading(tensors)
    jobs.begin_phase("Reading the weights", sum(tensor.count for tensor in tensors))
    with checking_checksums(checkpoint), many_reads():
        return _read_sharing_ties(tensors)


def _root(checkpoint: Checkpoint, key: str | None) -> roots.Root:
    """Return the root with this key or, without a key, the only root of the main weights."""
    if key is not None:
        return roots.choose_root(checkpoint.tensors.values(), key)
    main_names, _ = checkpoint.split_further_sets()
    root, *rivals = roots.find_roots([checkpoint.tensors[name] for name in main_names])
    if rivals:
        keys = [choice.key for choice in (root, *rivals)]
        raise TensorloupeError(
            f"it holds {len(keys)} sets of weights: {some(keys, MOST_CHOICES)}.",
            "Choose one as the root.",
            where=checkpoint.path,
            options=[Option("root", choice) for choice in keys[:MOST_CHOICES]],
        )
    return root


def _refuse_damage(checkpoint: Checkpoint, root: roots.Root) -> None:
    """Raise unless every tensor that is lost or ambiguous is known to lie outside the root."""
    outside = checkpoint.tensors.keys() - {tensor.name for tensor in root.tensors}
    for problem in checkpoint.problems:
        is_harmless = bool(problem.tensors) and outside.issuperset(problem.tensors)
        if problem.kind in ("lost", "ambiguous") and not is_harmless:
            raise problem.as_error()


def _read_sharing_ties(tensors: Iterable[Tensor]) -> dict[str, "torch.Tensor"]:
    loaded: dict[Hashable, torch.Tensor] = {}
    state_dict = {}
    for tensor in tensors:
        values = tensor.values
        # A transpose has the same `storage` too, but another source.
        identity = values.storage, values.source, values.offset
        if identity not in loaded:
            loaded[identity] = values.torch()
        state_dict[tensor.name] = loaded[identity].view(tensor.shape)
        jobs.advance(tensor.count)
    return state_dict
