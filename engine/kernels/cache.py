"""The files that keep compiled kernels between runs. One that is damaged or cannot be written costs only time."""

import hashlib
import os
import threading
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import llvmlite

from tensorloupe.engine.kernels import processor
from tensorloupe.engine.support.user_folders import cache_folder

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def read(name: str) -> bytes | None:
    """Return the object code of the kernel `MODULE:NAME`, or None unless an intact copy is kept."""
    path = _path(name)
    try:
        content = path.read_bytes()
    except OSError:
        return None
    checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    return code if checksum == _checksum(path, code) else None


def write(name: str, code: bytes) -> None:
    """Keep the object code of a kernel, if the folder allows it. Other processes never see a part of the file."""
    path = _path(name)
    partial = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(_checksum(path, code) + code)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def _checksum(path: Path, code: bytes) -> bytes:
    # It covers the file's name, so that one kernel's code is never called with another's arguments.
    return hashlib.sha256(path.name.encode() + code).digest()


def _path(name: str) -> Path:
    module, function = name.split(":")
    key = hashlib.sha256(_shared_key() + name.encode() + _file_of(module).read_bytes()).hexdigest()
    folder = os.environ.get("TENSORLOUPE_KERNEL_CACHE") or cache_folder() / "kernels"
    return Path(folder, f"{function}-{key[:24]}.bin")


@cache
def _shared_key() -> bytes:
    """Return a digest of what all machine code depends on: this package's source, the compiler and the processor."""
    digest = hashlib.sha256(repr((llvmlite.__version__, processor.host())).encode())
    # Asking importlib.metadata for numba's version would take longer than loading a kernel does.
    numba_version = _file_of("numba").with_name("_version.py")
    for path in [numba_version, *sorted(Path(__file__).parent.glob("*.py"))]:
        digest.update(path.read_bytes())
    return digest.digest()


def _file_of(module: str) -> Path:
    spec = find_spec(module)
    if not (spec and spec.origin):
        raise ModuleNotFoundError(f"No module named {module!r}", name=module)
    return Path(spec.origin)
