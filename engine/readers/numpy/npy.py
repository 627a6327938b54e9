"""NumPy's `.npy`: a Python literal that describes one array, and its bytes or, for objects, a pickle."""

import ast
import re
import warnings
from typing import Any

from msgspec import Struct, structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.sources.base import Source
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.readers.common import damage, limits, numpy_types
from tensorloupe.engine.readers.pickles import machine
from tensorloupe.engine.readers.pickles.contents import Contents, result_of
from tensorloupe.engine.readers.pickles.nodes import checked_shape
from tensorloupe.engine.readers.pickles.rebuild import Rebuilder, no_storages

MAGIC = b"\x93NUMPY"
LONGEST_HEADER = 1 << 16


class Header(Struct):
    descr: Any
    fortran: bool
    shape: tuple[int, ...]
    end: int

    @property
    def is_pickled(self) -> bool:
        return bool(re.search(r"'[<>|=]?O[0-9]*'", repr(self.descr)))


def read_header(source: Source, size: int, at: int = 0) -> Header:
    start = bytes(source.read(at, min(size - at, 12)))
    width = 2 if start[6:7] == b"\1" else 4
    length = int.from_bytes(start[8 : 8 + width], "little")
    if not start.startswith(MAGIC) or length > min(LONGEST_HEADER, size - at - 8 - width):
        raise ValueError("it is cut short or too long")
    text = source.read(at + 8 + width, length).decode("utf-8" if start[6] > 2 else "latin-1")
    try:
        with warnings.catch_warnings(action="ignore"):
            table = ast.literal_eval(re.sub(r"(?<=[0-9])L\b", "", text).strip())  # Python 2 wrote `3L`
    except (SyntaxError, MemoryError, ValueError) as error:
        raise ValueError("it is not a Python literal") from error
    return Header(table["descr"], bool(table["fortran_order"]), checked_shape(table["shape"]), at + 8 + width + length)


def add_array(contents: Contents, name: str | None, source: Source, size: int, at: int = 0) -> int | None:
    """Add the array that starts at `at` to `contents`, and return where it should end, if that is known."""
    header = read_header(source, size, at)
    is_plain = isinstance(header.descr, str)
    dtype = numpy_types.dtype_name(header.descr) if is_plain else "structured"
    if header.is_pickled:
        pickle, before = machine.run(source, header.end, size), len(contents.tensors)
        value = result_of(contents.file, pickle)
        if dtype == "object":  # `np.save` wraps a dict of arrays in an array without axes
            contents.visit(value if header.shape else value.state[-1][0], name)
        is_wrapped_value = dtype == "object" and not header.shape
        if is_wrapped_value or len(contents.tensors) > before:
            return pickle.end
    end = header.end + numpy_types.array_bytes(dtype, header.shape)
    tensor = numpy_types.array(
        dtype, is_plain and header.descr[:1] == ">", header.fortran, header.shape, source, header.end
    )
    if end > size:
        tensor = structs.replace(tensor, source=damage.cut_off(contents.file, name or "the array"))
    contents.visit(tensor, name)
    return end if DTYPES[dtype].bits else None


def read(file: Blob) -> Checkpoint:
    contents = Contents(file, Rebuilder(str(file.path), no_storages))
    with damage.parsing(file, "its header"):
        end = add_array(contents, None, file, file.size) or file.size
    if _starts_array(file, end):
        return _read_appended(file)
    return contents.checkpoint("npy", damage.wrong_size(file, end, contents.tensors))


def _read_appended(file: Blob) -> Checkpoint:
    """Read the arrays of several calls of `np.save` on one open file. Each is named by its position."""
    contents = Contents(file, Rebuilder(str(file.path), no_storages))
    number = end = 0
    while _starts_array(file, end):
        limits.check(file, "file", number, limits.RECORDS, "arrays")
        try:
            end = add_array(contents, str(number), file, file.size, end) or file.size
        except damage.MALFORMED as error:
            return contents.checkpoint("npy", [damage.unreadable_record(file, end, damage.cause(error))])
        number += 1
    return contents.checkpoint("npy", damage.wrong_size(file, end, contents.tensors))


def _starts_array(file: Blob, at: int) -> bool:
    return at + len(MAGIC) <= file.size and file.read(at, len(MAGIC)) == MAGIC
