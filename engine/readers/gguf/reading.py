"""The reader of GGUF. The `gguf` library's own reader is slow on a long vocabulary."""

import math
from collections.abc import Iterator
from typing import Any

from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint, by_name
from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.sections import Text, TextsSection
from tensorloupe.engine.core.sources.base import Memory
from tensorloupe.engine.core.sources.blob import Blob, many_reads
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import damage, decoding, file_names, limits, numpy_types
from tensorloupe.engine.readers.common.damage import Extent
from tensorloupe.engine.readers.gguf import blocks
from tensorloupe.engine.readers.gguf.header import Header, TensorInfo, read_header
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import Problem
from tensorloupe.engine.support.text import some

_DTYPES = {0: "float32", 1: "float16", 24: "int8", 25: "int16", 26: "int32", 27: "int64", 28: "float64", 30: "bfloat16"}
_DTYPES |= {2: "Q4_0", 3: "Q4_1", 6: "Q5_0", 7: "Q5_1", 8: "Q8_0", 9: "Q8_1", 10: "Q2_K", 11: "Q3_K", 12: "Q4_K"}
_DTYPES |= {13: "Q5_K", 14: "Q6_K", 15: "Q8_K", 16: "IQ2_XXS", 17: "IQ2_XS", 18: "IQ3_XXS", 19: "IQ1_S", 20: "IQ4_NL"}
_DTYPES |= {21: "IQ3_S", 22: "IQ2_S", 23: "IQ4_XS", 29: "IQ1_M", 34: "TQ1_0", 35: "TQ2_0", 39: "MXFP4", 40: "NVFP4"}
_DTYPES |= {41: "Q1_0"}
_ORIGINAL_SHAPE = "comfy.gguf.orig_shape."  # ComfyUI flattens a weight to fit the blocks, and notes its shape.
_STORAGE_METADATA = ("general.file_type", "general.quantization_version", "general.alignment", "split.")


def read(file: Blob) -> Checkpoint:
    """Return the checkpoint of a GGUF file, of which only the header is read."""
    with many_reads(), damage.parsing_whole(file, "the GGUF header"):
        return _checkpoint(file, read_header(file))


def _checkpoint(file: Blob, header: Header) -> Checkpoint:
    alignment = header.metadata.get("general.alignment", 32)
    if type(alignment) is not int or alignment < 1:
        raise ValueError("its alignment is not a number of bytes")
    tensors, problems = _tensors(file, header, alignment)
    return Checkpoint(
        path=file.path,
        format="gguf",
        tensors=by_name(tensors),
        metadata=header.metadata,
        details={
            "architecture": header.metadata.get("general.architecture"),
            "version": header.version,
            "byte_order": "big" if header.big_endian else "little",
            "alignment": alignment,
            "metadata_types": header.metadata_types,
        },
        sections=_template_sections(header.metadata),
        metadata_types=header.metadata_types,
        storage_metadata=_STORAGE_METADATA,
        problems=(*problems, *_metadata_problems(file, header)),
    )


def _tensors(file: Blob, header: Header, alignment: int) -> tuple[list[Tensor], list[Problem]]:
    """Return the tensors that a header lists, and the problems with them and with their places in the file."""
    data_start = header.end + _padding(header.end, alignment)
    tensors, extents = [], []
    faults: dict[str, Exception] = {}
    for info in jobs.paced(header.tensors):
        try:
            tensor = _tensor(file, info, data_start + info.offset, header.big_endian)
            if original_shape := header.metadata.get(_ORIGINAL_SHAPE + info.name):
                tensor = _unflattened(tensor, original_shape)
            extents.append(Extent(info.offset, info.offset + tensor.nbytes, info.name))
        except ValueError as fault:
            faults[info.name] = fault
            shape = info.shape if limits.has_plausible_size(info.shape) else ()
            tensor = Tensor(info.name, "unknown", shape, damage.unreadable(file, info.name, fault))
        tensors.append(tensor)

    end = data_start + max(extent.end for extent in extents) if extents else header.end
    # A tensor with a fault has no known size, so any number of further bytes may be its own.
    allowed_excess = file.size if faults else _padding(end, alignment)
    problems = [*damage.unreadable_tensors(file, faults), *damage.overlaps(file, extents)]
    problems += damage.wrong_size(file, end, tensors, allowed_excess)
    problems += damage.repeated_members(file, (tensor.name for tensor in tensors))
    return tensors, problems


def _padding(offset: int, alignment: int) -> int:
    """Return the number of bytes from an offset to the next multiple of `alignment`."""
    return -offset % alignment


def _metadata_problems(file: Blob, header: Header) -> Iterator[Problem]:
    if header.repeated_keys:
        cause = f"the metadata {some(header.repeated_keys)} is given twice; the last is shown."
        yield Problem(cause, damage.ASK_AUTHOR, str(file.path))
    if header.metadata.get("split.count", 1) not in (0, 1) and not file_names.numbered_shards(file.path):
        remedy = "Put the parts in one folder, under their original names."
        yield Problem("this is one part of a split model.", remedy, str(file.path), "lost")


def _template_sections(metadata: dict[str, Any]) -> tuple[TextsSection, ...]:
    """Return the section that shows a model's chat templates, if it has any."""
    texts = {}
    for key, value in metadata.items():
        if "chat_template" in key and type(value) is str:
            encoded = value.encode()
            texts[key] = Text(Memory(encoded), 0, len(encoded))
    return (TextsSection("Chat Template", texts),) if texts else ()


def _tensor(file: Blob, info: TensorInfo, start: int, big_endian: bool) -> Tensor:
    """Return the tensor whose bytes are at `start`. A quantised one has decoded values if its type can be decoded."""
    dtype = _DTYPES.get(info.type_number)
    if dtype is None:
        raise damage.Unsupported(f"its type {info.type_number}")
    block_length = DTYPES[dtype].block
    row_length = info.shape[-1] if info.shape else 1
    if row_length % block_length:
        raise ValueError(f"its rows are not whole blocks of {dtype}")
    is_whole = start + numpy_types.array_bytes(dtype, info.shape) <= file.size
    source = file if is_whole else damage.cut_off(file, info.name)
    tensor = Tensor(info.name, dtype, info.shape, source, start)
    if block_length == 1:
        return decoding.from_big_endian(tensor) if big_endian else tensor
    return blocks.with_values(tensor, big_endian)


def _unflattened(tensor: Tensor, lengths: Any) -> Tensor:
    """Return a tensor in the shape that the metadata says it had before it was flattened."""
    is_shape = type(lengths) is list and len(lengths) <= limits.RANK and all(type(n) is int and n > 0 for n in lengths)
    if not is_shape or math.prod(lengths) != tensor.count:
        raise ValueError("its original shape in the metadata does not fit its values")
    shape = tuple(lengths)
    decoded = structs.replace(tensor.decoded, shape=shape) if tensor.decoded else None
    return structs.replace(tensor, shape=shape, decoded=decoded)
