"""What a comparison needs of two float arrays, in float64 and in one vector loop."""

import ctypes
import math
from functools import cache

from tensorloupe.engine.analysis.chunks import Array
from tensorloupe.engine.vectors import DOUBLES, FLOATS, LANES, STORED, WORDS, compiled, load, padded

_Results = ctypes.c_double * 5
_PRODUCTS = ("aa", "bb", "ab", "dd")


def sums(a: Array, a_dtype: str, b: Array, b_dtype: str) -> list[float] | None:
    """a·a, b·b, a·b, d·d and the largest |d|, for d = a − b. None if a value is not finite, or there is no loop."""
    if not (a_dtype in STORED and b_dtype in STORED and len(a) and (loop := compiled(_assembly(a_dtype, b_dtype)))):
        return None
    assert len(a) == len(b)
    a, b, results = padded(a), padded(b), _Results()
    loop(a.ctypes.data, b.ctypes.data, results, len(a) // LANES)
    return list(results) if math.isfinite(results[0] + results[1]) else None


@cache
def _assembly(a_dtype: str, b_dtype: str) -> str:
    def widened(name: str, dtype: str) -> str:
        return f"""{load(name, dtype)}
        %{name}.single = bitcast {WORDS} %{name}.bits to {FLOATS}
        %{name}.double = fpext {FLOATS} %{name}.single to {DOUBLES}"""

    def begun(total: str) -> str:
        return f"%{total}.before = phi {DOUBLES} [zeroinitializer, %start], [%{total}, %loop]"

    def added(total: str) -> str:
        factors = ", ".join(f"{DOUBLES} %{side}.double" for side in total)
        return f"%{total} = call {DOUBLES} @llvm.fmuladd.{kind}({factors}, {DOUBLES} %{total}.before)"

    def stored(place: int, total: str) -> str:
        how = f"fmax.{kind}(" if total == "peak" else f"fadd.{kind}(double 0.0, "
        return f"""%{total}.result = call double @llvm.vector.reduce.{how}{DOUBLES} %{total})
        %{total}.at = getelementptr double, ptr %results, i64 {place}
        store double %{total}.result, ptr %{total}.at"""

    kind, totals, lines = f"v{LANES}f64", (*_PRODUCTS, "peak"), "\n".join
    return f"""
    declare {DOUBLES} @llvm.fmuladd.{kind}({DOUBLES}, {DOUBLES}, {DOUBLES})
    declare {DOUBLES} @llvm.fabs.{kind}({DOUBLES})
    declare double @llvm.vector.reduce.fadd.{kind}(double, {DOUBLES})
    declare double @llvm.vector.reduce.fmax.{kind}({DOUBLES})
    define void @run(ptr %a, ptr %b, ptr %results, i64 %count) {{
    start:
        br label %loop
    loop:
        %index = phi i64 [0, %start], [%next, %loop]
        {lines(map(begun, totals))}
        {widened("a", a_dtype)}
        {widened("b", b_dtype)}
        %d.double = fsub {DOUBLES} %a.double, %b.double
        {lines(map(added, _PRODUCTS))}
        %size = call {DOUBLES} @llvm.fabs.{kind}({DOUBLES} %d.double)
        %larger = fcmp ogt {DOUBLES} %size, %peak.before
        %peak = select <{LANES} x i1> %larger, {DOUBLES} %size, {DOUBLES} %peak.before
        %next = add i64 %index, 1
        %more = icmp ult i64 %next, %count
        br i1 %more, label %loop, label %end
    end:
        {lines(stored(place, total) for place, total in enumerate(totals))}
        ret void
    }}"""
