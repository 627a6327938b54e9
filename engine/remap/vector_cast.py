"""Casts between float32, float16 and bfloat16 by the processor's vector instructions.

NumPy converts to float16 one value at a time, and importing torch or numba takes as long as casting gigabytes does.
So one fixed loop is compiled here, in a few milliseconds. Whatever is unusual is left to `casting`.
"""

import ctypes
import platform
import threading
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

LANES = 16
_WORDS, _SHORTS, _FLOATS, _HALVES = (f"<{LANES} x {kind}>" for kind in ("i32", "i16", "float", "half"))


def _each(number: int) -> str:
    return f"<{', '.join([f'i32 {number}'] * LANES)}>"


# From what is stored (%in) to the bits of a float32 (%bits), and from those to what is written (%out).
_WIDEN = {
    "float32": f"%bits = bitcast {_WORDS} %in to {_WORDS}",
    "bfloat16": f"""%low = zext {_SHORTS} %in to {_WORDS}
        %bits = shl {_WORDS} %low, {_each(16)}""",
    "float16": f"""%half = bitcast {_SHORTS} %in to {_HALVES}
        %wide = fpext {_HALVES} %half to {_FLOATS}
        %bits = bitcast {_FLOATS} %wide to {_WORDS}""",
}
_NARROW = {
    "float32": f"%out = bitcast {_WORDS} %bits to {_WORDS}",
    "bfloat16": f"""%high = lshr {_WORDS} %bits, {_each(16)}
        %odd = and {_WORDS} %high, {_each(1)}
        %bias = add {_WORDS} %odd, {_each(0x7FFF)}
        %sum = add {_WORDS} %bits, %bias
        %rounded = lshr {_WORDS} %sum, {_each(16)}
        %out = trunc {_WORDS} %rounded to {_SHORTS}""",
    "float16": f"""%single = bitcast {_WORDS} %bits to {_FLOATS}
        %rounded = fptrunc {_FLOATS} %single to {_HALVES}
        %out = bitcast {_HALVES} %rounded to {_SHORTS}""",
}
_LARGEST = {"float32": 0x7F7FFFFF, "bfloat16": 0x7F7F0000, "float16": 0x477FE000}  # as the bits of a float32
_compiling = threading.Lock()


def convert(values: NDArray[Any], source: str, target: str) -> NDArray[Any] | None:
    """The bits of the result; None if a value is NaN or out of range, or if there is no loop for this."""
    if source not in _WIDEN or target not in _NARROW or not len(values):
        return None
    with _compiling:
        loop = _loop(source, target)
    if loop is None:
        return None
    padded = np.pad(values, (0, -len(values) % LANES)) if len(values) % LANES else np.ascontiguousarray(values)
    result = np.empty(len(padded), np.uint32 if target == "float32" else np.uint16)
    largest = loop(padded.ctypes.data, result.ctypes.data, len(padded) // LANES)
    return result[: len(values)] if largest <= _LARGEST[target] else None


@cache
def _loop(source: str, target: str) -> Any:
    try:
        from llvmlite import binding as llvm

        llvm.check_jit_execution()
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        features = llvm.get_host_cpu_features()
    except (ImportError, OSError, RuntimeError):
        return None
    # Without an instruction for float16, the loop would call a library that is not linked.
    if not features.get("f16c") and platform.machine().lower() not in ("arm64", "aarch64"):
        return None
    machine = llvm.Target.from_default_triple().create_target_machine(features=features.flatten(), jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(_assembly(source, target)), machine)
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(ctypes.c_uint32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
    loop: Any = signature(engine.get_function_address("cast"))
    loop.engine = engine  # which owns the code
    return loop


def _assembly(source: str, target: str) -> str:
    """Casts `count` vectors, and returns the bits of the largest magnitude among them."""
    stored, written = (_WORDS if dtype == "float32" else _SHORTS for dtype in (source, target))
    return f"""
    declare i32 @llvm.vector.reduce.umax.v{LANES}i32({_WORDS})
    define i32 @cast(ptr %source, ptr %target, i64 %count) {{
    start:
        br label %loop
    loop:
        %index = phi i64 [0, %start], [%next, %loop]
        %before = phi {_WORDS} [zeroinitializer, %start], [%largest, %loop]
        %from = getelementptr {stored}, ptr %source, i64 %index
        %in = load {stored}, ptr %from, align 1
        {_WIDEN[source]}
        {_NARROW[target]}
        %to = getelementptr {written}, ptr %target, i64 %index
        store {written} %out, ptr %to, align 1
        %size = and {_WORDS} %bits, {_each(0x7FFFFFFF)}
        %larger = icmp ugt {_WORDS} %size, %before
        %largest = select <{LANES} x i1> %larger, {_WORDS} %size, {_WORDS} %before
        %next = add i64 %index, 1
        %more = icmp ult i64 %next, %count
        br i1 %more, label %loop, label %end
    end:
        %result = call i32 @llvm.vector.reduce.umax.v{LANES}i32({_WORDS} %largest)
        ret i32 %result
    }}"""
