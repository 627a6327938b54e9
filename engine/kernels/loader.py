"""Loading a kernel's machine code into this process, which needs llvmlite but never numba."""

import subprocess
import threading
from typing import Any

from llvmlite import binding as llvm

from tensorloupe.engine.kernels import cache, processor
from tensorloupe.engine.support import jobs, processes
from tensorloupe.engine.support.errors import TensorloupeError

ENTRY = "run_kernel"

_COMPILER = "tensorloupe.engine.kernels.compiler"
_linking = threading.Lock()
_engines: list[Any] = []  # They own the memory that the code is in.


def address_of(name: str) -> int:
    """Load the kernel `MODULE:NAME`, compiling it first if it is not in the cache, and return its entry point."""
    code = cache.read(name)
    if code is None:
        code = _compile_in_helper_process(name)
        cache.write(name, code)
    with _linking:
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), processor.host().target_machine())
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        _engines.append(engine)
        return int(engine.get_function_address(ENTRY))


def _compile_in_helper_process(name: str) -> bytes:
    """Return a kernel's object code. In this process, numba would hold the GIL and keep over 100 MB."""
    process = processes.start("-m", _COMPILER, name)
    try:
        output = _wait_for_output(process)
    finally:
        processes.stop(process)
    # Whatever else the interpreter prints as it starts comes before the last line.
    last_line = output.decode(errors="replace").rstrip().rpartition("\n")[2]
    if process.returncode:
        raise TensorloupeError(
            f"numba could not compile {name}: {last_line or f'it ended with status {process.returncode}'}.",
            "Reinstall Tensorloupe, so that its versions of numba, llvmlite and NumPy fit each other.",
        )
    return bytes.fromhex(last_line)


def _wait_for_output(process: "subprocess.Popen[bytes]") -> bytes:
    while True:
        try:
            return process.communicate(timeout=0.02)[0]
        except subprocess.TimeoutExpired:
            jobs.breathe()
