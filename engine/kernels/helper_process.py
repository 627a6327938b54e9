"""Running the compiler in a process of its own. In this one, numba would hold the GIL and keep over 100 MB."""

import subprocess

from tensorloupe.engine.support import jobs, processes
from tensorloupe.engine.support.errors import TensorloupeError

_COMPILER = "tensorloupe.engine.kernels.compiler"


def warm_cache() -> None:
    """Compile every kernel that the cache lacks. The work stops early if this process ends."""
    process = processes.start("-m", _COMPILER)
    process.communicate()


def compile_kernel(name: str) -> bytes:
    """Return the object code of the kernel `MODULE:NAME`."""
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
