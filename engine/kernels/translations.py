"""The kernels' LLVM IR as it comes with the package, which `make kernels` renews.

numba takes seconds to translate a kernel, and its result suits any processor that has float16 instructions. With it
at hand, compiling takes a tenth of the time. If it is out of date or cannot be used, numba translates anew.
"""

import hashlib
import zipfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from llvmlite import binding as llvm

from tensorloupe import resources
from tensorloupe.engine.kernels import processor

PATH = resources.FOLDER / "kernels.zip"
# These modules find, compile and load kernels, or only call them. A change to any other may change the IR.
_NOT_TRANSLATED = {"__init__", "cache", "compiler", "helper_process", "loader", "processor", "translations"}
_NOT_TRANSLATED |= {"affine", "packed", "widening"}


def read(name: str) -> Any | None:
    """Return the LLVM module of the kernel `MODULE:NAME`, or None if there is none for this source and processor."""
    # LLVM reads the bitcode of any earlier release, and raises `RuntimeError` for what it cannot read.
    with suppress(OSError, KeyError, zipfile.BadZipFile, zlib.error, RuntimeError), zipfile.ZipFile(PATH) as archive:
        if archive.comment == source_digest() and processor.host().converts_float16:
            return llvm.parse_bitcode(archive.read(name))
    return None


def write(modules: Mapping[str, Any]) -> None:
    """Replace the file with these modules, by their kernels' names."""
    if not processor.host().converts_float16:
        raise RuntimeError("Translations have to be made on a processor that has float16 instructions.")
    with zipfile.ZipFile(PATH, "w") as archive:
        archive.comment = source_digest()
        for name, module in sorted(modules.items()):
            archive.writestr(zipfile.ZipInfo(name), module.as_bitcode(), zipfile.ZIP_DEFLATED, 9)


def source_digest() -> bytes:
    """Return a digest of the source that the IR is made from, whatever its line endings."""
    paths = sorted(path for path in Path(__file__).parent.glob("*.py") if path.stem not in _NOT_TRANSLATED)
    source = "".join(path.read_text("utf-8") for path in paths)
    return hashlib.sha256(source.encode()).hexdigest().encode()
