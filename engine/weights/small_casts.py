"""Casting many small tensors in one call, since each would cost far more alone than its values do."""

from collections.abc import Sequence
from itertools import accumulate

from tensorloupe.engine.core.dtypes import item_size, numpy_dtype
from tensorloupe.engine.core.sources.base import Source
from tensorloupe.engine.core.sources.derived import Computed
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.weights.cast_losses import Cast

SMALL = 1 << 14  # In bytes. A larger tensor repays a call of its own.


def small_cast(source: Source, offset: int, length: int) -> Cast | None:
    """Return the cast of which a range of bytes is the whole result, if it is small and needs no sums of errors."""
    if length > SMALL or offset or type(source) is not Computed or len(source.arguments) != 1:
        return None
    (cast,) = source.arguments
    if not isinstance(cast, Cast) or cast.has_error_limit or cast.tensor.decoded:
        return None
    return cast if length == cast.tensor.count * source.unit else None


def cast_together(tensors: Sequence[Tensor], dtype: str, out: memoryview) -> list[int]:
    """Fill `out` with the casts of some tensors of one dtype, none of which is empty.

    Returns:
        The places of those that may have overflowed or become all zero. Casting them alone counts their losses.
    """
    import numpy as np

    from tensorloupe.engine.kernels import numbers

    old_dtype = tensors[0].dtype
    edges = [0, *accumulate(tensor.count for tensor in tensors)]
    values = np.empty(edges[-1], numpy_dtype(old_dtype))
    _read_all(tensors, values.view(np.uint8).data, [edge * item_size(old_dtype) for edge in edges])
    with np.errstate(all="ignore"):
        data, all_finite = numbers.encoded(values, old_dtype, dtype)
        out[:] = data.data
        is_harmless = data.view(numpy_dtype(dtype))[edges[:-1]].astype(bool) & all_finite
    places: list[int] = np.flatnonzero(~is_harmless).tolist()
    return places


def _read_all(tensors: Sequence[Tensor], out: memoryview, edges: list[int]) -> None:
    """Read tensors into `out` between these edges, with one read for those that follow each other in their source."""
    first = 0
    for stop in range(1, len(tensors) + 1):
        source, start = tensors[first].source, tensors[first].offset
        end = start + edges[stop] - edges[first]
        if stop == len(tensors) or tensors[stop].source is not source or tensors[stop].offset != end:
            source.read_into(out[edges[first] : edges[stop]], start)
            first = stop
