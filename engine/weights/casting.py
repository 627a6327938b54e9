"""Changing the precision of floats, rounding as torch does and never overflowing in silence."""

from typing import TYPE_CHECKING, Any

from msgspec import structs

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.dtypes import DTYPES, numpy_dtype
from tensorloupe.engine.core.sources.derived import Computed
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.weights import cast_losses

if TYPE_CHECKING:
    from numpy.typing import NDArray

TARGETS = ("float32", "bfloat16", "float16", "float64", "float8_e4m3fn", "float8_e5m2")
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


def cast(tensor: Tensor, dtype: str, *, is_optional: bool = False) -> Tensor:
    """Return a lazy cast of a float tensor. Integers, booleans and complex numbers are left alone.

    Args:
        tensor: The tensor to cast.
        dtype: The dtype of the result.
        is_optional: The user asked for this cast, so `keep_dtype` may undo it.
    """
    if not is_castable(tensor):
        return tensor
    values = tensor.values
    if values.dtype == dtype:
        return values
    values = unrounded(values)
    if values.dtype == dtype:
        return values
    return ops.elementwise(_cast, [values], dtype, cast_losses.Cast(values, dtype, is_optional))


def rounded(exact: Tensor, dtype: str) -> Tensor:
    """Return computed values in the dtype of the weight that they replace. A later cast starts from `exact`."""
    if exact.dtype == dtype:
        return exact
    return ops.elementwise(_cast, [exact], dtype, cast_losses.Cast(exact, dtype, is_rounding=True))


def unrounded(tensor: Tensor) -> Tensor:
    """Return the exact values of a result of `rounded`, and any other tensor as it is."""
    last = tensor.source.arguments[0] if isinstance(tensor.source, Computed) and tensor.source.arguments else None
    if not (isinstance(last, cast_losses.Cast) and last.is_rounding and last.tensor.count == tensor.count):
        return tensor
    return structs.replace(tensor, dtype=last.tensor.dtype, source=last.tensor.source, offset=last.tensor.offset)


def uncast(tensor: Tensor) -> Tensor:
    """Return a tensor without the narrowing casts that were the last things done to it."""
    result = tensor
    for each in cast_losses.last_casts(tensor):
        before = each.tensor
        if DTYPES[each.dtype].bits <= DTYPES[before.dtype].bits:
            result = structs.replace(tensor, dtype=before.dtype, source=before.source, offset=before.offset)
    return result


def _cast(values: "NDArray[Any]", cast: cast_losses.Cast) -> "NDArray[Any]":
    """Cast some of a tensor's values. What is lost goes to the current tally; without one, an overflow raises."""
    from tensorloupe.engine.kernels import numbers

    data, all_finite = numbers.encoded(values, cast.tensor.dtype, cast.dtype)
    result = data.view(numpy_dtype(cast.dtype))
    overflow = None if all_finite else _overflow(values, result)
    if tally := cast_losses.tally.get():
        if overflow or not _is_plainly_harmless(cast, result):
            tally.add(cast, _loss(cast, values, result, overflow))
    elif overflow:
        raise cast_losses.refusal({cast: cast_losses.Loss(overflow=overflow)})
    return result


def _overflow(values: "NDArray[Any]", result: "NDArray[Any]") -> float | None:
    """Return the first value that a cast turned into Inf or NaN, if there is one."""
    import numpy as np

    from tensorloupe.engine.kernels.widening import computable

    before, after = computable(values), computable(result)
    overflowed = before[~np.isfinite(after) & ~np.isnan(before) & (after != before)]
    return float(overflowed[0]) if len(overflowed) else None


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
        loss.squares, loss.error_squares = _sums_of_squares(cast, values, result)
    return loss


def _has_nonzero(values: "NDArray[Any]") -> bool:
    return bool(values[:64].astype(bool).any() or values.astype(bool).any())


def _sums_of_squares(cast: cast_losses.Cast, values: "NDArray[Any]", result: "NDArray[Any]") -> tuple[float, float]:
    """Return the sums of the squares of the finite values, and of the errors of their casts."""
    from tensorloupe.engine.kernels import distances

    before, after = values.reshape(1, -1), result.reshape(1, -1)
    [change] = distances.of_rows(before, cast.tensor.dtype, after, cast.dtype, distances.NO_TOLERANCE)
    return change.norm_a**2, change.norm**2
