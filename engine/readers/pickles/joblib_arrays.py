"""joblib's arrays. Its unpickler takes the bytes that follow an array's description, where Python's reads on."""

import math
from typing import Any

from tensorloupe.engine.readers.common import numpy_types
from tensorloupe.engine.readers.common.span import Span
from tensorloupe.engine.readers.pickles.nodes import Call, Global, LongValue, Pickle, checked_shape, fields, is_call

WRAPPER = "NumpyArrayWrapper"  # Old releases of scikit-learn had it in a module of their own.
_HAS_OBJECTS = 1  # This is a flag in a dtype's state.


def is_joblibs(pickle: Pickle) -> bool:
    """Return whether a pickle, read as Python would, names the class after whose objects joblib puts an array."""
    return any(name.attribute == WRAPPER for name in pickle.globals)


def is_wrapper(node: Any) -> bool:
    """Return whether a node describes an array whose bytes follow it."""
    return type(node) is Call and type(node.function) is Global and node.function.attribute == WRAPPER


def holds_objects(wrapper: Call) -> bool:
    """Return whether what follows a description is a pickle of its own, and not an array's bytes."""
    dtype = fields(wrapper.state).get("dtype")
    if not is_call(dtype, "numpy.dtype") or type(dtype.state) is not tuple or len(dtype.state) < 8:
        raise ValueError("an array has no dtype")
    return type(dtype.state[7]) is int and bool(dtype.state[7] & _HAS_OBJECTS)


def array_after(wrapper: Call, rest: Span) -> tuple[Call, int]:
    """Return the node of the array that a description stands for, and where in the source its bytes end.

    Args:
        wrapper: The description.
        rest: Everything that follows it.
    """
    state = fields(wrapper.state)
    shape, dtype = checked_shape(state["shape"]), state["dtype"]
    start = rest.start
    if state.get("numpy_array_alignment_bytes") is not None:
        start += 1 + rest.head(1)[0]  # The first byte counts the padding.
    size = math.prod(shape) * _item_size(dtype)
    if start + size > rest.end:
        raise ValueError("an array is cut short")
    function = Global("numpy._core.numeric", "_frombuffer", "numpy._core.numeric._frombuffer")
    return Call(function, (LongValue(rest.source, start, size, False), dtype, shape, state["order"])), start + size


def _item_size(dtype: Call) -> int:
    """Return the bytes of one element. The state has that for strings and records, and the type's code for the rest."""
    code, stated = dtype.arguments[0], dtype.state[5]
    if type(stated) is int and stated >= 0:
        return stated
    name = code.attribute if type(code) is Global else numpy_types.dtype_name(code)
    return numpy_types.array_bytes(name, ())
