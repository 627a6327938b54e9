"""The helper process that compiles kernels.

A kernel's LLVM IR comes from `translations`, or else from numba. It is optimised as a whole for this processor, and
turned into object code that refers to nothing outside itself.
"""

import argparse
import ctypes
import os
import pkgutil
import subprocess
import sys
from importlib import import_module
from typing import Any

from llvmlite import binding as llvm

from tensorloupe.engine import kernels
from tensorloupe.engine.kernels import cache, moments, processor, translations
from tensorloupe.engine.kernels.language import Kernel


def main() -> None:
    """Compile one kernel or all of them, as the command line asks."""
    parser = argparse.ArgumentParser(description="Compile kernels into the cache.")
    parser.add_argument("name", nargs="?", help="MODULE:NAME, whose object code is printed too; by default, all")
    parser.add_argument("--assembly", action="store_true", help="only print its assembly")
    parser.add_argument("--translate", action="store_true", help="renew the translations that come with the package")
    options = parser.parse_args()
    if options.translate:
        translations.write({kernel.name: _simplified(kernel) for kernel in all_kernels()})
        return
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
    code: bytes = machine.emit_object(_optimised(kernel, machine))
    cache.write(kernel.name, code)
    return code


def assembly(kernel: Kernel[..., Any]) -> str:
    """Return the assembly that a kernel becomes on this processor."""
    machine = processor.host().target_machine()
    return str(machine.emit_assembly(_optimised(kernel, machine)))


def _simplified(kernel: Kernel[..., Any]) -> Any:
    """Have numba translate a kernel, and remove the bounds checks that cannot fail, which would hinder vectorising."""
    from tensorloupe.engine.kernels import translator

    module = translator.translated(kernel)
    _run_passes(module, processor.host().target_machine(), vectorise=False)
    return module


def _optimised(kernel: Kernel[..., Any], machine: Any) -> Any:
    """Return a kernel as an LLVM module that is vectorised for a target machine."""
    module = translations.read(kernel.name) or _simplified(kernel)
    _run_passes(module, machine, vectorise=True)
    symbols = [*module.functions, *module.global_variables]
    external = [symbol.name for symbol in symbols if symbol.is_declaration and not symbol.name.startswith("llvm.")]
    if external:
        raise TypeError(f"A kernel cannot call a library, but this one needs {', '.join(external)}")
    return module


def _run_passes(module: Any, machine: Any, vectorise: bool) -> None:
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    # A short loop that was unrolled whole would leave the loop around it to be vectorised, with slow scattered stores.
    llvm.set_option("kernels", "-unroll-full-max-count=4")
    # A loop that mixes float32 and float64 then fills whole vectors with the narrower type.
    llvm.set_option("kernels", "-vectorizer-maximize-bandwidth")
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization = tuning.loop_interleaving = tuning.slp_vectorization = vectorise
    tuning.loop_unrolling = vectorise
    builder = llvm.create_pass_builder(machine, tuning)
    builder.getModulePassManager().run(module, builder)


if __name__ == "__main__":
    main()
