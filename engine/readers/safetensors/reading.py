"""The reader of safetensors: the length of a JSON header, the header, and the tensors' bytes without gaps."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.dtypes import BY_CODE, DType
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import damage, decoding, limits
from tensorloupe.engine.readers.common.damage import Extent
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, Problem, TensorloupeError
from tensorloupe.engine.support.text import plural, shape_text, some

_LENGTH_SIZE = 8  # The header's length takes this many bytes.

Size = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Shape = Annotated[tuple[Size, ...], Meta(max_length=limits.RANK)]


class Entry(Struct, gc=False):
    """What the header says about one tensor. Its offsets count from the end of the header."""

    dtype: str
    shape: Shape
    data_offsets: tuple[Size, Size]


class _Extents(Struct):
    """Where the tensors lie in the data, in the header's order."""

    names: list[str] = []
    begins: list[int] = []
    ends: list[int] = []


# The library also accepts an entry that is written as a list.
_ENTRY = msgspec.json.Decoder(Entry | tuple[str, Shape, tuple[int, int]])


def read(file: Blob) -> Checkpoint:
    """Return the checkpoint of a safetensors file, of which only the header is read."""
    header = _read_header(file)
    data_start = _LENGTH_SIZE + len(header)
    try:
        entries = msgspec.json.decode(header, type=dict[str, Raw])
        jobs.breathe()
        raw_metadata = entries.pop("__metadata__", b"null")
        may_repeat = header.count(b'"data_offsets"') > len(entries)
        jobs.breathe()
        repeated = _repeated_names(header) if may_repeat else []
        metadata = msgspec.json.decode(raw_metadata, type=dict[str, Any] | None) or {}
    except (ValueError, RecursionError) as error:
        cause = f"the safetensors header is damaged ({error})."
        raise TensorloupeError(cause, DOWNLOAD_AGAIN, where=file.path) from error
    limits.check(file, "header", len(entries), limits.TENSORS, "tensors")

    tensors, extents, faults = _tensors(file, entries, data_start)
    problems = list(damage.unreadable_tensors(file, faults))
    problems += _layout_problems(file, extents, data_start, has_faults=bool(faults))
    if repeated:
        cause = f"the header lists {some(repeated)} more than once."
        problems.append(Problem(cause, damage.ASK_AUTHOR, str(file.path), "ambiguous", tuple(repeated)))
    if not_text := [key for key, value in metadata.items() if not isinstance(value, str)]:
        cause = f"the metadata {some(not_text)} is not text, so other programs refuse the file."
        problems.append(Problem(cause, damage.EXPORT_CLEAN_COPY, str(file.path)))
    return Checkpoint(
        path=file.path, format="safetensors", tensors=tensors, metadata=metadata, problems=tuple(problems)
    )


def _read_header(file: Blob) -> bytearray:
    length = int.from_bytes(file.head(_LENGTH_SIZE), "little")
    limits.check(file, "header", length, limits.HEADER_BYTES, "bytes")
    if (shortfall := _LENGTH_SIZE + length - file.size) > 0:
        cause = f"the file is cut short inside its header, at least {shortfall:,} bytes early."
        raise TensorloupeError(cause, DOWNLOAD_AGAIN, where=file.path)
    header = file.read(_LENGTH_SIZE, length)
    jobs.breathe()
    return header


def _repeated_names(header: bytearray) -> list[str]:
    import json  # msgspec keeps the last of a repeated key, and cannot say so.

    counts = Counter(name for name, _ in json.loads(header, object_pairs_hook=list))
    return [name for name, count in counts.items() if count > 1]


def _tensors(
    file: Blob, entries: dict[str, Raw], data_start: int
) -> tuple[dict[str, Tensor], _Extents, dict[str, Exception]]:
    """Return the tensors that the header's entries describe, where each lies in the data, and the entries' faults.

    Each entry gives way to its tensor in the same dict, which is quicker than growing another, and takes less memory.
    """
    tensors: dict[str, Any] = entries
    extents = _Extents()
    faults: dict[str, Exception] = {}
    data_size = file.size - data_start
    for name, text in jobs.paced(entries.items()):
        try:
            entry = _ENTRY.decode(text)
        except (ValueError, RecursionError) as error:
            faults[name] = ValueError(f"its entry is malformed: {error}")
            continue
        if not isinstance(entry, Entry):
            entry = Entry(*entry)
        begin, end = entry.data_offsets
        extents.names.append(name)
        extents.begins.append(begin)
        extents.ends.append(end)
        dtype, shape, bits = _form_of(entry.dtype, entry.shape)
        if dtype is None:
            faults[name] = damage.Unsupported(f"its dtype {entry.dtype}")
            if limits.has_plausible_size(shape):
                tensors[name] = Tensor(name, "unknown", shape, damage.unreadable(file, name, faults[name]))
        elif bits != (end - begin) * 8 or begin < 0:
            faults[name] = ValueError(f"{end - begin:,} bytes do not fit {dtype.name} {shape_text(shape)}")
        elif not bits and not limits.has_plausible_size(shape):
            faults[name] = ValueError(limits.exceeded("shape", limits.ELEMENTS, "elements"))
        elif end > data_size:
            tensors[name] = Tensor(name, dtype.name, shape, damage.cut_off(file, name))
        else:
            tensor = Tensor(name, dtype.name, shape, file, data_start + begin)
            # The format does not say in which order the bits of its 6-bit floats go.
            tensors[name] = decoding.with_decoding(tensor) if dtype.bits == 4 else tensor
    for name in faults:
        if not isinstance(tensors[name], Tensor):
            del tensors[name]
    return tensors, extents, faults


@lru_cache(maxsize=1024)
def _form_of(code: str, shape: tuple[int, ...]) -> tuple[DType | None, tuple[int, ...], int]:
    """Return an entry's dtype, a shape that all tensors like it share, and its size in bits."""
    dtype = BY_CODE.get(code)
    return dtype, shape, math.prod(shape) * dtype.bits if dtype else 0


def _layout_problems(file: Blob, extents: _Extents, data_start: int, has_faults: bool) -> Iterator[Problem]:
    """Yield the ways in which the tensors do not cover the data exactly. A faulty entry may explain spare bytes."""
    begins, ends = extents.begins, extents.ends
    are_in_sequence = not has_faults and begins[1:] == ends[:-1]
    overlaps = [] if are_in_sequence else list(damage.overlaps(file, map(Extent, begins, ends, extents.names)))
    yield from overlaps
    data_size = max(ends, default=0)
    unused = data_size - (sum(ends) - sum(begins))
    if unused and not overlaps and not has_faults:
        gaps = plural(unused, "byte")
        cause = f"{gaps} between the tensors belong to none of them, so other programs refuse the file."
        yield Problem(cause, damage.EXPORT_CLEAN_COPY, str(file.path), "excess")
    full_size = data_start + data_size
    if full_size > file.size:
        cut_off = [name for name, end in zip(extents.names, ends, strict=True) if data_start + end > file.size]
        yield damage.cut_short(file, full_size, cut_off)
    elif full_size < file.size and not has_faults:
        yield damage.trailing(file, full_size)
