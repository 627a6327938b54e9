"""What a kernel is written with: its decorators and the types of its arguments. The package's docstring shows how."""

import ctypes
import threading
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache, update_wrapper
from typing import Any, Generic, NamedTuple, ParamSpec, TypeAlias, TypeVar, get_args

import numpy as np

from tensorloupe.engine.support import jobs

P = ParamSpec("P")
R = TypeVar("R")
Function = TypeVar("Function", bound=Callable[..., Any])
Element = TypeVar("Element", bound=np.generic)

Vector: TypeAlias = np.ndarray[tuple[int], np.dtype[Element]]
Matrix: TypeAlias = np.ndarray[tuple[int, int], np.dtype[Element]]

# These are the functions that kernels may call, each with the liberties that the compiler may take with its floats.
CALLABLE_FROM_KERNELS: dict[Callable[..., Any], frozenset[str]] = {}

# With no runtime, a kernel cannot allocate. NumPy's error model lets a division by zero give Inf, with no branch.
NUMBA_OPTIONS = {
    "_nrt": False,
    "boundscheck": True,
    "error_model": "numpy",
    "forceinline": True,
    "no_cfunc_wrapper": True,
}

_C_TYPES = {int: ctypes.c_int64, bool: ctypes.c_int64, float: ctypes.c_double}


class ArrayType(NamedTuple):
    """The dtype and the number of axes of a kernel's array argument."""

    dtype: np.dtype[Any]
    ndim: int


class Kernel(Generic[P, R]):
    """A Python function that runs as machine code. The code is loaded, or else compiled, at the first call.

    The machine code is a C function. It takes a pointer for the result, then each scalar as 64 bits, each named
    tuple as its fields, and each array as its address and shape. It returns 0 unless the kernel raised an exception.
    """

    def __init__(self, function: Callable[P, R]) -> None:
        update_wrapper(self, function)
        self.function = function
        self.name = f"{function.__module__}:{function.__name__}"
        self._loading = threading.Lock()
        self._native: Callable[..., int] | None = None

    @cached_property
    def parameters(self) -> list[ArrayType | type]:
        annotations = self.function.__annotations__
        return [_parameter_type(annotation) for name, annotation in annotations.items() if name != "return"]

    @property
    def result_type(self) -> type | None:
        result: type | None = self.function.__annotations__["return"]
        return result

    def __call__(self, *arguments: P.args, **keywords: P.kwargs) -> R:
        if keywords:
            raise TypeError(f"{self.name} takes its arguments by position.")
        flat: list[Any] = []
        for parameter, argument in zip(self.parameters, arguments, strict=True):
            if isinstance(parameter, ArrayType):
                flat += self._address_and_shape(argument, parameter)
            elif parameter in _C_TYPES:
                flat.append(argument)
            else:
                flat += _flattened(argument)
        result: Any = _C_TYPES[self.result_type or int]()
        native = self._native or self._load()
        if native(ctypes.byref(result), *flat):
            raise IndexError(f"The arguments of {self.name} do not fit each other.")
        return result.value if self.result_type else None  # type: ignore[return-value]

    def _address_and_shape(self, array: Any, expected: ArrayType) -> tuple[int, ...]:
        if array.dtype != expected.dtype or array.ndim != expected.ndim or not array.flags.c_contiguous:
            raise TypeError(f"{self.name} needs a contiguous {expected.ndim}-dimensional array of {expected.dtype}.")
        return (array.ctypes.data, *array.shape)

    def _load(self) -> Callable[..., int]:
        from tensorloupe.engine.kernels import loader

        while not self._loading.acquire(timeout=0.02):
            jobs.breathe()
        try:
            if self._native is None:
                signature = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, *_c_types(self.parameters))
                self._native = signature(loader.address_of(self.name))
            return self._native
        finally:
            self._loading.release()


def _c_types(parameters: Iterable[ArrayType | type]) -> list[Any]:
    c_types: list[Any] = []
    for parameter in parameters:
        if isinstance(parameter, ArrayType):
            c_types += [ctypes.c_void_p] + [ctypes.c_int64] * parameter.ndim
        elif parameter in _C_TYPES:
            c_types.append(_C_TYPES[parameter])
        else:
            c_types += _c_types(parameter.__annotations__.values())
    return c_types


@lru_cache(maxsize=256, typed=True)
def _flattened(fields: Any) -> list[Any]:
    """Return the scalars of a named tuple, and of those inside it. The same few come at every call."""
    scalars: list[Any] = []
    for field in fields:
        if isinstance(field, tuple):
            scalars += _flattened(field)
        else:
            scalars.append(field)
    return scalars


def _parameter_type(annotation: Any) -> ArrayType | type:
    if isinstance(annotation, type):
        return annotation
    shape, dtype = get_args(annotation)
    return ArrayType(np.dtype(get_args(dtype)[0]), len(get_args(shape)))


def kernel(function: Callable[P, R]) -> Kernel[P, R]:
    """Make a function of a module run as machine code."""
    return Kernel(function)


def inlined(function: Function) -> Function:
    """Let kernels call a function. It is compiled into each of them, for the types that it is given there."""
    CALLABLE_FROM_KERNELS[function] = frozenset()
    return function


def summing(function: Function) -> Function:
    """Like `inlined`, but the function's sums may be reordered and fused with products, so that they vectorise."""
    CALLABLE_FROM_KERNELS[function] = frozenset({"reassoc", "contract", "nsz"})
    return function


@inlined
def require(condition: bool | np.bool) -> None:
    """Stop the kernel with `IndexError` unless a condition holds. The compiler can then rely on it."""
    if not condition:
        raise IndexError


# In a kernel, each of the next four is replaced by what `instructions.py` builds.


def smaller(a: float, b: float) -> float:
    """Return `min(a, b)` for two floats of one type. The result must not be used if either is NaN."""
    return min(a, b)


def larger(a: float, b: float) -> float:
    """Return `max(a, b)` for two floats of one type. The result must not be used if either is NaN."""
    return max(a, b)


def shift_left(bits: Any, count: Any) -> np.int32:
    """Shift the low 32 bits of an integer by `count` modulo 32."""
    return np.int32(np.int64(bits) << (count & 31))


def shift_right(bits: Any, count: Any) -> np.int32:
    """Shift the low 32 bits of an integer by `count` modulo 32, filling with zeros."""
    return np.int32((np.int64(bits) & 0xFFFFFFFF) >> (count & 31))
