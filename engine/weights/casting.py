"""Changing the precision of floats, rounding as torch does and never overflowing in silence."""

from typing import TYPE_CHECKING, Any

from msgspec import structs

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.dtypes import DTYPES, numpy_dtype
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.weights import cast_losses

if TYPE_CHECKING:
    from numpy.typing import NDArray

TARGETS = ("float32", "bfloat16", "float16", "float64", "float8_e4m3fn", "float8_e5m2")
BULK = 1 << 26  # From this many values on, compiling a loop takes less time than it saves.
_ALIASES = {"half": "float16", "float": "float32", "double": "float64", "bf16": "bfloat16"}
_ALIASES |= {f"{short}{bits}": f"float{bits}" for short in ("f", "fp") for bits in (16, 32, 64)}


def dtype_named(name: str) -> str:
    """Return the dtype that a user means by a name such as `fp16`, or raise if tensors cannot be cast to it."""
    plain = str(name).lower().removeprefix("torch.")
    if (dtype := _ALIASES.get(plain, plain)) not in (*TARGETS, "float8_e4m3fnuz", "float8_e5m2fnuz"):
        raise TensorloupeError(f"{name} is not a dtype to cast to.", f"Choose one of {', '.join(TARGETS)}.")
    return dtype


def is_castable(tensor: Tensor) -> bool:
    return DTYPES[(tensor.decoded or tensor).dtype].kind == "float"


def cast(tensor: Tensor, dtype: str, *, bulk: bool = False, is_optional: bool = False) -> Tensor:
    """Return a lazy cast of a float tensor. Integers, booleans and complex numbers are left alone.

    Args:
        tensor: The tensor to cast.
        dtype: The dtype of the result.
        bulk: Use a compiled loop. This changes the speed, and never the result.
        is_optional: The user asked for this cast, so `keep_dtype` may undo it.
    """
    if not is_castable(tensor):
        return tensor
    values = tensor.values
    if values.dtype == dtype:
        return values
    return ops.elementwise(_cast, [values], dtype, cast_losses.Cast(values, dtype, is_optional), bulk)


def uncast(tensor: Tensor) -> Tensor:
    """Return a tensor without the narrowing casts that were the last things done to it."""
    result = tensor
    for each in cast_losses.last_casts(tensor):
        before = each.tensor
        if DTYPES[each.dtype].bits <= DTYPES[before.dtype].bits:
            result = structs.replace(tensor, dtype=before.dtype, source=before.source, offset=before.offset)
    return result


def _cast(values: "NDArray[Any]", cast: cast_losses.Cast, bulk: bool) -> "NDArray[Any]":
    """Cast some of a tensor's values. What is lost goes to the current tally; without one, an overflow raises."""
    result, overflow = None, None
    if bulk:
        from tensorloupe.engine.kernels import vector_cast

        result = vector_cast.convert(values, cast.tensor.dtype, cast.dtype)
    if result is None:
        result, overflow = _converted(values, cast.dtype)
    if tally := cast_losses.tally.get():
        if overflow or not _is_plainly_harmless(cast, result):
            tally.add(cast, _loss(cast, values, result, overflow))
    elif overflow:
        raise cast_losses.refusal({cast: cast_losses.Loss(overflow=overflow)})
    return result


def _converted(values: "NDArray[Any]", dtype: str) -> tuple["NDArray[Any]", float | None]:
    """Return the values in `dtype`, and one of them that overflows it, if any does."""
    import ml_dtypes
    import numpy as np

    if dtype == "float64":
        return values.astype(dtype), None
    single = values.astype(np.float32, copy=False)  # torch goes through float32 too.
    result: NDArray[Any] = single.astype(numpy_dtype(dtype), copy=False)
    largest = float(ml_dtypes.finfo(result.dtype).max)  # type: ignore[no-untyped-call]
    if not -largest <= single.min() <= single.max() <= largest:  # A NaN also leads here.
        exact = values.astype(np.float64)
        changed = ~np.isfinite(result.astype(np.float32)) & ~np.isnan(exact) & (result.astype(np.float64) != exact)
        if changed.any():
            return result, float(exact[changed][0])
    return result, None


def _is_plainly_harmless(cast: cast_losses.Cast, result: "NDArray[Any]") -> bool:
    """Return whether this is a whole tensor whose first value survives, so that there is nothing to add up."""
    return len(result) == cast.tensor.count and bool(result.item(0)) and not cast.has_error_limit


def _loss(
    cast: cast_losses.Cast, values: "NDArray[Any]", result: "NDArray[Any]", overflow: float | None
) -> cast_losses.Loss:
    """Return what a cast did to these values."""
    # The first value nearly always settles it, so an ordinary cast pays for no second pass.
    survives = bool(result[0]) or _has_nonzero(result)
    loss = cast_losses.Loss(survives=survives, flushes=not survives and _has_nonzero(values), overflow=overflow)
    if cast.has_error_limit:
        loss.squares, loss.error_squares = _sums_of_squares(values, result)
    return loss


def _has_nonzero(values: "NDArray[Any]") -> bool:
    return bool(values[:64].astype(bool).any() or values.astype(bool).any())


def _sums_of_squares(values: "NDArray[Any]", result: "NDArray[Any]") -> tuple[float, float]:
    """Return the sums of the squares of the finite values, and of the errors of their casts."""
    import numpy as np

    from tensorloupe.engine.kernels.widening import computable

    before, after = computable(values), computable(result)
    if not (finite := np.isfinite(after)).all():
        before, after = before[finite], after[finite]
    error = before - after
    return float(np.einsum("i,i", before, before)), float(np.einsum("i,i", error, error))
