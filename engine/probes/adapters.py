"""Adapters, read module by module: the algorithm, the rank, alpha, and the shape of the weight that is adapted."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from msgspec import Struct

from tensorloupe import resources
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.sources.blob import many_reads
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.probes import peft
from tensorloupe.engine.support import jobs, toml_files
from tensorloupe.engine.support.errors import TensorloupeError

Shape = tuple[int, ...]
Parts = dict[str, Tensor]

# One of these is in every adapter's names, with dots for underscores.
HINTS = (".lora", ".hada.", ".lokr.", ".oft.", ".boft.", ".ia.l.", ".on.input.", ".diff.")


class AdapterModule(Struct, frozen=True):
    name: str
    algorithm: str
    parts: Parts
    target: Shape  # of the base model's weight; 0 where the parts do not show it
    rank: int | None = None
    alpha: float | None = None


@cache
def _suffixes() -> tuple[re.Pattern[str], dict[str, str]]:
    parts = toml_files.read(resources.FOLDER / "adapter-parts.toml")
    by_suffix = {suffix: part for part, suffixes in parts.items() for suffix in suffixes}
    options = "|".join(map(re.escape, by_suffix))
    # XLabs numbers its pairs, and a raw PEFT dump has the adapter's name before `.weight`.
    return re.compile(rf"(.*?)[._]({options})(?:\.[^.]+(?=\.weight)|\.default)?(?:\.weight)?"), by_suffix


def find_modules(tensors: Iterable[Tensor], checkpoint: Checkpoint) -> list[AdapterModule]:
    pattern, by_suffix = _suffixes()
    grouped: dict[str, Parts] = {}
    for tensor in jobs.paced(tensors):
        if match := pattern.fullmatch(tensor.name):
            stream = re.search(r"lora([12])\.", match[2])
            name = f"{match[1]}.{stream[1]}" if stream else match[1]
            grouped.setdefault(name, {})[by_suffix[match[2]]] = tensor
    modules = []
    with many_reads():  # of each module's alpha
        for name, parts in jobs.paced(sorted(grouped.items())):
            with suppress(IndexError, KeyError):  # parts that lack an axis or a partner are no module
                if read := _read(parts):
                    modules.append(
                        AdapterModule(name, read[0], parts, read[1], read[2], _alpha(name, parts, checkpoint))
                    )
    return modules


def algorithm_of(modules: list[AdapterModule]) -> str:
    """Plain differences may accompany any factorisation, which still names the file."""
    counts = Counter(module.algorithm for module in modules)
    factorised = Counter({name: counts[name] for name in ("loha", "lokr", "oft", "ia3")})
    factorised["lora"] = counts["lora"] + counts["locon"] + counts["dora"]
    commonest, count = factorised.most_common(1)[0]
    if commonest == "lora" and count:
        return "dora" if counts["dora"] else "locon" if counts["locon"] else "lora"
    return commonest if count else "diff"


def shared(values: Iterable[Any]) -> Any:
    """The value of every module that has one; None if they differ."""
    distinct = set(values) - {None}
    return distinct.pop() if len(distinct) == 1 else None


def _read(parts: Parts) -> tuple[str, Shape, int | None] | None:
    shapes = {part: tensor.shape for part, tensor in parts.items()}
    if "down" in shapes:
        down, kernel = shapes["down"], shapes.get("mid", shapes["down"])[2:]
        algorithm = "dora" if "magnitude" in shapes else "locon" if math.prod(kernel) > 1 else "lora"
        return algorithm, (shapes.get("up", (0,))[0], down[1], *kernel), down[0]
    if "hada_w1_b" in shapes:
        rank, width = shapes["hada_w1_b"][:2]
        if "hada_t1" in shapes:
            return "loha", (shapes["hada_w1_a"][1], width, *shapes["hada_t1"][2:]), rank
        return "loha", (shapes["hada_w1_a"][0], width), rank
    if any(part.startswith("lokr") for part in shapes):
        return _kronecker(shapes)
    if "oft" in shapes:
        blocks = shapes["oft"]
        return "oft", (blocks[-3] * blocks[-1] if len(blocks) > 2 else 0, 0), None
    if "ia3" in shapes:  # PEFT stores a column for outputs and a row for inputs
        return "ia3", tuple(length if length > 1 else 0 for length in shapes["ia3"][:2]), None
    if "on_input" in shapes and "weight" in shapes:
        length = math.prod(shapes["weight"])
        return "ia3", (0, length) if _scalar(parts["on_input"]) else (length, 0), None
    if "diff" in shapes:
        return "diff", shapes["diff"], None
    return None


def _kronecker(shapes: Mapping[str, Shape]) -> tuple[str, Shape, int | None]:
    rows, columns, rank = 1, 1, None
    for factor in ("lokr_w1", "lokr_w2"):
        if factor in shapes:
            rows, columns = rows * shapes[factor][0], columns * shapes[factor][1]
        else:
            tucker = factor == "lokr_w2" and "lokr_t2" in shapes
            rank, width = shapes[f"{factor}_b"][:2]
            rows, columns = rows * shapes[f"{factor}_a"][tucker], columns * width
    return "lokr", (rows, columns, *shapes.get("lokr_t2", shapes.get("lokr_w2", ()))[2:]), rank


def _scalar(tensor: Tensor) -> float | None:
    with suppress(TensorloupeError):
        if tensor.count == 1 and math.isfinite(value := tensor.item()):
            return value
    return None


def _alpha(name: str, parts: Parts, checkpoint: Checkpoint) -> float | None:
    if "alpha" in parts:
        return _scalar(parts["alpha"])
    with suppress(TensorloupeError):  # a pattern in the config that is no regular expression
        alpha, _ = peft.stated_alpha(checkpoint, name) or (None, False)
        return float(alpha) if isinstance(alpha, int | float) and abs(alpha) < 1e30 else None
    return None
