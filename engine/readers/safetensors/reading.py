"""safetensors: the length of a JSON header, the header, and the tensors' bytes without gaps."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.dtypes import BY_CODE
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import damage, decoding, limits
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, Problem, TensorloupeError
from tensorloupe.engine.support.text import plural, shape_text, some

Size = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Shape = Annotated[tuple[Size, ...], Meta(max_length=limits.RANK)]


class Entry(Struct, gc=False):
    dtype: str
    shape: Shape
    data_offsets: tuple[Size, Size]


_ENTRY = msgspec.json.Decoder(Entry | tuple[str, Shape, tuple[int, int]])


def read(file: Blob) -> Checkpoint:
    length = int.from_bytes(file.head(8), "little")
    limits.check(file, "header", length, limits.HEADER_BYTES, "bytes")
    if 8 + length > file.size:
        raise TensorloupeError(
            f"{file.path}: the file is cut short inside its header, at least {8 + length - file.size:,} bytes early. "
            + DOWNLOAD_AGAIN
        )
    header = file.read(8, length)
    listed = header.count(b'"data_offsets"')
    jobs.breathe()
    try:
        entries = msgspec.json.decode(header, type=dict[str, Raw])
        jobs.breathe()
        repeated = _repeated_names(header) if listed > _tensor_count(entries) else []
        metadata = msgspec.json.decode(entries.pop("__metadata__", b"null"), type=dict[str, Any] | None) or {}
    except (ValueError, RecursionError) as error:
        raise TensorloupeError(f"{file.path}: the safetensors header is damaged ({error}). {DOWNLOAD_AGAIN}") from error
    limits.check(file, "header", len(entries), limits.TENSORS, "tensors")

    tensors, ranges, faults = _tensors(file, entries, 8 + length)
    problems = [*damage.unreadable_tensors(file, faults), *_layout_problems(file, ranges, 8 + length, bool(faults))]
    if repeated:
        message = f"{file.path}: the header lists {some(repeated)} more than once. Ask its author for a sound copy."
        problems.append(Problem(message, kind="ambiguous", tensors=tuple(repeated)))
    if odd := [key for key, value in metadata.items() if not isinstance(value, str)]:
        message = f"{file.path}: the metadata {some(odd)} is not text, so other programs refuse the file. "
        problems.append(Problem(message + "Export it for a clean copy."))
    return Checkpoint(
        path=file.path, format="safetensors", tensors=tensors, metadata=metadata, problems=tuple(problems)
    )


def _tensor_count(entries: dict[str, Raw]) -> int:
    return len(entries) - ("__metadata__" in entries)


def _repeated_names(header: bytearray) -> list[str]:
    import json  # msgspec keeps the last of a repeated key and cannot say so

    return [
        name for name, n in Counter(name for name, _ in json.loads(header, object_pairs_hook=list)).items() if n > 1
    ]


def _tensors(
    file: Blob, entries: dict[str, Raw], data: int
) -> tuple[dict[str, Tensor], list[tuple[int, int, str]], dict[str, Exception]]:
    tensors, ranges = {}, []
    faults: dict[str, Exception] = {}
    for name, text in jobs.paced(entries.items()):
        try:
            entry = _ENTRY.decode(text)
        except (ValueError, RecursionError) as error:
            faults[name] = ValueError(f"its entry is malformed: {error}")
            continue
        if not isinstance(entry, Entry):
            entry = Entry(*entry)
        begin, end = entry.data_offsets
        ranges.append((begin, end, name))
        dtype = BY_CODE.get(entry.dtype)
        if dtype is None:
            faults[name] = damage.Unsupported(f"its dtype {entry.dtype}")
            if math.prod(filter(None, entry.shape)) <= limits.ELEMENTS:
                tensors[name] = Tensor(name, "unknown", entry.shape, damage.unreadable(file, name, faults[name]))
        elif math.prod(entry.shape) * dtype.bits != (end - begin) * 8 or begin < 0:
            faults[name] = ValueError(f"{end - begin:,} bytes do not fit {dtype.name} {shape_text(entry.shape)}")
        elif 0 in entry.shape and math.prod(filter(None, entry.shape)) > limits.ELEMENTS:
            faults[name] = ValueError(limits.exceeded("shape", limits.ELEMENTS, "elements"))
        elif data + end > file.size:
            tensors[name] = Tensor(name, dtype.name, entry.shape, damage.cut_off(file, name))
        else:
            tensor = Tensor(name, dtype.name, entry.shape, file, data + begin)
            # The format does not say in which order the bits of its 6-bit floats go.
            tensors[name] = decoding.with_decoding(tensor) if dtype.bits == 4 else tensor
    return tensors, ranges, faults


def _layout_problems(file: Blob, ranges: list[tuple[int, int, str]], data: int, faulty: bool) -> Iterator[Problem]:
    """The ranges must cover the data exactly."""
    yield from (overlaps := list(damage.overlaps(file, ranges)))
    reached = max((end for _, end, _ in ranges), default=0)
    if not (overlaps or faulty) and (unused := reached - sum(end - begin for begin, end, _ in ranges)):
        message = f"{file.path}: {plural(unused, 'byte')} between the tensors belong to none of them, so other "
        yield Problem(message + "programs refuse the file. Export it for a clean copy.", kind="excess")
    if data + reached > file.size:
        yield damage.cut_short(file, data + reached, [name for _, end, name in ranges if data + end > file.size])
    elif data + reached < file.size and not faulty:
        yield damage.trailing(file, data + reached)
