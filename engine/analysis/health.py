"""What looks wrong in a model's weights, worst first. Masks, zero biases and unit norms are normal, and pass."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from statistics import median
from typing import Literal

import numpy as np
from msgspec import Struct

from tensorloupe.engine.analysis import chunks, coverage, layers
from tensorloupe.engine.analysis.coverage import Unchecked
from tensorloupe.engine.analysis.reading import Reading, read_everything
from tensorloupe.engine.analysis.statistics import Stats
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.sources import checksums
from tensorloupe.engine.core.tensor import Tensor, is_matrix
from tensorloupe.engine.kernels.widening import computable
from tensorloupe.engine.locate.arguments import AnyModel, as_checkpoint
from tensorloupe.engine.probes.adapters import AdapterModule
from tensorloupe.engine.probes.identity import adapter_modules
from tensorloupe.engine.support import jobs, notebook
from tensorloupe.engine.support.errors import Problem
from tensorloupe.engine.support.text import plural, size_text, some
from tensorloupe.engine.weights import quantisation

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")

OUT_OF_LINE = 10  # times the median of its siblings, above or below
GAIN_OUT_OF_LINE = 100  # the gains of normalisation layers differ more in healthy models
FLOAT16_OVERFLOW = 65520  # From here on, a value rounds to Inf.
LEAST_COPY = 1024  # values; smaller tensors are equal by chance, and waste nothing
# Masks and bounds, by the end of a name.
_MASK = re.compile(r"(mask|masked_bias|\b(attn|attention)\.bias|\b(min|max)_vals?|\bbest\w*|\bkth_value)$")
# Unused rows are normal in these tables.
_LOOKUP = re.compile(r"embed|\bwte\b|\bwpe\b|token(?!_mix|izer)|\bshared\.weight|\bpos(?!t)|lm_head|^output\.weight")
_OF_PROBLEMS: dict[str, tuple[Severity, str]] = {
    "lost": ("error", "damage"),
    "corrupt": ("error", "checksum"),
    "ambiguous": ("error", "ambiguous"),
    "excess": ("warning", "damage"),
    "notice": ("note", "file"),
}


class HealthFinding(Struct, frozen=True):
    severity: Severity
    kind: str
    tensor: str
    message: str
    position: tuple[int, ...] | None = None


class Health(Struct, frozen=True):
    tensors: list[Stats]
    findings: list[HealthFinding]
    unchecked: list[Unchecked]
    unopened: list[str]  # These entries of `unchecked` are files, and the others are tensors.
    checked: list[str]  # These are the checks that had something to look at.
    problems: list[Problem]  # These are the checkpoint's own, and those that only reading every byte shows.

    @property
    def values(self) -> int:
        """The number of values that were measured."""
        return sum(stats.count for stats in self.tensors)

    @property
    def looks_sound(self) -> bool:
        """Whether there was something to measure, all of it was checked, and nothing was found."""
        return not (self.findings or self.unchecked) and self.values > 0

    @property
    def summary(self) -> str:
        if self.looks_sound:
            return "Nothing looks wrong."
        if not (self.findings or self.values):
            return "There was nothing to measure."
        found = plural(len(self.findings), "finding") if self.findings else "No findings"
        if not self.unchecked:
            return f"{found}."
        conjunction = "and" if self.findings else "but"
        verb = "was" if len(self.unchecked) == 1 else "were"
        counts = {"tensor": len(self.unchecked) - len(self.unopened), "file": len(self.unopened)}
        gaps = " and ".join(plural(count, noun) for noun, count in counts.items() if count)
        return f"{found}, {conjunction} {gaps} {verb} not checked."

    def _repr_html_(self) -> str:
        """Return the findings, the gaps and the first tensors' statistics as tables, for a notebook."""
        findings = ((finding.severity, finding.tensor, finding.message) for finding in self.findings)
        unchecked = ((entry.name, entry.reason) for entry in self.unchecked)
        return (
            notebook.paragraph(self.summary)
            + notebook.table(["Severity", "Tensor", "Finding"], findings, len(self.findings))
            + notebook.table(["Not checked", "Reason"], unchecked, len(self.unchecked))
            + notebook.table(Stats.HEADER, (stats.cells() for stats in self.tensors), len(self.tensors))
        )


def check_health(checkpoint: AnyModel, known: dict[str, Stats] | None = None) -> Health:
    """Measure every tensor, check the checksums, and return what looks wrong and what could not be checked.

    Args:
        checkpoint: The model to check, or its path.
        known: Statistics that need not be measured again. It gains the others.

    Returns:
        The findings, worst first, with each tensor's statistics and the list of what was not checked.
    """
    checkpoint = as_checkpoint(checkpoint)
    reading = read_everything(checkpoint, known)
    jobs.begin_phase("Checking health")
    quantised = quantisation.find_quantised(checkpoint.tensors, checkpoint.nodes)
    problems = [*checkpoint.problems, *reading.problems]
    findings = [
        HealthFinding(*_OF_PROBLEMS[each.kind], next(iter(each.tensors), ""), each.message) for each in problems
    ]
    checked = ["checksums"] if reading.has_checksums else []
    with checksums.ignored():  # A wrong one has been reported, and must not stop a second look at the values.
        for name, found in _checks(checkpoint, reading.stats, quantised.names):
            checked.append(name)
            findings += found
    findings.sort(key=lambda finding: SEVERITIES.index(finding.severity))
    unchecked = _unchecked(checkpoint, reading, quantised.weights)
    return Health(list(reading.stats.values()), findings, unchecked, list(checkpoint.unopened), checked, problems)


def _unchecked(checkpoint: Checkpoint, reading: Reading, quantised: set[str]) -> list[Unchecked]:
    ambiguous = coverage.ambiguous_tensors(checkpoint)
    if len(reading.stats) == len(checkpoint.tensors) and not (ambiguous or quantised):
        return coverage.unlisted(checkpoint)
    entries = []
    for name, tensor in jobs.paced(checkpoint.tensors.items()):
        if name not in reading.stats:
            entries.append(Unchecked(name, coverage.why_unreadable(tensor) or "Its bytes are damaged."))
        elif name in ambiguous:
            entries.append(Unchecked(name, coverage.AMBIGUOUS))
        elif name in quantised:
            entries.append(Unchecked(name, "A quantised weight is measured only as it is stored."))
    return entries + coverage.unlisted(checkpoint)


def _checks(
    checkpoint: Checkpoint, stats: Mapping[str, Stats], quantised: set[str]
) -> Iterator[tuple[str, Iterable[HealthFinding]]]:
    """Yield the name and the findings of each check that has something to look at in this checkpoint."""
    tensors = [tensor for name, tensor in jobs.paced(checkpoint.tensors.items()) if name in stats and stats[name].count]
    if not tensors:
        return
    modules = adapter_modules(checkpoint)
    special = quantised | {part.name for module in modules for part in module.parts.values()}
    ordinary = [tensor for tensor in tensors if tensor.name not in special]
    matrices = [tensor for tensor in jobs.paced(ordinary) if _is_weight_matrix(tensor)]
    gains = [t for t in ordinary if len(t.shape) == 1 and t.role == "weight" and t.name.endswith(".weight")]
    yield "NaN and Inf", _non_finite(tensors, stats)
    if castable := [tensor for tensor in jobs.paced(tensors) if _may_be_cast(tensor) and tensor.name not in quantised]:
        outside = " outside the optimiser's state" if any(t.role == "optimiser" for t in tensors) else ""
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


def _may_be_cast(tensor: Tensor) -> bool:
    return tensor.role != "optimiser" and DTYPES[(tensor.decoded or tensor).dtype].kind == "float"


def _non_finite(tensors: Sequence[Tensor], stats: Mapping[str, Stats]) -> Iterator[HealthFinding]:
    for tensor in jobs.paced(tensors):
        own = stats[tensor.name]
        if own.nan or (own.inf and not _is_mask(tensor)):
            counts = " and ".join(f"{count:,} {what}" for what, count in (("NaN", own.nan), ("Inf", own.inf)) if count)
            yield HealthFinding("error", "nan" if own.nan else "inf", tensor.name, f"It holds {counts}.", own.first_bad)


def _overflows(tensors: Sequence[Tensor], stats: Mapping[str, Stats]) -> Iterator[HealthFinding]:
    """Yield a warning for each weight, and one note for the masks and constants, whose size is intended."""
    intended = []
    for tensor in jobs.paced(tensors):
        own = stats[tensor.name]
        if own.largest < FLOAT16_OVERFLOW:
            continue
        is_fill = own.count == 1 and own.largest > 1e38  # A graph masks or clips with such a constant.
        if is_fill or _is_mask(tensor) or tensor.role == "attribute":
            intended.append(tensor.name)
        else:
            position = chunks.first_where(tensor, lambda x: np.isfinite(x) & (np.abs(x) >= FLOAT16_OVERFLOW))
            message = f"It reaches {own.largest:.4g}, which would overflow float16."
            yield HealthFinding("warning", "float16-overflow", tensor.name, message, position)
    if intended:
        first, *others = intended
        message = f"It reaches {stats[first].largest:.4g}, which suits a mask or a constant but would overflow float16."
        if others:
            message += f" So would {some(others)}."
        yield HealthFinding("note", "float16-overflow", first, message)


def _lifeless(tensor: Tensor, stats: Stats) -> Iterator[HealthFinding]:
    if stats.min is not None and stats.min == stats.max and not stats.first_bad:
        if "token_type" not in tensor.name:
            kind = "constant" if stats.min else "all-zero"
            yield HealthFinding(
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
            yield HealthFinding(
                "warning", "dead-rows", tensor.name, message, chunks.position(int(alive.argmin()) * width, tensor.shape)
            )


def _untrained(modules: Sequence[AdapterModule], stats: Mapping[str, Stats]) -> Iterator[HealthFinding]:
    """One factor of an update starts at zero, and stays there without training."""

    def zero_factor(module: AdapterModule) -> str | None:
        factors = (part for role, part in module.parts.items() if part.shape and role not in ("magnitude", "diff_bias"))
        return next((p.name for p in factors if (own := stats.get(p.name)) and own.zeros == own.count), None)

    idle = [name for module in modules if (name := zero_factor(module))]
    if idle and len(idle) == len(modules):
        yield HealthFinding(
            "error", "untrained", idle[0], "This adapter was never trained: the update of every module is zero."
        )
    elif idle:
        yield HealthFinding(
            "note",
            "untrained",
            idle[0],
            f"{len(idle):,} of {len(modules):,} modules were never trained: their update is zero.",
        )


def _siblings(weights: Sequence[Tensor], stats: Mapping[str, Stats]) -> list[list[tuple[float, Tensor]]]:
    """Return each weight that three layers or more have, as the norm and the tensor of each layer."""
    siblings = defaultdict(list)
    for tensor in jobs.paced(weights):
        own, is_gain = stats[tensor.name], len(tensor.shape) == 1
        if own.norm is not None and (own.std or is_gain):  # a constant matrix has a finding of its own
            siblings[layers.role_of(tensor.name), tensor.shape].append((own.norm, tensor))
    return [group for group in siblings.values() if len(group) >= 3]


def _out_of_line(siblings: list[list[tuple[float, Tensor]]]) -> Iterator[HealthFinding]:
    for group in siblings:
        if not (usual := median(norm for norm, _ in group)):
            continue
        for norm, tensor in group:
            limit = OUT_OF_LINE if len(tensor.shape) > 1 else GAIN_OUT_OF_LINE
            if not usual / limit <= norm <= usual * limit:
                message = f"Its norm is {norm:.3g}, where the same weight in other layers has about {usual:.3g}."
                yield HealthFinding("warning", "out-of-line", tensor.name, message)


def _gaps(checkpoint: Checkpoint) -> Iterator[HealthFinding]:
    for prefix, missing, after in layers.gaps(
        tensor for tensor in checkpoint.tensors.values() if tensor.role == "weight"
    ):
        yield HealthFinding(
            "warning",
            "layer-gap",
            after,
            f"The layer numbers have a gap: there is no {some(f'{prefix}{n}' for n in missing)}.",
        )


def _is_position_ids(tensor: Tensor) -> bool:
    return tensor.name.endswith("embeddings.position_ids") and tensor.count <= 1 << 20 and tensor.count in tensor.shape


def _position_ids(tensors: Sequence[Tensor]) -> Iterator[HealthFinding]:
    """Merging turns these to floats, and a 40.99 is then cut down to the wrong position."""
    for tensor in tensors:
        values = computable(tensor.flat(0, tensor.count))
        if len(wrong := np.flatnonzero(np.trunc(values) != np.arange(tensor.count))):
            message = f"{plural(len(wrong), 'position')} would be misread: {values[wrong[0]]!s} is not {wrong[0]}."
            yield HealthFinding(
                "warning", "position-ids", tensor.name, message, chunks.position(int(wrong[0]), tensor.shape)
            )


def _copies(tensors: Sequence[Tensor], stats: Mapping[str, Stats]) -> Iterator[HealthFinding]:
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
            yield HealthFinding(
                "note",
                "copies",
                first.name,
                f"It is stored again as {some(t.name for t in others)}, which wastes {wasted}.",
            )
