"""Which of a checkpoint's tensors are held against the catalogue: one set of weights, as they are meant."""

from functools import lru_cache

from tensorloupe.engine.core import roots
from tensorloupe.engine.core.checkpoint import Checkpoint, once_per_checkpoint
from tensorloupe.engine.core.tensor import Shape, Tensor
from tensorloupe.engine.probes.catalogue.outline import Outline
from tensorloupe.engine.probes.markers import MOST_REMEMBERED, NameIndex, index_of
from tensorloupe.engine.weights.counting import ema_copies

_INDEX_DTYPES = {"int64", "bool"}  # No layer learns these, so they are tables of positions, or masks.


def model_tensors(checkpoint: Checkpoint) -> list[Tensor]:
    """Return a checkpoint's weights without an optimiser's state."""
    return [tensor for tensor in checkpoint.weights.values() if tensor.role != "optimiser"]


@once_per_checkpoint
def name_index(checkpoint: Checkpoint) -> NameIndex:
    """Return the index of a checkpoint's `model_tensors`."""
    return index_of({tensor.name: tensor.shape for tensor in model_tensors(checkpoint)})


@once_per_checkpoint
def outline_of(checkpoint: Checkpoint) -> Outline:
    """Return the outline of a checkpoint's likeliest set of weights, without training state and averaged copies."""
    index = name_index(checkpoint)
    root = roots.find_roots(checkpoint.weights.values())[0]
    copies = ema_copies(root) if ".ema." in index.outline else ()
    tensors = [tensor for tensor in root.tensors if tensor.name not in copies] if copies else root.tensors
    is_all = len(tensors) == len(checkpoint.weights) == len(index.names)
    shapes = index.shapes if is_all else {tensor.name: tensor.shape for tensor in tensors}
    loose = [tensor.name for tensor in tensors if tensor.dtype in _INDEX_DTYPES or tensor.role == "buffer"]
    if checkpoint.weights is not checkpoint.tensors:
        biases = [tensor.name.removesuffix("weight") + "bias" for tensor in tensors if tensor.packing]
        if all(bias in shapes for bias in biases):  # Some quantisers give every layer one.
            loose += biases
    if len(shapes) > MOST_REMEMBERED:
        return Outline(shapes, loose)
    return _remembered(tuple(shapes.items()), tuple(loose))


@lru_cache(maxsize=16)
def _remembered(shapes: tuple[tuple[str, Shape], ...], loose: tuple[str, ...]) -> Outline:
    """Return one outline for all the fine-tunes of a model in a library, so that it is matched only once."""
    return Outline(dict(shapes), loose)
