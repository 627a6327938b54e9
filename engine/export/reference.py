"""What the safetensors library makes of a file."""

import json
import sys
from pathlib import Path

from tensorloupe.engine.support import interpreter, jobs
from tensorloupe.engine.support.errors import TensorloupeError

LONG_HEADER = 1 << 20  # bytes; the library holds the interpreter while it reads one, about 10 ms for each of these


def check_names(path: Path, names: set[str], header_size: int) -> None:
    found = _ask_apart(path) if header_size > LONG_HEADER and jobs.must_give_way() else _names_in(str(path))
    if isinstance(found, str) or len(found) != len(names) or not names.issuperset(jobs.paced(found)):
        cause = found if isinstance(found, str) else "the names differ"
        raise TensorloupeError(f"The safetensors library refuses the export ({cause}), so it was not kept.")


def _names_in(path: str) -> list[str] | str:
    """Or why it refuses the file."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy", backend="pread") as file:
            return list(file.offset_keys())
    except SafetensorError as error:
        return str(error)


def _ask_apart(path: Path) -> list[str] | str:
    answer, _ = interpreter.start("-m", __name__, str(path)).communicate()
    return json.loads(answer) if answer else _names_in(str(path))


if __name__ == "__main__":
    print(json.dumps(_names_in(sys.argv[1])))
