"""Having the safetensors library open a file that was just written."""

import os
from pathlib import Path

from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError

# The library holds the interpreter lock while it reads a header, for about 10 ms for this many bytes.
LONG_HEADER = 1 << 20


def check_names(path: Path, names: set[str], header_size: int) -> None:
    """Raise unless the safetensors library opens a file, and finds exactly these tensors in it."""
    would_stall_a_window = header_size > LONG_HEADER and jobs.must_give_way()
    read_names = _read_names_in_another_process if would_stall_a_window else _read_names
    answer = read_names(os.fspath(path))
    if isinstance(answer, str):
        raise _refusal(answer)
    if len(answer) != len(names) or not names.issuperset(jobs.paced(answer)):
        raise _refusal("the names differ")


def _refusal(reason: str) -> TensorloupeError:
    return TensorloupeError(f"The safetensors library refuses the export ({reason}), so it was not kept.")


def _read_names(path: str) -> list[str] | str:
    """Return the names of a file's tensors, or the library's reason for refusing the file."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy", backend="pread") as file:
            return list(file.offset_keys())
    except SafetensorError as error:
        return str(error)


def _read_names_in_another_process(path: str) -> list[str] | str:
    from tensorloupe.engine.support import processes

    answer = processes.call(_read_names, path)
    return _read_names(path) if isinstance(answer, processes.NoAnswer) else answer
