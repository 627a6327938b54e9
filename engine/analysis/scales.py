"""The checks of quantised weights' scales. One wrong scale ruins every value that shares it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from tensorloupe.engine.analysis import chunks
from tensorloupe.engine.analysis.health_checks import HealthFinding, Severity, is_lookup_table
from tensorloupe.engine.analysis.inspection import measure_missing
from tensorloupe.engine.analysis.statistics import Stats
from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.sources.base import Damaged
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.kernels.widening import Array
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.text import plural, some
from tensorloupe.engine.weights import quantisation

EXPLODED = 1000  # A scale may be this many times the root mean square of the others in its tensor.
FEWEST_TO_COMPARE = 4


def check_scales(weights: Sequence[Tensor]) -> Iterator[HealthFinding]:
    """Yield what looks wrong in the scales of quantised weights, and a note on each layout that was assumed."""
    parts = {weight.name: _numbers_of(weight) for weight in jobs.paced(weights)}
    stats: dict[str, Stats] = {}
    try:
        measure_missing([part for own in parts.values() for part in own], stats)
    except Damaged:  # Reading the weights has reported it.
        return
    assumed: dict[str, list[str]] = {}
    for weight in jobs.paced(weights):
        assert weight.packing
        for part in parts[weight.name]:
            if part.name in stats and (finding := _worst_fault(weight, part, stats[part.name])):
                yield finding
        if weight.packing.assumption:
            assumed.setdefault(weight.packing.label, []).append(weight.name)
    for label, names in assumed.items():
        message = f"No config settles the layout of {some(names)}, so these figures are for {label}."
        yield HealthFinding("note", "assumed", names[0], message)


def check_orphans(weights: Mapping[str, Tensor]) -> Iterator[HealthFinding]:
    """Yield a finding for each quantised layer that has lost its codes."""
    for name in quantisation.orphans(weights):
        yield HealthFinding("warning", "scale", name, f"{name} belongs to a quantised weight whose codes are missing.")


def _numbers_of(weight: Tensor) -> list[Tensor]:
    """Return a weight's scales, and its other parts that hold floats, such as the scale of its inputs."""
    assert weight.packing
    floats = {part.name: part for part in weight.parts[1:] if DTYPES[part.dtype].kind == "float"}
    return list((floats | {scale.name: scale for scale in weight.packing.scales}).values())


def _worst_fault(weight: Tensor, part: Tensor, stats: Stats) -> HealthFinding | None:
    def finding(severity: Severity, fault: str, shows: Callable[[Array], Array]) -> HealthFinding:
        where = f", first at {list(position)}" if (position := chunks.first_where(part, shows)) else ""
        return HealthFinding(severity, "scale", weight.name, f"{part.name} holds {fault}{where}.")

    assert weight.packing
    if count := stats.nan + stats.inf:
        return finding("error", f"{count:,} NaN or Inf", lambda x: ~np.isfinite(x))
    if all(part.name != scale.name for scale in weight.packing.scales):
        return None
    if (stats.min or 0) < 0 and not weight.packing.has_signed_scales:
        return finding("warning", "a negative scale, which this scheme never has", lambda x: x < 0)
    if _has_exploded(stats):
        fault = f"a scale of {stats.largest:.3g}, over {EXPLODED:,} times the others"
        return finding("warning", fault, lambda x: np.abs(x) >= stats.largest)
    if stats.zeros and not is_lookup_table(weight):
        return finding("warning", f"{plural(stats.zeros, 'zero')} among {stats.count:,} scales", lambda x: x == 0)
    return None


def _has_exploded(stats: Stats) -> bool:
    if stats.count - stats.zeros < FEWEST_TO_COMPARE or not stats.norm:
        return False
    share_of_others = max(0.0, 1 - (stats.largest / stats.norm) ** 2)
    return stats.largest > EXPLODED * stats.norm * math.sqrt(share_of_others / (stats.count - stats.zeros - 1))
