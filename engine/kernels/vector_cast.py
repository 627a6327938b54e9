"""Casts between float32, float16 and bfloat16 in one vector loop. Whatever is unusual is left to `casting`."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorloupe.engine.core.dtypes import numpy_dtype
from tensorloupe.engine.kernels.vectors import (
    FLOATS,
    HALVES,
    LANES,
    SHORTS,
    STORED,
    WORDS,
    compiled,
    each,
    function,
    load,
    padded,
)

# From the bits of a float32 to what is written (%out).
_NARROW = {
    "float32": f"%out = bitcast {WORDS} %source.bits to {WORDS}",
    "bfloat16": f"""%high = lshr {WORDS} %source.bits, {each(16)}
        %odd = and {WORDS} %high, {each(1)}
        %bias = add {WORDS} %odd, {each(0x7FFF)}
        %sum = add {WORDS} %source.bits, %bias
        %rounded = lshr {WORDS} %sum, {each(16)}
        %out = trunc {WORDS} %rounded to {SHORTS}""",
    "float16": f"""%single = bitcast {WORDS} %source.bits to {FLOATS}
        %rounded = fptrunc {FLOATS} %single to {HALVES}
        %out = bitcast {HALVES} %rounded to {SHORTS}""",
}
_LARGEST = {"float32": 0x7F7FFFFF, "bfloat16": 0x7F7F0000, "float16": 0x477FE000}  # as the bits of a float32


def convert(values: NDArray[Any], source: str, target: str) -> NDArray[Any] | None:
    """Return the cast values; None if a value is NaN or out of range, or if there is no loop for this."""
    if not (source in STORED and target in STORED and len(values) and (loop := compiled(_assembly(source, target)))):
        return None
    whole = padded(values)
    result, largest = np.empty(len(whole), np.uint32 if target == "float32" else np.uint16), np.empty(1, np.uint32)
    loop(whole.ctypes.data, result.ctypes.data, largest.ctypes.data, len(whole) // LANES)
    return result[: len(values)].view(numpy_dtype(target)) if largest[0] <= _LARGEST[target] else None


@cache
def _assembly(source: str, target: str) -> str:
    """Casts `count` vectors, and stores the bits of the largest magnitude among them."""
    written = STORED[target]
    body = f"""%before = phi {WORDS} [zeroinitializer, %start], [%largest, %loop]
        {load("source", source)}
        {_NARROW[target]}
        %to = getelementptr {written}, ptr %target, i64 %index
        store {written} %out, ptr %to, align 1
        %size = and {WORDS} %source.bits, {each(0x7FFFFFFF)}
        %larger = icmp ugt {WORDS} %size, %before
        %largest = select <{LANES} x i1> %larger, {WORDS} %size, {WORDS} %before"""
    end = f"""%result = call i32 @llvm.vector.reduce.umax.v{LANES}i32({WORDS} %largest)
        store i32 %result, ptr %peak"""
    return function(f"declare i32 @llvm.vector.reduce.umax.v{LANES}i32({WORDS})", "source target peak", body, end)
