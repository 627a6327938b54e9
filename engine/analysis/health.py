"""What looks wrong in a model's weights, worst first. Masks, zero biases and unit norms are normal, and pass."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from statistics import median
from typing import Literal

import numpy as np
from msgspec import Struct

from tensorloupe.engine import jobs, quantisation
from tensorloupe.engine.analysis import chunks, layers
from tensorloupe.engine.analysis.statistics import Stats, measure_checkpoint
from tensorloupe.engine.checkpoint import Checkpoint
from tensorloupe.engine.dtypes import DTYPES
from tensorloupe.engine.probes.adapters import Module
from tensorloupe.engine.probes.identity import adapter_modules
from tensorloupe.engine.tensor import Tensor, is_matrix
from tensorloupe.engine.text import plural, size_text, some

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")

OUT_OF_LINE = 10  # times the median of its siblings, above or below
GAIN_OUT_OF_LINE = 100  # the gains of normalisation layers differ more in healthy models
FLOAT16_MAX = 65504
LEAST_COPY = 1024  # values; smaller tensors are equal by chance, and waste nothing
# Masks and bounds, by the end of a name.
_MASK = re.compile(r"(mask|masked_bias|\b(attn|attention)\.bias|\b(min|max)_vals?|\bbest\w*|\bkth_value)$")
_LOOKUP = re.compile(r"embed|\bwte\b|\bwpe\b|token|shared|\bpos|lm_head|^output\.weight")  # unused rows are normal here


class Finding(Struct, frozen=True):
    severity: Severity
    kind: str
    tensor: str
    message: str
    position: tuple[int, ...] | None = None


class Health(Struct, frozen=True):
    tensors: list[Stats]
    findings: list[Finding]


def check_health(checkpoint: Checkpoint, known: dict[str, Stats] | None = None) -> Health:
    """`known` holds statistics that need not be measured again, and gains the others."""
    stats = measure_checkpoint(checkpoint, known)
    jobs.stage("Checking health")
    tensors = [tensor for name, tensor in checkpoint.tensors.items() if name in stats]
    modules = adapter_modules(checkpoint)
    special = {part.name for module in modules for part in module.parts.values()}
    special |= {name for group in quantisation.find_groups(checkpoint.tensors) for name in group.names}
    matrices = [tensor for tensor in jobs.paced(tensors) if tensor.name not in special and _is_weight_matrix(tensor)]
    gains = [
        t
        for t in tensors
        if len(t.shape) == 1 and t.role == "weight" and t.name.endswith(".weight") and t.name not in special
    ]
    extreme = [own for own in jobs.paced(stats.values()) if own.nan or own.inf or own.largest > FLOAT16_MAX]
    findings = [
        *(Finding("error", "damage", (*p.tensors, "")[0], p.message) for p in checkpoint.problems if p.kind == "lost"),
        *(finding for own in extreme for finding in _extremes(checkpoint.tensors[own.name], own)),
        *(finding for tensor in jobs.paced(matrices) for finding in _lifeless(tensor, stats[tensor.name])),
        *_untrained(modules, stats),
        *_out_of_line([*matrices, *gains], stats),
        *(() if modules else _gaps(checkpoint)),
        *_position_ids(tensors),
        *_copies(tensors, stats),
    ]
    return Health(list(stats.values()), sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity)))


def _is_mask(tensor: Tensor) -> bool:
    return _ends_like_mask(*tensor.name.rsplit(".", 2)[-2:])


@lru_cache(maxsize=1024)
def _ends_like_mask(*segments: str) -> bool:
    return bool(_MASK.search(".".join(segments)))


def _is_weight_matrix(tensor: Tensor) -> bool:
    is_float = DTYPES[tensor.values.dtype].kind == "float"
    return is_float and is_matrix(tensor) and tensor.role == "weight" and not _is_mask(tensor)


def _extremes(tensor: Tensor, stats: Stats) -> Iterator[Finding]:
    is_fill = tensor.count == 1 and (stats.min or 0) < -1e38  # what a graph masks with
    is_mask = is_fill or _is_mask(tensor)
    if stats.nan or (stats.inf and not is_mask):
        counts = " and ".join(f"{count:,} {what}" for what, count in (("NaN", stats.nan), ("Inf", stats.inf)) if count)
        yield Finding("error", "nan" if stats.nan else "inf", tensor.name, f"It holds {counts}.", stats.first_bad)
    is_float = DTYPES[tensor.values.dtype].kind == "float"
    if stats.largest >= 65520 and is_float and not is_mask and tensor.role in ("weight", "buffer"):
        position = chunks.first_where(tensor, lambda values: np.isfinite(values) & (np.abs(values) > FLOAT16_MAX))
        message = f"It reaches {stats.largest:.4g}, which would overflow float16."
        yield Finding("warning", "float16-overflow", tensor.name, message, position)


def _lifeless(tensor: Tensor, stats: Stats) -> Iterator[Finding]:
    if stats.min is not None and stats.min == stats.max and not stats.first_bad:
        if "token_type" not in tensor.name:
            kind = "constant" if stats.min else "all-zero"
            yield Finding(
                "warning", kind, tensor.name, f"Every value is {stats.min:.5g}, as in a layer that was never trained."
            )
    elif 8 <= (width := tensor.count // tensor.shape[0]) <= stats.zeros and not (
        len(tensor.shape) < 4 and _LOOKUP.search(tensor.name)
    ):
        alive = np.zeros(tensor.shape[0], bool)
        for start, values in chunks.arrays(tensor, range(tensor.count)):
            edges = np.maximum(np.arange(-(start % width), len(values), width), 0)
            alive[start // width :][: len(edges)] |= np.logical_or.reduceat(values != 0, edges)
        if dead := len(alive) - int(alive.sum()):
            message = f"It has {plural(dead, 'dead row')} of {len(alive):,}, in which every value is zero."
            yield Finding(
                "warning", "dead-rows", tensor.name, message, chunks.position(int(alive.argmin()) * width, tensor.shape)
            )


def _untrained(modules: Sequence[Module], stats: Mapping[str, Stats]) -> Iterator[Finding]:
    """One factor of an update starts at zero, and stays there without training."""

    def zero_factor(module: Module) -> str | None:
        factors = (part for role, part in module.parts.items() if part.shape and role not in ("magnitude", "diff_bias"))
        return next((p.name for p in factors if (own := stats.get(p.name)) and own.zeros == own.count), None)

    idle = [name for module in modules if (name := zero_factor(module))]
    if idle and len(idle) == len(modules):
        yield Finding(
            "error", "untrained", idle[0], "This adapter was never trained: the update of every module is zero."
        )
    elif idle:
        yield Finding(
            "note",
            "untrained",
            idle[0],
            f"{len(idle):,} of {len(modules):,} modules were never trained: their update is zero.",
        )


def _out_of_line(matrices: Sequence[Tensor], stats: Mapping[str, Stats]) -> Iterator[Finding]:
    siblings = defaultdict(list)
    for tensor in jobs.paced(matrices):
        own, is_gain = stats[tensor.name], len(tensor.shape) == 1
        if own.norm is not None and (own.std or is_gain):  # a constant matrix has a finding of its own
            siblings[layers.role_of(tensor.name), tensor.shape].append((own.norm, tensor.name))
    for (_, shape), group in siblings.items():
        usual, limit = median(norm for norm, _ in group), OUT_OF_LINE if len(shape) > 1 else GAIN_OUT_OF_LINE
        for norm, name in group if len(group) >= 3 and usual else ():
            if not usual / limit <= norm <= usual * limit:
                message = f"Its norm is {norm:.3g}, where the same weight in other layers has about {usual:.3g}."
                yield Finding("warning", "out-of-line", name, message)


def _gaps(checkpoint: Checkpoint) -> Iterator[Finding]:
    for prefix, missing, after in layers.gaps(
        tensor for tensor in checkpoint.tensors.values() if tensor.role == "weight"
    ):
        yield Finding(
            "warning",
            "layer-gap",
            after,
            f"The layer numbers have a gap: there is no {some(f'{prefix}{n}' for n in missing)}.",
        )


def _position_ids(tensors: Sequence[Tensor]) -> Iterator[Finding]:
    """Merging turns these to floats, and a 40.99 is then cut down to the wrong position."""
    for tensor in tensors:
        if tensor.name.endswith("embeddings.position_ids") and tensor.count <= 1 << 20 and tensor.count in tensor.shape:
            values = chunks.computable(tensor.flat(0, tensor.count))
            if len(wrong := np.flatnonzero(np.trunc(values) != np.arange(tensor.count))):
                message = f"{plural(len(wrong), 'position')} would be misread: {values[wrong[0]]!s} is not {wrong[0]}."
                yield Finding(
                    "warning", "position-ids", tensor.name, message, chunks.position(int(wrong[0]), tensor.shape)
                )


def _copies(tensors: Sequence[Tensor], stats: Mapping[str, Stats]) -> Iterator[Finding]:
    alike: dict[object, dict[object, Tensor]] = defaultdict(dict)
    for tensor in jobs.paced(tensors):
        own = stats[tensor.name]
        if own.count >= LEAST_COPY and own.std and len(tensor.shape) > 1 and not _is_mask(tensor):
            alike[tensor.dtype, tensor.shape, own.mean, own.std].setdefault(tensor.storage, tensor)
    for candidates in (group.values() for group in alike.values() if len(group) > 1):
        equal = defaultdict(list)
        for tensor in candidates:
            equal[tensor.sha256()].append(tensor)
        for first, *others in (group for group in equal.values() if len(group) > 1):
            wasted = size_text(first.nbytes * len(others))
            yield Finding(
                "note",
                "copies",
                first.name,
                f"It is stored again as {some(t.name for t in others)}, which wastes {wasted}.",
            )
