"""The functions that the compiler turns into LLVM instructions, because their Python would not vectorise as well."""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir

from tensorloupe.engine.kernels import language, narrow_floats
from tensorloupe.engine.kernels.processor import Processor

_INT16, _INT32 = ir.IntType(16), ir.IntType(32)


def define(numba: Any, processor: Processor) -> None:
    """Teach numba the instructions that a processor has."""

    def replace(function: Any, operand_type: Any, result_type: Any, build: Callable[..., Any]) -> None:
        """Have `build` make the instructions for a call, from operands that are converted to one type."""
        language.CALLABLE_FROM_KERNELS.pop(function, None)

        @numba.extending.intrinsic  # type: ignore[untyped-decorator]
        def instruction(typing_context: Any, operands: Any) -> Any:
            common = operand_type or operands[0]

            def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
                typed = zip(numba.core.cgutils.unpack_tuple(builder, arguments[0]), operands, strict=True)
                return build(builder, *(context.cast(builder, value, kind, common) for value, kind in typed))

            return (result_type or common)(operands), lower

        numba.extending.overload(function, strict=False, jit_options=language.NUMBA_OPTIONS)(
            lambda *types: lambda *operands: instruction(operands)
        )

    replace(language.smaller, None, None, partial(_extreme, "<"))
    replace(language.larger, None, None, partial(_extreme, ">"))
    replace(language.shift_left, numba.int32, numba.int32, _shift_left)
    replace(language.shift_right, numba.int32, numba.int32, _shift_right)
    if processor.converts_float16:  # Otherwise LLVM would call a library for these.
        replace(narrow_floats.float16_value, numba.uint16, numba.float32, _from_float16)
        replace(narrow_floats.float16_code, numba.float32, numba.uint16, _to_float16)


def _extreme(comparison: str, builder: Any, a: Any, b: Any) -> Any:
    flags = ("nnan", "nsz")
    return builder.select(builder.fcmp_ordered(comparison, a, b, flags=flags), a, b, flags=flags)


def _shift_left(builder: Any, bits: Any, count: Any) -> Any:
    return builder.shl(bits, builder.and_(count, _INT32(31)))


def _shift_right(builder: Any, bits: Any, count: Any) -> Any:
    return builder.lshr(bits, builder.and_(count, _INT32(31)))


def _from_float16(builder: Any, code: Any) -> Any:
    return builder.fpext(builder.bitcast(code, ir.HalfType()), ir.FloatType())


def _to_float16(builder: Any, value: Any) -> Any:
    return builder.bitcast(builder.fptrunc(value, ir.HalfType()), _INT16)
