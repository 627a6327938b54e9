"""Dividing tensors among safetensors files, and making each file's header."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.dtypes import BY_CODE, DTYPES
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import limits
from tensorloupe.engine.readers.safetensors.reading import Entry
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import Option, TensorloupeError
from tensorloupe.engine.support.text import natural, plural, some

_DTYPE_ORDER = {name: rank for rank, name in enumerate(DTYPES)}  # The widest come first, which aligns every tensor.
_CODES = {dtype.name: code for code, dtype in BY_CODE.items()}


class Shard(Struct, frozen=True):
    """One safetensors file: its header, the tensors whose bytes follow it, and the size of both together."""

    header: bytes
    tensors: list[Tensor]
    size: int


def storable(checkpoint: Checkpoint) -> tuple[dict[str, Tensor], list[str]]:
    """Return a checkpoint's tensors in dtypes that safetensors has, and notes on those that had to change.

    Raises:
        TensorloupeError: Safetensors can hold neither a tensor's stored form nor its values.
    """
    tensors, widened, refused = {}, Counter[tuple[str, str]](), []
    for name, tensor in jobs.paced(checkpoint.tensors.items()):
        if tensor.decoded and (tensor.coding or not DTYPES[tensor.dtype].code):
            widened[tensor.dtype, tensor.decoded.dtype] += 1
            tensor = tensor.values
        dtype = DTYPES[tensor.dtype]
        fills_whole_bytes = dtype.bits % 8 == 0 or tensor.count * dtype.bits % 8 == 0
        if not (dtype.code and fills_whole_bytes) or name == "__metadata__":
            refused.append(f"{name} ({tensor.dtype})")
        tensors[name] = tensor
    if refused:
        raise TensorloupeError(
            f"safetensors cannot hold {some(refused)}.",
            "Leave that out.",
            where=checkpoint.path,
            options=[Option("drop")],
        )
    notes = []
    for (old, new), count in widened.items():
        verb = "Dequantised" if DTYPES[old].kind == "quantised" else "Widened"
        notes.append(f"{verb} {plural(count, f'{old} tensor')} to {new}.")
    return tensors, notes


def divide(tensors: list[Tensor], max_size: int | None) -> list[list[Tensor]]:
    """Return the tensors of each shard, in the order in which they are written. A larger tensor gets its own shard."""
    parts: list[list[Tensor]] = [[]]
    if max_size:
        filled = 0
        for tensor in sorted(tensors, key=lambda tensor: natural(tensor.name)):
            if parts[-1] and filled + tensor.nbytes > max_size:
                parts.append([])
                filled = 0
            parts[-1].append(tensor)
            filled += tensor.nbytes
    else:
        parts[0] += tensors
    for part in parts:  # Two passes take a third of the time of one with a pair as the key.
        part.sort(key=lambda tensor: tensor.name)
        part.sort(key=lambda tensor: _DTYPE_ORDER[tensor.dtype])
    return parts


def make_shard(tensors: list[Tensor], metadata: Mapping[str, str], path: Path) -> Shard:
    """Return the shard that holds these tensors in this order. `path` is only for messages."""
    entries: dict[str, Any] = {"__metadata__": dict(sorted(metadata.items()))}
    end = 0
    for tensor in jobs.paced(tensors):
        begin, end = end, end + tensor.nbytes
        entries[tensor.name] = Entry(_CODES[tensor.dtype], tensor.shape, (begin, end))
    try:
        text = msgspec.json.encode(entries)
    except UnicodeError as error:
        raise TensorloupeError(
            "a name or the metadata is not valid Unicode.", "Rename the tensor, or strip the metadata.", where=path
        ) from error
    if len(text) > limits.HEADER_BYTES:
        raise TensorloupeError(
            "the header would be too large.",
            "Write shards, or leave out the metadata.",
            where=path,
            options=[Option("max_shard_size"), Option("strip_metadata")],
        )
    text += b" " * (-len(text) % 8)
    header = len(text).to_bytes(8, "little") + text
    return Shard(header, tensors, len(header) + end)
