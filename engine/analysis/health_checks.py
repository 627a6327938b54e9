"""The checks of a model's weights. Masks, zero biases and unit norms are normal, and pass."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from statistics import median
from typing import Literal

import numpy as np
from msgspec import Struct

from tensorloupe.engine.analysis import chunks, layers
from tensorloupe.engine.analysis.statistics import Stats
from tensorloupe.engine.core.checkpoint import SMALL_CONSTANT, Checkpoint
from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.tensor import Tensor, is_matrix
from tensorloupe.engine.kernels.widening import Array, computable
from tensorloupe.engine.probes.adapters import AdapterModule
from tensorloupe.engine.probes.identifying import adapter_modules
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.text import plural, size_text, some

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")

OUT_OF_LINE = 10  # A norm may be this many times above or below the median of the same weight in other layers.
GAIN_OUT_OF_LINE = 100  # The gains of normalisation layers differ more in healthy models.
SHORTEST_DEAD_ROW = 8  # A shorter row can be all zero by chance.
FLOAT16_OVERFLOW = 65520  # From here on, a value rounds to Inf.
LEAST_COPY = 1024  # Tensors with fewer values are equal by chance, and waste nothing.
# This tells masks and bounds by the end of their names.
_MASK = re.compile(r"(mask|masked_bias|\b(attn|attention)\.bias|\b(min|max)_vals?|\bbest\w*|\bkth_value)$")
_LOOKUP = re.compile(r"embed|\bwte\b|\bwpe\b|token(?!_mix|izer)|\bshared\.weight|\bpos(?!t)|lm_head|^output\.weight")
# These are computed and not trained. The sine of a Fourier basis is zero at its lowest and highest frequencies.
_FILTER_BANK = re.compile(r"(_basis|mel_filters|\bfb|\bconv_imag\.weight|\bwsin)$")


class HealthFinding(Struct, frozen=True):
    """One thing that looks wrong. docs/analysis.md lists the kinds. `position` is the first index that shows it."""

    severity: Severity
    kind: str
    tensor: str
    message: str
    position: tuple[int, ...] | None = None


def run_checks(
    checkpoint: Checkpoint, stats: Mapping[str, Stats], quantised: set[str]
) -> Iterator[tuple[str, Iterable[HealthFinding]]]:
    """Yield the name and the findings of each check that has something to look at in a checkpoint.

    Args:
        checkpoint: The model.
        stats: The statistics of the tensors that could be measured, by name.
        quantised: The names of the tensors that hold the codes and scales of quantised weights.
    """
    tensors = [tensor for name, tensor in jobs.paced(checkpoint.tensors.items()) if name in stats and stats[name].count]
    if not tensors:
        return
    modules = adapter_modules(checkpoint)
    special = quantised | {part.name for module in modules for part in module.parts.values()}
    ordinary = [tensor for tensor in tensors if tensor.name not in special]
    matrices = [tensor for tensor in jobs.paced(ordinary) if _is_weight_matrix(tensor)]
    gains = [tensor for tensor in ordinary if _is_gain(tensor)]
    yield "NaN and Inf", _non_finite(checkpoint, tensors, stats)
    if castable := [tensor for tensor in jobs.paced(tensors) if _may_be_cast(tensor) and tensor.name not in quantised]:
        outside = " outside the optimiser's state" if any(tensor.role == "optimiser" for tensor in tensors) else ""
        yield f"float16 overflow{outside}", _overflows(castable, stats)
    if matrices:
        lifeless = (finding for tensor in jobs.paced(matrices) for finding in _lifeless(tensor, stats[tensor.name]))
        yield "constant matrices and dead rows", lifeless
    if siblings := _siblings([*matrices, *gains], stats):
        yield "layers out of line", _out_of_line(siblings)
    if modules:
        yield "untrained modules", _untrained(modules, stats)
    else:
        yield "gaps in the layers", _gaps(checkpoint)
    if position_ids := [tensor for tensor in tensors if _is_position_ids(tensor)]:
        yield "position_ids", _position_ids(position_ids)
    yield "copies", _copies(tensors, stats)


def _is_mask(tensor: Tensor) -> bool:
    return _ends_like_mask(*tensor.name.rsplit(".", 2)[-2:])


@lru_cache(maxsize=1024)
def _ends_like_mask(*segments: str) -> bool:
    return bool(_MASK.search(".".join(segments)))


def _is_weight_matrix(tensor: Tensor) -> bool:
    is_float = DTYPES[tensor.values.dtype].kind == "float"
    return is_float and is_matrix(tensor) and tensor.role == "weight" and not _is_mask(tensor)


def is_lookup_table(tensor: Tensor) -> bool:
    """Return whether a tensor looks like a table of embeddings, in which unused rows are normal."""
    return len(tensor.shape) < 4 and bool(_LOOKUP.search(tensor.name))


def _is_gain(tensor: Tensor) -> bool:
    """Return whether a tensor looks like the weight of a normalisation layer."""
    return len(tensor.shape) == 1 and tensor.role == "weight" and tensor.name.endswith(".weight")


def _may_be_cast(tensor: Tensor) -> bool:
    return tensor.role != "optimiser" and DTYPES[(tensor.decoded or tensor).dtype].kind == "float"


def _is_bound(checkpoint: Checkpoint, tensor: Tensor) -> bool:
    """Return whether a tensor is one nameless number in a graph, such as what a mask is filled with."""
    return tensor.count == 1 and checkpoint.recovered.get(tensor.name) == SMALL_CONSTANT


def _non_finite(
    checkpoint: Checkpoint, tensors: Sequence[Tensor], stats: Mapping[str, Stats]
) -> Iterator[HealthFinding]:
    """Yield an error for each tensor with a NaN, or with an Inf unless it is a mask or a bound in a graph."""
    for tensor in jobs.paced(tensors):
        measured = stats[tensor.name]
        if measured.nan or (measured.inf and not (_is_mask(tensor) or _is_bound(checkpoint, tensor))):
            counts = " and ".join(
                f"{count:,} {what}" for what, count in (("NaN", measured.nan), ("Inf", measured.inf)) if count
            )
            yield HealthFinding(
                "error", "nan" if measured.nan else "inf", tensor.name, f"It holds {counts}.", measured.first_bad
            )


def _overflows(tensors: Sequence[Tensor], stats: Mapping[str, Stats]) -> Iterator[HealthFinding]:
    """Yield a warning for each weight, and one note for the masks and constants, whose size is intended."""
    intended = []
    for tensor in jobs.paced(tensors):
        measured = stats[tensor.name]
        if measured.largest < FLOAT16_OVERFLOW:
            continue
        is_fill = measured.count == 1 and measured.largest > 1e38  # A graph masks or clips with such a constant.
        if is_fill or _is_mask(tensor) or tensor.role == "attribute":
            intended.append(tensor.name)
        else:
            position = chunks.first_where(tensor, lambda x: np.isfinite(x) & (np.abs(x) >= FLOAT16_OVERFLOW))
            message = f"It reaches {measured.largest:.4g}, which would overflow float16."
            yield HealthFinding("warning", "float16-overflow", tensor.name, message, position)
    if intended:
        first, *others = intended
        message = f"It reaches {stats[first].largest:.4g}, which suits a mask or a constant but would overflow float16."
        if others:
            message += f" So would {some(others)}."
        yield HealthFinding("note", "float16-overflow", first, message)


def _lifeless(tensor: Tensor, stats: Stats) -> Iterator[HealthFinding]:
    """Yield a warning if a weight matrix has one value throughout, or rows that are all zero."""
    if stats.min is not None and stats.min == stats.max and not stats.first_bad:
        if "token_type" not in tensor.name:
            message = f"Every value is {stats.min:.5g}, as in a layer that was never trained."
            yield HealthFinding("warning", "constant" if stats.min else "all-zero", tensor.name, message)
        return
    width = tensor.count // tensor.shape[0]
    if not SHORTEST_DEAD_ROW <= width <= stats.zeros:
        return
    if stats.zero_run_limit is not None and stats.zero_run_limit < width:
        return
    if is_lookup_table(tensor) or _FILTER_BANK.search(tensor.name):
        return
    if stats.expert_norms:  # A dead expert has a finding of its own.
        return
    alive = _rows_with_nonzero(tensor, width)
    if dead := len(alive) - int(alive.sum()):
        message = f"It has {plural(dead, 'dead row')} of {len(alive):,}, in which every value is zero."
        position = chunks.position(int(alive.argmin()) * width, tensor.shape)
        if _rows_share_a_scale(tensor):
            message += " Its rows share a scale, so faint ones are rounded to zero."
        yield HealthFinding(
            "note" if _rows_share_a_scale(tensor) else "warning", "dead-rows", tensor.name, message, position
        )


def _rows_share_a_scale(tensor: Tensor) -> bool:
    """Return whether a weight is stored as integers with one scale for all of them."""
    packing = tensor.packing
    if not packing or DTYPES[packing.parts[0].dtype].kind != "int":
        return False
    return sum(scale.count for scale in packing.scales) == 1


def _rows_with_nonzero(tensor: Tensor, width: int) -> Array:
    """Return whether each row of `width` values has one that is not zero."""
    alive = np.zeros(tensor.shape[0], bool)
    for start, values in chunks.arrays(tensor, range(tensor.count)):
        row_starts = chunks.block_starts(start, len(values), width)
        first_row = start // width
        alive[first_row : first_row + len(row_starts)] |= np.logical_or.reduceat(values != 0, row_starts)
    return alive


def _untrained(modules: Sequence[AdapterModule], stats: Mapping[str, Stats]) -> Iterator[HealthFinding]:
    """Yield a finding if modules were never trained. One factor of an update starts at zero, and then stays there."""
    idle = [name for module in modules if (name := _zero_factor(module, stats))]
    if not idle:
        return
    if len(idle) == len(modules):
        message = "This adapter was never trained: the update of every module is zero."
        yield HealthFinding("error", "untrained", idle[0], message)
    else:
        message = f"{len(idle):,} of {len(modules):,} modules were never trained: their update is zero."
        yield HealthFinding("note", "untrained", idle[0], message)


def _zero_factor(module: AdapterModule, stats: Mapping[str, Stats]) -> str | None:
    """Return the name of a factor of a module's update that is all zero, if there is one."""
    for part, tensor in module.parts.items():
        is_factor = tensor.shape and part not in ("magnitude", "diff_bias")
        measured = stats.get(tensor.name)
        if is_factor and measured and measured.zeros == measured.count:
            return tensor.name
    return None


def _siblings(weights: Sequence[Tensor], stats: Mapping[str, Stats]) -> list[list[tuple[float, Tensor]]]:
    """Return each weight that three layers or more have, as the norm and the tensor of each layer."""
    siblings = defaultdict(list)
    for tensor in jobs.paced(weights):
        measured, is_gain = stats[tensor.name], len(tensor.shape) == 1
        if measured.norm is not None and (measured.std or is_gain):  # A constant matrix has a finding of its own.
            siblings[layers.role_of(tensor.name), tensor.shape].append((measured.norm, tensor))
    return [group for group in siblings.values() if len(group) >= 3]


def _out_of_line(siblings: list[list[tuple[float, Tensor]]]) -> Iterator[HealthFinding]:
    """Yield a warning for each weight whose norm is far from that of the same weight in other layers."""
    for group in siblings:
        if not (usual := median(norm for norm, _ in group)):
            continue
        for norm, tensor in group:
            limit = OUT_OF_LINE if len(tensor.shape) > 1 else GAIN_OUT_OF_LINE
            if not usual / limit <= norm <= usual * limit:
                message = f"Its norm is {norm:.3g}, where the same weight in other layers has about {usual:.3g}."
                yield HealthFinding("warning", "out-of-line", tensor.name, message)


def _gaps(checkpoint: Checkpoint) -> Iterator[HealthFinding]:
    """Yield a warning for each stack of layers from which a number is missing."""
    for gap in layers.gaps(tensor for tensor in checkpoint.tensors.values() if tensor.role == "weight"):
        missing = some(f"{gap.prefix}{number}" for number in gap.missing)
        message = f"The layer numbers have a gap: there is no {missing}."
        yield HealthFinding("warning", "layer-gap", gap.next_tensor, message)


def _is_position_ids(tensor: Tensor) -> bool:
    return tensor.name.endswith("embeddings.position_ids") and tensor.count <= 1 << 20 and tensor.count in tensor.shape


def _position_ids(tensors: Sequence[Tensor]) -> Iterator[HealthFinding]:
    """Yield a warning for positions that are not 0, 1, 2, ... Merging makes them floats, and 40.99 is read as 40."""
    for tensor in tensors:
        values = computable(tensor.flat(0, tensor.count))
        if len(wrong := np.flatnonzero(np.trunc(values) != np.arange(tensor.count))):
            message = f"{plural(len(wrong), 'position')} would be misread: {values[wrong[0]]!s} is not {wrong[0]}."
            yield HealthFinding(
                "warning", "position-ids", tensor.name, message, chunks.position(int(wrong[0]), tensor.shape)
            )


def _copies(tensors: Sequence[Tensor], stats: Mapping[str, Stats]) -> Iterator[HealthFinding]:
    """Yield a note for each matrix that is stored more than once, other than as a tie."""
    by_statistics: dict[object, dict[object, Tensor]] = defaultdict(dict)
    for tensor in jobs.paced(tensors):
        measured = stats[tensor.name]
        if measured.count >= LEAST_COPY and measured.std and len(tensor.shape) > 1 and not _is_mask(tensor):
            by_statistics[tensor.dtype, tensor.shape, measured.mean, measured.std].setdefault(tensor.storage, tensor)
    for by_storage in by_statistics.values():
        if len(by_storage) < 2:
            continue
        by_hash = defaultdict(list)
        for tensor in by_storage.values():
            by_hash[tensor.sha256()].append(tensor)
        for first, *copies in by_hash.values():
            if copies:
                wasted = size_text(first.stored_bytes * len(copies))
                message = f"It is stored again as {some(copy.name for copy in copies)}, which wastes {wasted}."
                yield HealthFinding("note", "copies", first.name, message)
