"""Fixed loops over floats, compiled for the processor's vector instructions in a few milliseconds.

NumPy converts float16 one value at a time and makes a pass for each operation, and importing torch or numba takes as
long as these loops do on gigabytes. No text from a file is ever part of one.
"""

import ctypes
import platform
import threading
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

LANES = 16
WORDS, SHORTS, FLOATS, HALVES, DOUBLES = (f"<{LANES} x {kind}>" for kind in ("i32", "i16", "float", "half", "double"))
STORED = {"float32": WORDS, "bfloat16": SHORTS, "float16": SHORTS}
_compiling = threading.Lock()


def each(number: int | str, kind: str = "i32") -> str:
    return f"<{', '.join([f'{kind} {number}'] * LANES)}>"


def load(name: str, dtype: str) -> str:
    """Loads vector %index of the array %NAME, as the bits of float32 values, into %NAME.bits."""
    stored = STORED[dtype]
    widen = {
        "float32": f"%{name}.bits = bitcast {WORDS} %{name}.in to {WORDS}",
        "bfloat16": f"""%{name}.low = zext {SHORTS} %{name}.in to {WORDS}
        %{name}.bits = shl {WORDS} %{name}.low, {each(16)}""",
        "float16": f"""%{name}.half = bitcast {SHORTS} %{name}.in to {HALVES}
        %{name}.wide = fpext {HALVES} %{name}.half to {FLOATS}
        %{name}.bits = bitcast {FLOATS} %{name}.wide to {WORDS}""",
    }
    return f"""%{name}.at = getelementptr {stored}, ptr %{name}, i64 %index
        %{name}.in = load {stored}, ptr %{name}.at, align 1
        {widen[dtype]}"""


def function(declarations: str, arrays: str, body: str, end: str) -> str:
    """The assembly of `@run`, which takes three named `arrays` and does `body` for each %index below %count."""
    return f"""{declarations}
    define void @run({", ".join(f"ptr %{name}" for name in arrays.split())}, i64 %count) {{
    start:
        br label %loop
    loop:
        %index = phi i64 [0, %start], [%next, %loop]
        {body}
        %next = add i64 %index, 1
        %more = icmp ult i64 %next, %count
        br i1 %more, label %loop, label %end
    end:
        {end}
        ret void
    }}"""


def padded(values: NDArray[Any]) -> NDArray[Any]:
    """With zeros, to whole vectors."""
    if not (lacking := -len(values) % LANES):
        return np.ascontiguousarray(values)
    return np.concatenate([values, np.zeros(lacking, values.dtype)])


def compiled(assembly: str) -> Any:
    """The function `void @run(ptr, ptr, ptr, i64 count)` of this LLVM assembly; None where that cannot be had."""
    with _compiling:
        return _compiled(assembly)


@cache
def _compiled(assembly: str) -> Any:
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
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(assembly), machine)
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
    loop: Any = signature(engine.get_function_address("run"))
    loop.engine = engine  # which owns the code
    return loop
