"""What statistics and comparison need of float arrays, in float64 and in one vector loop."""

import ctypes
import math
from functools import cache

from tensorloupe.engine.kernels.vectors import (
    DOUBLES,
    FLOATS,
    LANES,
    STORED,
    WORDS,
    compiled,
    each,
    function,
    load,
    padded,
)
from tensorloupe.engine.kernels.widening import Array

_Results = ctypes.c_double * 5
_KIND = f"v{LANES}f64"
_REDUCTIONS = {"fadd": ("0.0", "double 0.0, "), "fmax": ("0xFFF0000000000000", ""), "fmin": ("0x7FF0000000000000", "")}
# A total: its name, how its lanes are reduced, and the assembly that makes %NAME from %NAME.before.
Total = tuple[str, str, str]


def moments(values: Array, dtype: str) -> list[float] | None:
    """The sum of squares, the sum, the minimum, the maximum and the number of zeros."""
    usable = dtype in STORED and not len(values) % LANES  # padding would count as values
    return _run(_moments(dtype), values, values) if usable else None


def distances(a: Array, a_dtype: str, b: Array, b_dtype: str) -> list[float] | None:
    """a·a, b·b, a·b, d·d and the largest |d|, for d = a − b."""
    usable = a_dtype in STORED and b_dtype in STORED and len(a) == len(b)
    return _run(_distances(a_dtype, b_dtype), padded(a), padded(b)) if usable else None


def _run(assembly: str, a: Array, b: Array) -> list[float] | None:
    """None if a value is not finite, or if there is no loop on this machine."""
    if not (len(a) and (loop := compiled(assembly))):
        return None
    loop(a.ctypes.data, b.ctypes.data, results := _Results(), len(a) // LANES)
    return list(results) if math.isfinite(results[0] + results[1]) else None


@cache
def _moments(dtype: str) -> str:
    steps = f"""{_widened("a", dtype)}
        %is.zero = fcmp oeq {DOUBLES} %a.double, zeroinitializer
        %zero.double = select <{LANES} x i1> %is.zero, {DOUBLES} {each("1.0", "double")}, {DOUBLES} zeroinitializer"""
    return _loop(steps, [_products("aa"), _sum("a"), _extreme("a", "fmin"), _extreme("a", "fmax"), _sum("zero")])


@cache
def _distances(a_dtype: str, b_dtype: str) -> str:
    steps = f"""{_widened("a", a_dtype)}
        {_widened("b", b_dtype)}
        %d.double = fsub {DOUBLES} %a.double, %b.double
        %size.double = call {DOUBLES} @llvm.fabs.{_KIND}({DOUBLES} %d.double)"""
    return _loop(steps, [*map(_products, ("aa", "bb", "ab", "dd")), _extreme("size", "fmax")])


def _widened(name: str, dtype: str) -> str:
    return f"""{load(name, dtype)}
        %{name}.single = bitcast {WORDS} %{name}.bits to {FLOATS}
        %{name}.double = fpext {FLOATS} %{name}.single to {DOUBLES}"""


def _sum(of: str) -> Total:
    return f"{of}.sum", "fadd", f"%{of}.sum = fadd {DOUBLES} %{of}.sum.before, %{of}.double"


def _products(pair: str) -> Total:
    factors = ", ".join(f"{DOUBLES} %{side}.double" for side in pair)
    return pair, "fadd", f"%{pair} = call {DOUBLES} @llvm.fmuladd.{_KIND}({factors}, {DOUBLES} %{pair}.before)"


def _extreme(of: str, which: str) -> Total:
    name = f"{of}.{which}"
    step = f"""%{name}.beaten = fcmp {"ogt" if which == "fmax" else "olt"} {DOUBLES} %{of}.double, %{name}.before
        %{name} = select <{LANES} x i1> %{name}.beaten, {DOUBLES} %{of}.double, {DOUBLES} %{name}.before"""
    return name, which, step


def _loop(steps: str, totals: list[Total]) -> str:
    begin = repeat = end = ""
    for place, (name, how, step) in enumerate(totals):
        first, argument = _REDUCTIONS[how]
        begin += f"%{name}.before = phi {DOUBLES} [{each(first, 'double')}, %start], [%{name}, %loop]\n"
        repeat += f"{step}\n"
        end += f"""%{name}.result = call double @llvm.vector.reduce.{how}.{_KIND}({argument}{DOUBLES} %{name})
        %{name}.at = getelementptr double, ptr %results, i64 {place}
        store double %{name}.result, ptr %{name}.at\n"""
    declarations = f"""
    declare {DOUBLES} @llvm.fmuladd.{_KIND}({DOUBLES}, {DOUBLES}, {DOUBLES})
    declare {DOUBLES} @llvm.fabs.{_KIND}({DOUBLES})
    declare double @llvm.vector.reduce.fadd.{_KIND}(double, {DOUBLES})
    declare double @llvm.vector.reduce.fmax.{_KIND}({DOUBLES})
    declare double @llvm.vector.reduce.fmin.{_KIND}({DOUBLES})"""
    return function(declarations, "a b results", f"{begin}{steps}\n{repeat}", end)
