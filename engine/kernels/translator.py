"""Translating a kernel to LLVM IR, wrapped in the C function that `Kernel` calls. Only this module imports numba."""

import os
import sys
from contextlib import chdir
from functools import cache
from importlib import import_module
from typing import Any

from llvmlite import binding as llvm
from llvmlite import ir

from tensorloupe.engine.kernels import instructions, language, processor
from tensorloupe.engine.kernels.language import NUMBA_OPTIONS, ArrayType, Kernel
from tensorloupe.engine.kernels.loader import ENTRY

# These keep LLVM from calling memset for a loop or Windows' __chkstk for a frame, and let it use the widest vectors.
_ATTRIBUTES = '"no-builtins" "no-stack-arg-probe" "prefer-vector-width"="512" nounwind'
_INT64 = ir.IntType(64)


def translated(kernel: Kernel[..., Any]) -> Any:
    """Return a kernel and its entry point as an LLVM module that is not yet optimised."""
    # numba would read its settings from the working folder, which may have come with a model.
    with chdir(sys.prefix):
        dispatcher = _dispatcher(kernel)
    [argument_types] = dispatcher.overloads
    module = llvm.parse_assembly(_entry_point(dispatcher.overloads[argument_types]))
    text = dispatcher.inspect_llvm(argument_types)
    # numba calls the C library for a square root, which every processor has an instruction for.
    text = text.replace("@sqrt(", "@llvm.sqrt.f64(").replace("@sqrtf(", "@llvm.sqrt.f32(")
    module.link_in(llvm.parse_assembly(text))
    for symbol in [*module.functions, *module.global_variables]:
        if not symbol.is_declaration and symbol.name != ENTRY and not symbol.name.startswith("llvm."):
            symbol.linkage = "internal"
    return module


def _dispatcher(kernel: Kernel[..., Any]) -> Any:
    """Have numba compile a kernel for the types that it is annotated with."""
    numba = _numba()
    for function in language.CALLABLE_FROM_KERNELS:
        _register(function)
    result_type = _numba_type(kernel.result_type) if kernel.result_type else numba.void
    signature = result_type(*map(_numba_type, kernel.parameters))
    return numba.njit(signature, no_cpython_wrapper=True, **NUMBA_OPTIONS)(kernel.function)


@cache
def _numba() -> Any:
    """Import numba with settings of our own. Its optimiser is off, since ours runs once the entry point is added."""
    for variable in [variable for variable in os.environ if variable.startswith("NUMBA_")]:
        del os.environ[variable]
    os.environ.update(NUMBA_OPT="0", NUMBA_LOOP_VECTORIZE="0", NUMBA_DISABLE_INTEL_SVML="1")
    numba = import_module("numba")
    instructions.define(numba, processor.host())
    return numba


@cache
def _register(function: Any) -> None:
    liberties = set(language.CALLABLE_FROM_KERNELS[function])
    _numba().extending.register_jitable(fastmath=liberties or False, **NUMBA_OPTIONS)(function)


def _numba_type(parameter: ArrayType | type) -> Any:
    numba = _numba()
    if isinstance(parameter, ArrayType):
        return numba.types.Array(numba.from_dtype(parameter.dtype), parameter.ndim, "C")
    if issubclass(parameter, tuple):
        fields = [_numba_type(field) for field in parameter.__annotations__.values()]
        return numba.types.BaseTuple.from_types(fields, parameter)
    return {int: numba.int64, float: numba.float64, bool: numba.boolean}[parameter]


def _entry_point(compiled: Any) -> str:
    """Return the IR of the C function that `Kernel` calls, which passes its arguments on to numba's function."""
    context, signature, types = compiled.target_context, compiled.signature, _numba().types
    c_types = [ir.PointerType(), *_c_types(context, signature.args)]
    module = context.create_module("entry")
    entry = ir.Function(module, ir.FunctionType(ir.IntType(32), c_types), ENTRY)
    builder = ir.IRBuilder(entry.append_basic_block())
    result_address, *c_arguments = entry.args
    remaining = iter(c_arguments)
    arguments = [_take_argument(context, builder, argument, remaining) for argument in signature.args]
    callee = context.declare_function(module, compiled.fndesc)
    status, result = context.call_conv.call_function(builder, callee, signature.return_type, signature.args, arguments)
    if signature.return_type != types.void:
        builder.store(result, result_address)
    builder.ret(builder.zext(status.is_error, ir.IntType(32)))
    set.add(entry.attributes, _ATTRIBUTES)  # llvmlite's own `add` refuses the attributes that it does not know.
    return str(module)


def _c_types(context: Any, numba_types: Any) -> list[Any]:
    """Return the types of the C arguments that stand for some of numba's."""
    types = _numba().types
    c_types = []
    for numba_type in numba_types:
        if isinstance(numba_type, types.Array):
            c_types += [context.get_data_type(numba_type.dtype).as_pointer()] + [_INT64] * numba_type.ndim
        elif isinstance(numba_type, types.BaseTuple):
            c_types += _c_types(context, numba_type)
        else:
            c_types.append(ir.DoubleType() if numba_type == types.float64 else _INT64)
    return c_types


def _take_argument(context: Any, builder: Any, numba_type: Any, c_arguments: Any) -> Any:
    """Build one of numba's arguments from the next of the C function's."""
    types = _numba().types
    if isinstance(numba_type, types.BaseTuple):
        fields = [_take_argument(context, builder, field, c_arguments) for field in numba_type]
        return context.make_tuple(builder, numba_type, fields)
    first = next(c_arguments)
    if numba_type == types.boolean:
        return builder.icmp_unsigned("!=", first, _INT64(0))
    if not isinstance(numba_type, types.Array):
        return first
    first.add_attribute("noalias")
    shape = [next(c_arguments) for _ in range(numba_type.ndim)]
    for length in shape:
        builder.assume(builder.icmp_unsigned("<", length, _INT64(1 << 48)))
    item_size = _INT64(numba_type.dtype.bitwidth // 8)
    strides = [builder.mul(length, item_size) for length in shape[1:]] + [item_size]
    array = context.make_array(numba_type)(context, builder)
    context.populate_array(array, data=first, shape=shape, strides=strides, itemsize=item_size, meminfo=None)
    return array._getvalue()
