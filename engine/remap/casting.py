"""Changing the precision of floats, rounding as torch does and never overflowing in silence."""

from typing import TYPE_CHECKING, Any

from tensorloupe.engine import ops
from tensorloupe.engine.dtypes import DTYPES, numpy_dtype
from tensorloupe.engine.errors import TensorloupeError
from tensorloupe.engine.tensor import Tensor

if TYPE_CHECKING:
    from numpy.typing import NDArray

TARGETS = ("float32", "bfloat16", "float16", "float64", "float8_e4m3fn", "float8_e5m2")
BULK = 1 << 26  # from this many values on, compiling a loop takes less time than it saves
_ALIASES = {"half": "float16", "float": "float32", "double": "float64", "bf16": "bfloat16"}
_ALIASES |= {f"{short}{bits}": f"float{bits}" for short in ("f", "fp") for bits in (16, 32, 64)}


def dtype_named(name: str) -> str:
    plain = str(name).lower().removeprefix("torch.")
    if (dtype := _ALIASES.get(plain, plain)) not in (*TARGETS, "float8_e4m3fnuz", "float8_e5m2fnuz"):
        raise TensorloupeError(f"{name} is not a dtype to cast to. Choose one of {', '.join(TARGETS)}.")
    return dtype


def is_castable(tensor: Tensor) -> bool:
    return DTYPES[(tensor.decoded or tensor).dtype].kind == "float"


def cast(tensor: Tensor, dtype: str, bulk: bool = False) -> Tensor:
    """Integers, booleans and complex numbers are left alone. `bulk` changes the speed, and never the result."""
    if not is_castable(tensor):
        return tensor
    values = tensor.values
    if values.dtype == dtype:
        return values
    if bulk:
        return ops.elementwise(_cast_in_bulk, [values], dtype, values.dtype, dtype, tensor.name)
    return ops.elementwise(_cast, [values], dtype, dtype, tensor.name)


def _cast_in_bulk(values: "NDArray[Any]", source: str, dtype: str, name: str) -> "NDArray[Any]":
    from tensorloupe.engine.remap import vector_cast

    result = vector_cast.convert(values, source, dtype)
    return _cast(values, dtype, name) if result is None else result


def _cast(values: "NDArray[Any]", dtype: str, name: str) -> "NDArray[Any]":
    import ml_dtypes
    import numpy as np

    if dtype == "float64":
        return values.astype(dtype)
    single = values.astype(np.float32, copy=False)  # torch goes through float32 too
    result: NDArray[Any] = single.astype(numpy_dtype(dtype), copy=False)
    largest = float(ml_dtypes.finfo(result.dtype).max)  # type: ignore[no-untyped-call]
    if not -largest <= single.min() <= single.max() <= largest:  # a NaN also leads here
        exact = values.astype(np.float64)
        changed = ~np.isfinite(result.astype(np.float32)) & ~np.isnan(exact) & (result.astype(np.float64) != exact)
        if changed.any():
            raise TensorloupeError(
                f"{name} holds {exact[changed][0]:.6g}, which overflows {dtype} (its largest is {largest:.6g}). "
                f"Cast to a wider type, or keep that tensor's own (--keep-dtype '{name}')."
            )
    return result
