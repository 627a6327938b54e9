"""The reader of NumPy's `.npy`: a Python literal that describes one array, and its bytes or, for objects, a pickle."""

import ast
import re
import warnings
from typing import Any

from msgspec import Struct, structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.readers.common import damage, limits, numpy_types
from tensorloupe.engine.readers.common.span import Span
from tensorloupe.engine.readers.pickles import machine
from tensorloupe.engine.readers.pickles.contents import Contents, result_of
from tensorloupe.engine.readers.pickles.nodes import checked_shape

MAGIC = b"\x93NUMPY"
LONGEST_HEADER = 1 << 16


class Header(Struct):
    """What a header says about its array."""

    descr: Any  # This is a type string, or a list of fields.
    fortran_order: bool
    shape: tuple[int, ...]
    end: int  # The array's data starts here.

    @property
    def is_pickled(self) -> bool:
        """Whether the array or one of its fields holds objects, so that its data is a pickle."""
        return bool(re.search(r"'[<>|=]?O[0-9]*'", repr(self.descr)))


def header_range(array: Span) -> range:
    """Return the offsets of the header's text, which follows the magic number, a version and the text's length."""
    head = array.head(12)
    length_end = 10 if head.startswith(b"\1", len(MAGIC)) else 12  # In version 1, the length has two bytes.
    length = int.from_bytes(head[8:length_end], "little")
    return range(array.start + length_end, array.start + length_end + length)


def read_header(array: Span) -> Header:
    """Return the header at the start of an array. A damaged one raises one of `damage.MALFORMED`."""
    head, place = array.head(8), header_range(array)
    if not head.startswith(MAGIC) or len(place) > LONGEST_HEADER or place.stop > array.end:
        raise ValueError("it is cut short or too long")
    major_version = head[len(MAGIC)]
    text = array.source.read(place.start, len(place)).decode("utf-8" if major_version > 2 else "latin-1")
    text = re.sub(r"(?<=[0-9])L\b", "", text)  # Python 2 wrote `3L`.
    try:
        with warnings.catch_warnings(action="ignore"):
            table = ast.literal_eval(text.strip())
    except (SyntaxError, MemoryError, ValueError) as error:
        raise ValueError("it is not a Python literal") from error
    return Header(table["descr"], bool(table["fortran_order"]), checked_shape(table["shape"]), place.stop)


def add_array(contents: Contents, name: str | None, array: Span) -> int | None:
    """Add the array at the start of a span to `contents`, and return where it should end, if that is known."""
    header = read_header(array)
    has_fields = not isinstance(header.descr, str)
    dtype = "structured" if has_fields else numpy_types.dtype_name(header.descr)
    if header.is_pickled:
        pickle = machine.run(array.source, header.end, array.end)
        node = result_of(contents.file, pickle)
        if dtype == "object" and not header.shape:  # `np.save` wraps a dict of arrays in an array without axes.
            elements = node.state[-1]
            contents.visit(elements[0], name)
            return pickle.end
        if dtype == "object":
            count_before = len(contents.tensors)
            contents.visit(node, name)
            if len(contents.tensors) > count_before:
                return pickle.end
    end = header.end + numpy_types.array_bytes(dtype, header.shape)
    big_endian = not has_fields and header.descr.startswith(">")
    tensor = numpy_types.array(dtype, big_endian, header.fortran_order, header.shape, array.source, header.end)
    if end > array.end:
        tensor = structs.replace(tensor, source=damage.cut_off(contents.file, name or "the array"))
    contents.visit(tensor, name)
    return end if DTYPES[dtype].bits else None


def read(file: Blob) -> Checkpoint:
    """Return the checkpoint of a `.npy` file."""
    contents = Contents(file)
    with damage.parsing(file, "its header"):
        end = add_array(contents, None, Span(file, 0, file.size)) or file.size
    if _starts_array(file, end):
        return _read_appended(file)
    return contents.checkpoint("npy", damage.wrong_size(file, end, contents.tensors))


def _read_appended(file: Blob) -> Checkpoint:
    """Read the arrays of several calls of `np.save` on one open file. Each is named by its position."""
    contents = Contents(file)
    number = end = 0
    while _starts_array(file, end):
        limits.check(file, "file", number, limits.RECORDS, "arrays")
        try:
            end = add_array(contents, str(number), Span(file, end, file.size)) or file.size
        except damage.MALFORMED as error:
            return contents.checkpoint("npy", [damage.unreadable_record(file, end, damage.describe(error))])
        number += 1
    return contents.checkpoint("npy", damage.wrong_size(file, end, contents.tensors))


def _starts_array(file: Blob, at: int) -> bool:
    return at + len(MAGIC) <= file.size and file.read(at, len(MAGIC)) == MAGIC
