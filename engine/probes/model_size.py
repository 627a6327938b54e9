"""How big a model is: tied tensors once, and training state apart."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec import Struct

from tensorloupe.engine.core.checkpoint import Checkpoint, once_per_checkpoint
from tensorloupe.engine.core.dtypes import DTYPES, byte_count
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.support import jobs
from tensorloupe.engine.weights.counting import tally


class ModelSize(Struct, frozen=True):
    """The totals of a model's values and bytes.

    Attributes:
        parameters: The values of its weights, unpacked.
        buffers: The values of its buffers, and of its quantisation scales.
        other: The values outside the weights, such as optimiser state or a second set of weights.
        dtypes: The weights' bytes in each dtype, largest first.
        bytes: The size of all its tensors.
        quantisation: The names of its quantisation schemes, if it has any.
        assumptions: What had to be guessed of those schemes, for want of a config.
    """

    parameters: int
    buffers: int
    other: int
    dtypes: dict[str, int]
    bytes: int
    quantisation: str | None = None
    assumptions: tuple[str, ...] = ()

    @property
    def main_dtype(self) -> str | None:
        """The quantisation scheme, or else the dtype that takes the most bytes."""
        return self.quantisation or next(iter(self.dtypes), None)


@once_per_checkpoint
def count(checkpoint: Checkpoint) -> ModelSize:
    """Return the totals of a checkpoint's values and bytes."""
    counted = tally(checkpoint.weights.values())
    weights, buffers, others = map(_values_by_dtype, (counted.weights, counted.buffers, counted.others))
    parameters, packed = weights.total(), []
    if checkpoint.weights is not checkpoint.tensors:
        packed = [tensor for tensor in counted.weights if tensor.packing]
        scales = [part for tensor in packed for part in tensor.parts[1:]]
        weights = _values_by_dtype(tensor.parts[0] for tensor in counted.weights)
        buffers = _values_by_dtype(scales + [part for tensor in counted.buffers for part in tensor.parts])
        stored_others = _values_by_dtype(part for tensor in counted.others for part in tensor.parts)
    else:
        stored_others = others
    guesses = (tensor.packing.assumption for tensor in packed if tensor.packing)
    sizes = _bytes_by_dtype((weights + buffers) or stored_others)
    return ModelSize(
        parameters=parameters,
        buffers=buffers.total(),
        other=others.total(),
        dtypes=sizes,
        bytes=sum(_bytes_by_dtype(weights + buffers + stored_others).values()),
        quantisation=_quantisation(packed, sizes),
        assumptions=tuple(dict.fromkeys(guess.text for guess in guesses if guess)),
    )


def _values_by_dtype(tensors: Iterable[Tensor]) -> Counter[str]:
    values = defaultdict[str, int](int)
    for tensor in jobs.paced(tensors):
        values[tensor.dtype] += math.prod(tensor.shape)  # Calling `count` would slow a long listing.
    return Counter(values)


def _bytes_by_dtype(values: Counter[str]) -> dict[str, int]:
    sizes = Counter({dtype: byte_count(dtype, number) for dtype, number in values.items()})
    return dict(sizes.most_common())


def _quantisation(packed: Iterable[Tensor], dtypes: Iterable[str]) -> str | None:
    """Return the names of the quantisation schemes that the packed weights and the dtypes show."""
    schemes = [tensor.scheme for tensor in packed]
    schemes += [dtype for dtype in dtypes if DTYPES[dtype].kind == "quantised" or 0 < DTYPES[dtype].bits < 8]
    if schemes:
        return ", ".join(dict.fromkeys(schemes))
    return "FP8" if any(dtype.startswith("float8") for dtype in dtypes) else None
