"""Adapters, read module by module: the algorithm, the rank, alpha, and the shape of the weight that is adapted."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from typing import NamedTuple, TypeVar

from msgspec import Struct

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.sources.blob import many_reads
from tensorloupe.engine.core.tensor import Shape, Tensor
from tensorloupe.engine.probes import peft
from tensorloupe.engine.support import jobs, own_tables
from tensorloupe.engine.support.errors import TensorloupeError

T = TypeVar("T")

Parts = dict[str, Tensor]  # This has a module's tensors by their parts' names in adapter-parts.toml, such as `down`.


class AdapterModule(Struct, frozen=True):
    """The tensors with which an adapter changes one weight of its base model."""

    name: str
    algorithm: str
    parts: Parts
    target: Shape  # This is the shape of that weight, with 0 for a length that the parts do not show.
    rank: int | None = None
    alpha: float | None = None


class _Form(NamedTuple):
    """What the shapes of a module's parts say about it."""

    algorithm: str
    target: Shape
    rank: int | None = None


@cache
def _suffixes() -> tuple[re.Pattern[str], dict[str, str]]:
    """Return a pattern that splits a tensor's name into module and suffix, and the part that each suffix names."""
    parts = own_tables.read("adapter-parts.toml")
    by_suffix = {suffix: part for part, suffixes in parts.items() for suffix in suffixes}
    options = "|".join(map(re.escape, by_suffix))
    # XLabs numbers its pairs, and a raw PEFT dump has the adapter's name before `.weight`.
    return re.compile(rf"(.*?)[._]({options})(?:\.[^.]+(?=\.weight)|\.default)?(?:\.weight)?"), by_suffix


@lru_cache(maxsize=8192)  # The adapters in a library mostly have the same names.
def _module_and_part(name: str) -> tuple[str, str] | None:
    """Return the module that a tensor's name belongs to and its part in that, or None if it is no adapter's."""
    pattern, by_suffix = _suffixes()
    if not (match := pattern.fullmatch(name)):
        return None
    stream = re.search(r"lora([12])\.", match[2])
    return f"{match[1]}.{stream[1]}" if stream else match[1], by_suffix[match[2]]


def find_modules(tensors: Iterable[Tensor], checkpoint: Checkpoint) -> list[AdapterModule]:
    """Group tensors into an adapter's modules. The checkpoint's config or metadata may supply their alphas."""
    grouped: dict[str, Parts] = {}
    for tensor in jobs.paced(tensors):
        if split := _module_and_part(tensor.name):
            name, part = split
            grouped.setdefault(name, {})[part] = tensor
    grouped = dict(_with_usual_factors(name, parts) for name, parts in grouped.items())
    modules = []
    with many_reads():  # Each module's alpha may be a tensor that has to be read.
        for name, parts in jobs.paced(sorted(grouped.items())):
            with suppress(IndexError, KeyError):  # Parts that lack an axis or a partner are no module.
                if form := _form(parts):
                    alpha = _alpha(name, parts, checkpoint)
                    modules.append(AdapterModule(name, form.algorithm, parts, form.target, form.rank, alpha))
    return modules


def _with_usual_factors(name: str, parts: Parts) -> tuple[str, Parts]:
    """Return a module's name and parts, with the factors of GGUF and MLX as `down` and `up` in torch's orientation."""
    if "lora_a" not in parts or "lora_b" not in parts:
        return name, parts
    down, up = parts["lora_a"], parts["lora_b"]
    if not name.endswith(".weight") and len(down.shape) == len(up.shape) == 2:
        down, up = ops.permute(down, (1, 0)), ops.permute(up, (1, 0))
    return name.removesuffix(".weight"), {"down": down, "up": up}


def algorithm_of(modules: list[AdapterModule]) -> str:
    """Return the algorithm that names a whole adapter. Plain differences may accompany any of the others."""
    counts = Counter(module.algorithm for module in modules)
    factorised = Counter({name: counts[name] for name in ("loha", "lokr", "oft", "ia3")})
    factorised["lora"] = counts["lora"] + counts["locon"] + counts["dora"]
    commonest, count = factorised.most_common(1)[0]
    if not count:
        return "diff"
    if commonest == "lora":
        return next(name for name in ("dora", "locon", "lora") if counts[name])
    return commonest


def shared(values: Iterable[T | None]) -> T | None:
    """Return the one value that all the modules that have any agree on, or None if they differ."""
    distinct = set(values) - {None}
    return distinct.pop() if len(distinct) == 1 else None


def _form(parts: Parts) -> _Form | None:
    """Return a module's form, or None if no algorithm has such parts."""
    shapes = {part: tensor.shape for part, tensor in parts.items()}
    if "down" in shapes:
        return _lora_form(shapes)
    if "hada_w1_b" in shapes:
        return _loha_form(shapes)
    if any(part.startswith("lokr") for part in shapes):
        return _lokr_form(shapes)
    if "oft" in shapes:
        blocks = shapes["oft"]
        rows = blocks[-3] * blocks[-1] if len(blocks) > 2 else 0
        return _Form("oft", (rows, 0))
    if "ia3" in shapes:  # PEFT stores a column for outputs and a row for inputs.
        return _Form("ia3", tuple(length if length > 1 else 0 for length in shapes["ia3"][:2]))
    if "on_input" in shapes and "weight" in shapes:
        length = math.prod(shapes["weight"])
        return _Form("ia3", (0, length) if _scalar(parts["on_input"]) else (length, 0))
    if "diff" in shapes:
        return _Form("diff", shapes["diff"])
    return None


def _lora_form(shapes: Mapping[str, Shape]) -> _Form:
    rank, columns = shapes["down"][0], shapes["down"][1]
    rows = shapes["up"][0] if "up" in shapes else 0
    kernel = shapes.get("mid", shapes["down"])[2:]
    if "magnitude" in shapes:
        algorithm = "dora"
    elif math.prod(kernel) > 1:
        algorithm = "locon"
    else:
        algorithm = "lora"
    return _Form(algorithm, (rows, columns, *kernel), rank)


def _loha_form(shapes: Mapping[str, Shape]) -> _Form:
    rank, columns = shapes["hada_w1_b"][0], shapes["hada_w1_b"][1]
    if "hada_t1" in shapes:  # With a Tucker core, the first factor is stored transposed.
        return _Form("loha", (shapes["hada_w1_a"][1], columns, *shapes["hada_t1"][2:]), rank)
    return _Form("loha", (shapes["hada_w1_a"][0], columns), rank)


def _lokr_form(shapes: Mapping[str, Shape]) -> _Form:
    """Return the form of a Kronecker product, each of whose two factors is stored whole or as a low-rank pair."""
    rows, columns, rank = 1, 1, None
    for factor in ("lokr_w1", "lokr_w2"):
        if factor in shapes:
            rows *= shapes[factor][0]
            columns *= shapes[factor][1]
        else:
            has_tucker_core = factor == "lokr_w2" and "lokr_t2" in shapes
            rows *= shapes[f"{factor}_a"][1 if has_tucker_core else 0]
            columns *= shapes[f"{factor}_b"][1]
            rank = shapes[f"{factor}_b"][0]
    kernel = shapes.get("lokr_t2", shapes.get("lokr_w2", ()))[2:]
    return _Form("lokr", (rows, columns, *kernel), rank)


def _scalar(tensor: Tensor) -> float | None:
    """Read a tensor's value, if it has exactly one and that is finite."""
    with suppress(TensorloupeError):
        if tensor.count == 1 and math.isfinite(value := tensor.item()):
            return value
    return None


def _alpha(name: str, parts: Parts, checkpoint: Checkpoint) -> float | None:
    """Return a module's alpha, from its own tensor or else from PEFT's settings."""
    if "alpha" in parts:
        return _scalar(parts["alpha"])
    with suppress(TensorloupeError):  # A pattern in the config may be no regular expression.
        alpha, _ = peft.stated_alpha(checkpoint, name) or (checkpoint.metadata.get("adapter.lora.alpha"), False)
        return float(alpha) if isinstance(alpha, int | float) and abs(alpha) < 1e30 else None
    return None
