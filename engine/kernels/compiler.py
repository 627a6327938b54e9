"""The helper process that compiles kernels. It is the only module that imports numba.

numba translates a kernel to LLVM IR. That is wrapped in the C function that `Kernel` calls, optimised as a whole, and
turned into object code that refers to nothing outside itself.
"""

import argparse
import ctypes
import os
import pkgutil
import subprocess
import sys
from contextlib import chdir
from functools import cache as once
from importlib import import_module
from typing import Any

from llvmlite import binding as llvm
from llvmlite import ir

from tensorloupe.engine import kernels
from tensorloupe.engine.kernels import cache, instructions, language, moments, processor
from tensorloupe.engine.kernels.language import NUMBA_OPTIONS, ArrayType, Kernel
from tensorloupe.engine.kernels.loader import ENTRY

# These keep LLVM from calling memset for a loop or Windows' __chkstk for a frame, and let it use the widest vectors.
_ATTRIBUTES = '"no-builtins" "no-stack-arg-probe" "prefer-vector-width"="512" nounwind'
_INT64 = ir.IntType(64)


def main() -> None:
    """Compile one kernel or all of them, as the command line asks."""
    parser = argparse.ArgumentParser(description="Compile kernels into the cache.")
    parser.add_argument("name", nargs="?", help="MODULE:NAME, whose object code is printed too; by default, all")
    parser.add_argument("--assembly", action="store_true", help="only print its assembly")
    options = parser.parse_args()
    if not options.name:
        fill_cache()
        return
    try:
        kernel = pkgutil.resolve_name(options.name)
        print("\n" + (assembly(kernel) if options.assembly else compile_into_cache(kernel).hex()))
    except Exception as error:
        print("\n" + " ".join(str(error).split())[:600])
        raise


def all_kernels() -> list[Kernel[..., Any]]:
    """Return the kernels of this package."""
    by_name = {}
    for module in pkgutil.iter_modules(kernels.__path__, f"{kernels.__name__}."):
        for member in vars(import_module(module.name)).values():
            if isinstance(member, Kernel):
                by_name[member.name] = member
    return list(by_name.values())


def fill_cache() -> None:
    """Compile the kernels that the cache lacks. Every view needs `measure`, and a model needs few of GGUF's or none."""
    _lower_priority()
    for kernel in sorted(all_kernels(), key=lambda kernel: (kernel is not moments.measure, "gguf" in kernel.name)):
        if cache.read(kernel.name) is None:
            compile_into_cache(kernel)
            if cache.read(kernel.name) is None:
                return  # The folder cannot be written, so the rest would be lost too.
            print(kernel.name, flush=True)  # If whoever asked has ended, this fails, which ends the work.


def _lower_priority() -> None:
    """Give way to the window. At the lowest priority, a busy machine would never get round to this."""
    if sys.platform == "win32":
        this_process = ctypes.c_void_p(-1)
        ctypes.windll.kernel32.SetPriorityClass(this_process, subprocess.BELOW_NORMAL_PRIORITY_CLASS)
    else:
        os.nice(5)


def compile_into_cache(kernel: Kernel[..., Any]) -> bytes:
    """Return a kernel's object code. This process keeps it, since the one that asked may run older source."""
    machine = processor.host().target_machine()
    code: bytes = machine.emit_object(optimised(translated(kernel), machine))
    cache.write(kernel.name, code)
    return code


def assembly(kernel: Kernel[..., Any]) -> str:
    """Return the assembly that a kernel becomes on this processor."""
    machine = processor.host().target_machine()
    return str(machine.emit_assembly(optimised(translated(kernel), machine)))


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
    return module


def _dispatcher(kernel: Kernel[..., Any]) -> Any:
    """Have numba compile a kernel for the types that it is annotated with."""
    numba = _numba()
    for function in language.CALLABLE_FROM_KERNELS:
        _register(function)
    result_type = _numba_type(kernel.result_type) if kernel.result_type else numba.void
    signature = result_type(*map(_numba_type, kernel.parameters))
    return numba.njit(signature, no_cpython_wrapper=True, **NUMBA_OPTIONS)(kernel.function)


def optimised(module: Any, machine: Any) -> Any:
    """Optimise a module in place for a target machine, leaving only its entry point, and return it."""
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    for symbol in [*module.functions, *module.global_variables]:
        if not symbol.is_declaration and symbol.name != ENTRY and not symbol.name.startswith("llvm."):
            symbol.linkage = "internal"
    # The first round removes the bounds checks that cannot fail, which would otherwise hold the vectoriser back.
    _run_passes(module, machine, vectorise=False)
    _run_passes(module, machine, vectorise=True)
    symbols = [*module.functions, *module.global_variables]
    external = [symbol.name for symbol in symbols if symbol.is_declaration and not symbol.name.startswith("llvm.")]
    if external:
        raise TypeError(f"A kernel cannot call a library, but this one needs {', '.join(external)}")
    return module


def _run_passes(module: Any, machine: Any, vectorise: bool) -> None:
    # A short loop that was unrolled whole would leave the loop around it to be vectorised, with slow scattered stores.
    llvm.set_option("kernels", "-unroll-full-max-count=4")
    # A loop that mixes float32 and float64 then fills whole vectors with the narrower type.
    llvm.set_option("kernels", "-vectorizer-maximize-bandwidth")
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization = tuning.loop_interleaving = tuning.slp_vectorization = vectorise
    tuning.loop_unrolling = vectorise
    builder = llvm.create_pass_builder(machine, tuning)
    builder.getModulePassManager().run(module, builder)


@once
def _numba() -> Any:
    """Import numba with settings of our own. Its optimiser is off, since ours runs once the entry point is added."""
    for variable in [variable for variable in os.environ if variable.startswith("NUMBA_")]:
        del os.environ[variable]
    os.environ.update(NUMBA_OPT="0", NUMBA_LOOP_VECTORIZE="0", NUMBA_DISABLE_INTEL_SVML="1")
    numba = import_module("numba")
    instructions.define(numba, processor.host())
    return numba


@once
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


if __name__ == "__main__":
    main()
