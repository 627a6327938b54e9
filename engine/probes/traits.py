"""Quick questions about a tensor or a checkpoint, which are answered without reading any value."""

from collections.abc import Iterable

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.support import jobs

LARGEST_KERNEL = 32


def has_card_metadata(checkpoint: Checkpoint) -> bool:
    """Return whether a checkpoint has ModelSpec's or kohya's metadata, from which a model card is made."""
    return any(key.startswith(("modelspec.", "ss_")) for key in checkpoint.metadata)


def files_with_tensors(checkpoint: Checkpoint) -> list[Location]:
    """Return the files that a checkpoint was read from, without a shard index."""
    return [path for path in checkpoint.outer_files if path.suffix != ".json"]


def has_filters(tensor: Tensor) -> bool:
    """Return whether a tensor has the shape of a 2D convolution's weight, with kernels that are worth drawing."""
    if len(tensor.shape) != 4 or tensor.count == 0:
        return False
    _, _, height, width = tensor.shape
    return 1 < height <= LARGEST_KERNEL and 1 < width <= LARGEST_KERNEL


def source_file_names(tensor: Tensor) -> list[str]:
    """Return the names of the files that a tensor's bytes come from."""
    return sorted({leaf.path.name for leaf in tensor.source.leaves() if isinstance(leaf, Blob)})


def tied_to(tensor: Tensor, tensors: Iterable[Tensor]) -> list[Tensor]:
    """Return the other tensors that start at the same place in the same storage as `tensor`."""
    if tensor.count == 0:
        return []
    same_offset = (other for other in jobs.paced(tensors) if other.offset == tensor.offset)
    return [other for other in same_offset if other.storage == tensor.storage and other.name != tensor.name]
