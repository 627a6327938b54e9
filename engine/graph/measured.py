"""The colourings that read a model's weights: a statistic, health, and the difference from another model."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from math import hypot, sqrt

from tensorloupe.engine.analysis.comparison import Comparison, Pair
from tensorloupe.engine.analysis.health import Health
from tensorloupe.engine.analysis.health_checks import SEVERITIES, HealthFinding
from tensorloupe.engine.analysis.statistics import Stats, measure_checkpoint
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.graph.blocks import Block
from tensorloupe.engine.graph.changes import Change, changes_between
from tensorloupe.engine.graph.colourings import COLOURINGS, Colouring, Flag, Reading, Remark
from tensorloupe.engine.graph.diagram import Diagram
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.text import plural
from tensorloupe.engine.weights.unpacking import unpacked

_UNKNOWN = Reading("?", flag="unknown")
_SIGNS: dict[Flag, str] = {"added": "+", "removed": "−", "changed": "~"}


def _brief(amount: float) -> str:
    return f"{amount:.3g}"


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.1 else f"{100 * share:.2g}%"


def _pooled_std(tensors: Sequence[Stats]) -> float:
    """Each tensor varies about its own mean, or else a norm's gains of 1 would swamp the weights beside it."""
    count = sum(stats.count for stats in tensors)
    return hypot(*((stats.std or 0) * sqrt(stats.count / count) for stats in tensors))


# Each statistic is of all the values of some tensors together, and has its own wording.
STATISTICS: dict[str, tuple[Callable[[Sequence[Stats]], float], Callable[[float], str]]] = {
    "largest": (lambda tensors: max(stats.largest for stats in tensors), _brief),
    "std": (_pooled_std, _brief),
    "zeros": (lambda tensors: sum(stats.zeros for stats in tensors) / sum(stats.count for stats in tensors), _percent),
}


def by_statistic(diagram: Diagram, statistic: str, known: dict[str, Stats] | None = None) -> Colouring:
    """Return the colouring by one of `STATISTICS`. What `known` holds is not measured again, and it gains the rest."""
    measured = measure_checkpoint(unpacked(diagram.checkpoint), known)
    combine, word = STATISTICS[statistic]

    def read(block: Block) -> Reading:
        tensors = [measured.get(tensor.name) for tensor in diagram.weights_among(block.weights) if tensor.count]
        own = [stats for stats in tensors if stats]
        if any(stats.nan or stats.inf for stats in own):
            return Reading("NaN" if any(stats.nan for stats in own) else "Inf", flag="error")
        if len(own) < len(tensors):
            return _UNKNOWN
        own = [stats for stats in own if isinstance(stats.min, float)] or own  # Indexes would swamp the weights.
        return Reading(word(combine(own)), combine(own)) if own else Reading()

    flags: dict[Flag, str] = {"error": "NaN or Inf", "unknown": "Not measured"}
    return Colouring(
        COLOURINGS[statistic], read, word, flags, ["Pooled over the weights in a box."], copies_differ=True
    )


def by_health(diagram: Diagram, health: Health) -> Colouring:
    """Return the colouring by the worst finding in a block's weights."""
    findings = defaultdict(list)
    for finding in health.findings:
        weight = diagram.weights.get(finding.tensor)
        findings[weight.name if weight else finding.tensor].append(finding)
    checked = {stats.name for stats in health.tensors} - {entry.name for entry in health.unchecked}

    def constants_in(block: Block) -> set[str]:
        return {name for node in jobs.paced(block.nodes) for name in node.inputs if name in diagram.graph.literals}

    def read(block: Block) -> Reading:
        names = [tensor.name for tensor in diagram.weights_among(block.weights)]
        if own := [finding for name in (*names, *sorted(constants_in(block))) for finding in findings.get(name, ())]:
            worst = min(own, key=lambda finding: SEVERITIES.index(finding.severity))
            return Reading(_finding_text(worst) + (f" +{len(own) - 1}" if own[1:] else ""), flag=worst.severity)
        if not names:
            return Reading()
        return Reading(flag="fine") if checked.issuperset(names) else _UNKNOWN

    drawn = {tensor.name for tensor in diagram.weights_among(diagram.root.weights)} | constants_in(diagram.root)
    notes = [health.summary]
    if elsewhere := sum(len(own) for name, own in findings.items() if name not in drawn):
        notes.append(f"In no box: {plural(elsewhere, 'finding')}.")
    remarks = [Remark(found.severity, found.tensor, found.message, found.tensor) for found in health.findings]
    flags: dict[Flag, str] = {severity: severity.capitalize() for severity in SEVERITIES}
    flags |= {"fine": "Nothing found", "unknown": "Not checked"}
    return Colouring(COLOURINGS["health"], read, flags=flags, notes=notes, remarks=remarks, copies_differ=True)


def _finding_text(finding: HealthFinding) -> str:
    return {"nan": "NaN", "inf": "Inf"}.get(finding.kind, finding.kind.replace("-", " "))


def by_difference(diagram: Diagram, other: Checkpoint, comparison: Comparison, name: str) -> Colouring:
    """Return the colouring by how the diagram's model differs from an earlier one.

    Args:
        diagram: The later model.
        other: The earlier one.
        comparison: The result of comparing `other`, as A, with the diagram's model.
        name: What to call `other`.
    """
    pairs, added = {pair.b: pair for pair in comparison.pairs}, {*comparison.only_b, *comparison.constants.get("B", ())}
    changes = _node_changes(diagram, other, comparison)
    at_nodes = defaultdict(list)
    for change in changes or ():
        at_nodes[id(change.place)].append(change.kind)

    def read(block: Block) -> Reading:
        names = [tensor.name for tensor in diagram.weights_among(block.weights)]
        own = [pairs[name] for name in names if name in pairs]
        kinds: Counter[Flag] = Counter(kind for node in block.nodes for kind in at_nodes.get(id(node), ()))
        kinds["added"] = kinds["added"] or sum(name in added for name in names)
        kinds["changed"] = kinds["changed"] or sum(pair.status == "reshaped" for pair in own)
        if any(pair.non_finite for pair in own):
            return Reading("NaN or Inf", flag="error")
        return _reading_of_changes(kinds, own, len(own) == len(names))

    has_unpaired = bool(comparison.only_a or comparison.only_b or comparison.constants)
    notes = [f"{comparison.summary}." + " B is this model." * has_unpaired]
    if changes is not None:
        counts = Counter(change.kind for change in changes)
        listed = ", ".join(f"{count:,} {kind}" for kind, count in counts.items())
        notes.append(f"Nodes: {listed or 'the same'}.")
    elif diagram.is_wired or other.read_graph:
        notes.append("Only one of the two stores a graph, so no nodes were compared.")
    notes.append("The scale is the largest relative change of a weight in a box.")
    flags: dict[Flag, str] = {"added": "Added", "removed": "Removed here", "changed": "Changed", "error": "NaN or Inf"}
    flags |= {"fine": "Same weights", "unknown": "Not compared"}
    # A constant that differs is told of at the node that uses it.
    settings = {*diagram.graph.literals, *(other.graph() or diagram.graph).literals} if changes is not None else set()
    remarks = [remark for remark in _remarks(changes or (), comparison) if remark.subject not in settings]
    return Colouring(f"Difference from {name}", read, _percent, flags, notes, remarks, copies_differ=True)


def _reading_of_changes(kinds: Counter[Flag], pairs: list[Pair], are_all_paired: bool) -> Reading:
    """Quantising changes nodes and weights alike, so a box tells of both."""
    weights = _reading_of_pairs(pairs, are_all_paired)
    present = [kind for kind in _SIGNS if kinds[kind]]
    if not present:
        return weights
    texts = [weights.text] * bool(weights.amount) + [f"{_SIGNS[kind]}{kinds[kind]}" for kind in present]
    return Reading(" ".join(texts), weights.amount, "changed" if present[1:] else present[0])


def _reading_of_pairs(pairs: list[Pair], are_all_paired: bool) -> Reading:
    is_complete = are_all_paired and not any(pair.reason for pair in pairs)
    changed = [pair.relative_norm for pair in pairs if pair.status == "changed"]
    if None in changed:  # It was all zeros before.
        return Reading("from zero", flag="changed")
    if largest := max(filter(None, changed), default=0):
        return Reading(("" if is_complete else "≥ ") + _percent(largest), largest)
    if not is_complete:
        return _UNKNOWN
    return Reading(flag="changed" if changed else "fine" if pairs else None)


def _node_changes(diagram: Diagram, other: Checkpoint, comparison: Comparison) -> list[Change] | None:
    """Return how the graphs differ, or None unless both models have one."""
    graph = other.graph()
    if graph is None or not diagram.is_wired:
        return None
    partners = {pair.a: pair.b for pair in comparison.pairs}
    old = {name: partners.get(name, name) for name in other.tensors}
    for weight in other.weights.values():
        old |= {part.name: partners.get(weight.name, weight.name) for part in weight.parts}
    new = {name: name for name in diagram.tensors} | {name: weight.name for name, weight in diagram.weights.items()}
    return changes_between(graph, diagram.graph, old, new)


def _remarks(changes: Iterable[Change], comparison: Comparison) -> Iterable[Remark]:
    for change in changes:
        subject = f"{change.node.operator} {change.node.name}"
        yield Remark(change.kind, subject, change.what or change.kind, node=change.place)
    for name in comparison.only_b:
        yield Remark("added", name, "added", name)
    for name in comparison.only_a:
        yield Remark("removed", name, "removed")
    for pair in comparison.worst_first:
        if pair.non_finite:
            yield Remark("error", pair.b, f"{pair.non_finite:,} NaN or Inf", pair.b)
        elif pair.status != "same":
            by = f" by {_percent(pair.relative_norm)}" if pair.relative_norm else ""
            yield Remark("unknown" if pair.reason else "changed", pair.b, pair.reason or pair.word + by, pair.b)
