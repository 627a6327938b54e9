"""A tensor's values as a stream of small arrays, in a type that NumPy computes with quickly."""

from collections.abc import Callable, Iterator

import numpy as np

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.dtypes import DTYPES, NUMBERS, item_size
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.kernels.numbers import aligned_empty
from tensorloupe.engine.kernels.widening import Array, widened
from tensorloupe.engine.support import jobs

CHUNK = 1 << 18  # A chunk of this many values stays in the processor's cache, with its temporaries.
SPAN = 1 << 24  # One thread takes this many values at a time.


def has_numbers(tensor: Tensor) -> bool:
    """Return whether a tensor's dtype can be read as numbers."""
    return (tensor.decoded or tensor).dtype in NUMBERS


def is_readable(tensor: Tensor) -> bool:
    """Return whether a tensor has numbers, and its bytes are there."""
    return has_numbers(tensor) and not tensor.missing


def spans(count: int) -> list[range]:
    """Cut a tensor's `count` values into the ranges that threads take."""
    return [range(start, min(start + SPAN, count)) for start in range(0, count, SPAN)]


def stored(tensor: Tensor, span: range, size: int = CHUNK) -> Iterator[tuple[int, Array]]:
    """Yield each chunk's start and the bytes of its values. The next chunk overwrites them."""
    values = tensor.values
    item = item_size(values.dtype)
    per_read = max(1, values.source.least_read() // item // size) * size
    buffer = aligned_empty(min(per_read, len(span)) * item, np.uint8)
    for start in range(span.start, span.stop, per_read):
        length = min(per_read, span.stop - start)
        data = buffer[: length * item]
        values.source.read_into(data.data, values.offset + start * item)
        for step in range(0, length, size):
            yield start + step, data[step * item : (step + size) * item]
            jobs.advance(min(size, length - step))


def arrays(tensor: Tensor, span: range, size: int = CHUNK) -> Iterator[tuple[int, Array]]:
    """Yield each chunk's start and its values. The next chunk overwrites them."""
    wide, dtype = np.empty(min(size, len(span)), np.float32), tensor.values.dtype
    for start, data in stored(tensor, span, size):
        yield start, widened(data, dtype, wide[: len(data) // item_size(dtype)])


def real_values(tensor: Tensor) -> Tensor:
    """Return a tensor's values, lazily, with magnitudes in place of complex ones."""
    values = tensor.values
    return ops.elementwise(real, [values], "float64") if DTYPES[values.dtype].kind == "complex" else values


def real(array: Array) -> Array:
    """Return an array with magnitudes in place of complex values."""
    if array.dtype.kind != "c":
        return array
    with np.errstate(all="ignore"):
        return np.where(np.isnan(array), np.nan, np.abs(array.astype(np.complex128)))


def block_starts(offset: int, length: int, block: int) -> Array:
    """Return where each block starts in a run of values that begins at `offset`. The first may be a partial one."""
    return np.maximum(np.arange(-(offset % block), length, block), 0)


def position(index: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the index on each axis of the value that comes at `index` in row-major order."""
    return tuple(map(int, np.unravel_index(index, shape)))


def colour_range(values: Array) -> float:
    """Return the magnitude at which a colour scale should end, so that a few outliers do not wash out the rest."""
    magnitudes = np.abs(real(values).astype(np.float64))
    magnitudes = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
    return float(np.quantile(magnitudes[:: len(magnitudes) // 50_000 + 1], 0.995)) if len(magnitudes) else 0.0


def first_where(tensor: Tensor, test: Callable[[Array], Array]) -> tuple[int, ...] | None:
    """Return the index of the first value that passes a test on arrays, or None if none does."""
    for start, values in arrays(tensor, range(tensor.count)):
        if (hits := test(values)).any():
            return position(start + int(hits.argmax()), tensor.shape)
    return None
