"""Loading a kernel's machine code into this process, which needs llvmlite but never numba."""

import threading
from typing import Any

from llvmlite import binding as llvm

from tensorloupe.engine.kernels import cache, processor

ENTRY = "run_kernel"

_linking = threading.Lock()
_engines: list[Any] = []  # They own the memory that the code is in.


def address_of(name: str) -> int:
    """Load the kernel `MODULE:NAME`, compiling it first if it is not in the cache, and return its entry point."""
    code = cache.read(name)
    if code is None:
        from tensorloupe.engine.kernels import helper_process

        code = helper_process.compile_kernel(name)
    with _linking:
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), processor.host().target_machine())
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        _engines.append(engine)
        return int(engine.get_function_address(ENTRY))
