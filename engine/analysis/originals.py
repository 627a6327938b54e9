"""Lining a model up with the GGUF that was converted from it. llama.cpp renames every tensor, and rearranges some."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from tensorloupe.engine.analysis.difference import are_comparable
from tensorloupe.engine.analysis.layers import role_of
from tensorloupe.engine.core import ops
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.kernels.widening import Array
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.text import plural

Arrangement = Callable[[Tensor], Tensor]

_ARCHITECTURE = "general.architecture"
_BLOCK = re.compile(r"blk\.([0-9]{1,3})\.")
_EXPERT = re.compile(r"(?<=\.experts\.)[0-9]{1,6}(?=\.)")
_SAMPLE = 1 << 18
_MUCH_CLOSER = 0.5  # A rearrangement has to cut the distance to this share, which unrelated weights never do.


class LinedUp(NamedTuple):
    """Two checkpoints that are ready to be compared.

    Attributes:
        partners: The names in B of those tensors of A that llama.cpp renamed.
        notes: Sentences on what was rearranged.
    """

    a: Checkpoint
    b: Checkpoint
    partners: Mapping[str, str] = {}
    notes: tuple[str, ...] = ()


def lined_up(a: Checkpoint, b: Checkpoint) -> LinedUp:
    """Return two checkpoints, with the other's tensors arranged as the GGUF's if exactly one is in GGUF's terms."""
    if (_ARCHITECTURE in a.metadata) == (_ARCHITECTURE in b.metadata):
        return LinedUp(a, b)
    if _ARCHITECTURE in b.metadata:
        return _original_and_converted(a, b)
    original, converted, partners, notes = _original_and_converted(b, a)
    return LinedUp(converted, original, {new: old for old, new in partners.items()}, notes)


def _original_and_converted(original: Checkpoint, converted: Checkpoint) -> LinedUp:
    rename = _renaming(converted)
    tensors = _with_experts_stacked(original.tensors, rename)
    partners, taken = {}, set(tensors)
    for name in jobs.paced(tensors):
        if name not in converted.tensors and (new := rename(name)) and new not in taken:
            partners[name] = new
            taken.add(new)
    by_role = defaultdict(list)
    for old, new in partners.items():
        by_role[role_of(new)].append(old)
    counts: dict[str, int] = defaultdict(int)
    for names in jobs.paced(by_role.values()):
        arrangements = dict(_arrangements(partners[names[0]], converted.metadata))
        if best := _closest(arrangements, tensors[names[0]], converted.tensors[partners[names[0]]]):
            for name in names:
                with suppress(ValueError):  # A layer of another shape stays as it is.
                    tensors[name] = arrangements[best](tensors[name])
                    counts[best] += 1
    notes = tuple(f"Compared {plural(count, 'tensor')} {how}, as GGUF stores them." for how, count in counts.items())
    return LinedUp(structs.replace(original, tensors=tensors), converted, partners, notes)


def _renaming(converted: Checkpoint) -> Callable[[str], str | None]:
    """Return the function that finds the name which llama.cpp gave to a tensor, by llama.cpp's own table."""
    import gguf

    known = {name: architecture for architecture, name in gguf.MODEL_ARCH_NAMES.items()}
    architecture = known.get(str(converted.metadata[_ARCHITECTURE]), gguf.MODEL_ARCH.LLAMA)
    blocks = [int(match[1]) for name in converted.tensors if (match := _BLOCK.search(name))]
    table = gguf.get_tensor_name_map(architecture, max(blocks, default=0) + 1)

    def rename(name: str) -> str | None:
        # The table has some families with their outer prefix and some without, and none inside a multimodal model.
        name = name.replace("language_model.", "").replace(".experts.*.", ".experts.")
        for spelling in (name, name.partition(".")[2], f"model.{name}", f"transformer.{name}"):
            new = table.get_name(spelling, try_suffixes=(".weight", ".bias"))
            for stored in (new, f"{new}.weight"):
                if stored in converted.tensors:
                    return stored
        return None

    return rename


def _with_experts_stacked(tensors: Mapping[str, Tensor], rename: Callable[[str], str | None]) -> dict[str, Tensor]:
    """Return the tensors with each layer's experts as one, with `*` for their numbers, wherever the GGUF has that."""
    experts: dict[str, dict[int, Tensor]] = defaultdict(dict)
    for name, tensor in jobs.paced(tensors.items()):
        if number := _EXPERT.search(name):
            experts[_EXPERT.sub("*", name, 1)][int(number[0])] = tensor
    result = dict(tensors)
    for name, by_number in jobs.paced(experts.items()):
        parts = [by_number[number] for number in sorted(by_number)]
        if rename(name) and all(are_comparable(parts[0], part) for part in parts):
            with suppress(ValueError):
                result[name] = ops.concat([ops.reshape(part, (1, *part.shape)) for part in parts], 0).named(name)
                for part in parts:
                    del result[part.name]
    return result


def _arrangements(name: str, metadata: Mapping[str, Any]) -> Iterator[tuple[str, Arrangement]]:
    """Yield what llama.cpp may have done to a tensor, each with its words. Which it does depends on the family."""
    yield "transposed", partial(ops.permute, axes=(1, 0))
    if name.endswith("norm.weight"):
        yield "with 1 added", lambda tensor: ops.elementwise(_plus_one, [tensor], "float32")
    if ".attn_q." in name or ".attn_k." in name:
        key = f"{metadata[_ARCHITECTURE]}.attention.head_count"
        heads = metadata.get(f"{key}_kv", metadata.get(key)) if ".attn_k." in name else metadata.get(key)
        if type(heads) is int:
            interleave = partial(ops.swap_row_groups, groups=(heads, 2, -1), order=(0, 2, 1))
            yield "with each head's rows interleaved", interleave


def _plus_one(gains: Array) -> Array:
    return gains.astype(np.float32) + 1


def _closest(arrangements: Mapping[str, Arrangement], original: Tensor, converted: Tensor) -> str | None:
    """Return the arrangement that brings a sample much closer to the converted tensor's, if there is one."""
    best, least = None, _MUCH_CLOSER * _distance(original, converted)
    for words, arrange in arrangements.items():
        with suppress(ValueError):
            if (distance := _distance(arrange(original), converted)) < least:
                best, least = words, distance
    return best


def _distance(a: Tensor, b: Tensor) -> float:
    if not are_comparable(a, b):
        return np.inf
    x, y = (tensor.flat(0, min(tensor.count, _SAMPLE)).real.astype(np.float64) for tensor in (a, b))
    with np.errstate(all="ignore"):
        return float(np.linalg.norm(np.nan_to_num(x - y, posinf=0, neginf=0)))
