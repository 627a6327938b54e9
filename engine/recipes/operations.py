"""The operations in a rule's `do`. Each takes the tensors so far and its arguments, and returns lazy tensors."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.support.text import shape_text
from tensorloupe.engine.weights import casting

if TYPE_CHECKING:
    from numpy.typing import NDArray

Tensors = list[Tensor]

MOST_PARTS = 100_000


def _whole(*numbers: Any) -> tuple[int, ...]:
    """Return arguments as integers. A float will do if it is whole, as the result of `width / heads` is."""
    for number in numbers:
        if type(number) not in (int, float) or number != int(number):
            raise ValueError(f"{number!r} is not a whole number")
    return tuple(map(int, numbers))


def _counts(*numbers: Any) -> tuple[int, ...]:
    """Return arguments as positive integers."""
    if min(counts := _whole(*numbers), default=1) < 1:
        raise ValueError(f"a count must be at least 1, not {min(counts)}")
    return counts


def concat(tensors: Tensors, axis: int = 0) -> Tensors:
    """Join all the tensors along an axis."""
    return [ops.concat(tensors, *_whole(axis))]


def block_diagonal(tensors: Tensors) -> Tensors:
    """Set the matrices along the diagonal of a single one, with zeros around them."""
    if any(len(tensor.shape) != 2 for tensor in tensors):
        raise ValueError("only matrices can be set along a diagonal")
    if len({tensor.values.dtype for tensor in tensors}) > 1:
        tensors = widen(tensors)

    def band(row: int) -> Tensor:
        height, dtype = tensors[row].shape[0], tensors[row].values.dtype
        blocks = [ops.filled((height, tensor.shape[1]), 0, dtype) for tensor in tensors]
        blocks[row] = tensors[row]
        return ops.concat(blocks, 1)

    return [ops.concat([band(row) for row in range(len(tensors))], 0)]


def pick(tensors: Tensors, positions: list[int]) -> Tensors:
    """Return the tensors at these positions, which selects, reorders or repeats them."""
    return [tensors[position] for position in _whole(*positions)]


def split(tensors: Tensors, parts: int | list[int], axis: int = 0) -> Tensors:
    """Cut each tensor into a number of equal parts, or into parts of the listed sizes."""
    (axis,) = _whole(axis)

    def sizes(tensor: Tensor) -> tuple[int, ...]:
        if isinstance(parts, list):
            return _whole(*parts)
        (count,) = _counts(parts)
        if count > MOST_PARTS or tensor.shape[axis] % count:
            raise ValueError(f"axis {axis} of {shape_text(tensor.shape)} does not divide into {count} equal parts")
        return (tensor.shape[axis] // count,) * count

    return [part for tensor in tensors for part in ops.split(tensor, axis, sizes(tensor))]


def resize(tensors: Tensors, length: int, axis: int = 0) -> Tensors:
    """Give an axis of each tensor a length, by cutting its end off or by padding it with zeros."""
    (length,), (axis,) = _counts(length), _whole(axis)

    def resized(tensor: Tensor) -> Tensor:
        excess = tensor.shape[axis] - length
        if excess >= 0:
            return ops.split(tensor, axis, (length, excess))[0]
        padding = list(tensor.shape)
        padding[axis] = -excess
        return ops.concat([tensor, ops.filled(tuple(padding), 0, tensor.values.dtype)], axis)

    return [resized(tensor) for tensor in tensors]


def reshape(tensors: Tensors, *shape: Any) -> Tensors:
    """Give each tensor a shape, whose lengths come one by one or as a list."""
    lengths = shape[0] if len(shape) == 1 and isinstance(shape[0], list) else shape
    return [ops.reshape(tensor, _whole(*lengths)) for tensor in tensors]


def permute(tensors: Tensors, *axes: int) -> Tensors:
    """Reorder the axes of each tensor."""
    return [ops.permute(tensor, _whole(*axes)) for tensor in tensors]


def transpose(tensors: Tensors) -> Tensors:
    """Swap the axes of a matrix. A vector stays as it is, so one rule serves a weight and its bias."""
    return [tensor if len(tensor.shape) < 2 else ops.permute(tensor, (1, 0)) for tensor in tensors]


def interleave(tensors: Tensors, parts: int, heads: int) -> Tensors:
    """Reorder rows from all of q, all of k, all of v to the q, k and v of each head in turn."""
    return [ops.swap_row_groups(tensor, (*_counts(parts, heads), -1), (1, 0, 2)) for tensor in tensors]


def deinterleave(tensors: Tensors, parts: int, heads: int) -> Tensors:
    """Undo `interleave`."""
    return interleave(tensors, heads, parts)


def rotary_to_pairs(tensors: Tensors, heads: int) -> Tensors:
    """Reorder rows from rotating each head's two halves (Hugging Face) to rotating neighbours (Meta, GGUF)."""
    return [ops.swap_row_groups(tensor, (*_counts(heads), 2, -1), (0, 2, 1)) for tensor in tensors]


def rotary_to_halves(tensors: Tensors, heads: int) -> Tensors:
    """Undo `rotary_to_pairs`."""
    return [ops.swap_row_groups(tensor, (*_counts(heads), -1, 2), (0, 2, 1)) for tensor in tensors]


def affine(tensors: Tensors, scale: float, shift: float = 0) -> Tensors:
    """Return `scale * x + shift`, worked out in at least float32."""
    if (scale, shift) == (1, 0):
        return tensors
    if any(DTYPES[tensor.values.dtype].kind != "float" for tensor in tensors):
        raise ValueError("only floats can be scaled or shifted")

    def changed(tensor: Tensor) -> Tensor:
        wide = "float64" if tensor.dtype == "float64" else "float32"
        return casting.cast(ops.elementwise(_affine, [tensor], wide, wide, float(scale), float(shift)), tensor.dtype)

    return [changed(tensor.values) for tensor in tensors]


def _affine(values: "NDArray[Any]", dtype: str, scale: float, shift: float) -> "NDArray[Any]":
    scaled: NDArray[Any] = values.astype(dtype) * scale
    return scaled + shift if shift else scaled  # Adding 0 would lose the sign of -0.


def constant(tensors: Tensors, shape: list[int], value: float, dtype: str | None = None) -> Tensors:
    """Replace the tensors by one that is filled with a value. Its dtype is by default that of the first."""
    default_dtype = tensors[0].values.dtype if tensors else "float32"
    dtype = casting.dtype_named(dtype) if dtype else default_dtype
    if min(lengths := _whole(*shape), default=0) < 0:
        raise ValueError(f"{shape} is not a shape")
    return [ops.filled(lengths, value if isinstance(value, int) else float(value), dtype)]


def append(tensors: Tensors, shape: list[int], value: float, dtype: str | None = None) -> Tensors:
    """Add a constant after the tensors."""
    return tensors + constant(tensors, shape, value, dtype)


def cast(tensors: Tensors, dtype: str) -> Tensors:
    """Cast the floats to a dtype, in a way that `keep_dtype` can undo."""
    return [casting.cast(tensor, casting.dtype_named(dtype), is_optional=True) for tensor in tensors]


def widen(tensors: Tensors) -> Tensors:
    """Cast to at least float32, so that the arithmetic that follows is not rounded away."""
    return [tensor if tensor.values.dtype == "float64" else casting.cast(tensor, "float32") for tensor in tensors]


OPERATIONS: dict[str, Callable[..., Tensors]] = {
    operation.__name__: operation
    for operation in (
        *(concat, block_diagonal, split, pick, resize, reshape, permute, transpose, interleave, deinterleave),
        *(rotary_to_pairs, rotary_to_halves, affine, constant, append, cast, widen),
    )
}
