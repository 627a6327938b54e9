"""A model's health report: what looks wrong in its weights, and what could not be checked."""

from itertools import chain

from msgspec import Struct, structs

from tensorloupe.engine.analysis import coverage
from tensorloupe.engine.analysis.coverage import Unchecked
from tensorloupe.engine.analysis.health_checks import SEVERITIES, HealthFinding, Severity, run_checks
from tensorloupe.engine.analysis.reading import Reading, read_everything
from tensorloupe.engine.analysis.row_checks import check_rows
from tensorloupe.engine.analysis.scales import check_orphans, check_scales
from tensorloupe.engine.analysis.statistics import Stats
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.sources import checksums
from tensorloupe.engine.locate.arguments import AnyModel, as_checkpoint
from tensorloupe.engine.support import jobs, notebook
from tensorloupe.engine.support.errors import Problem
from tensorloupe.engine.support.text import plural
from tensorloupe.engine.weights import quantisation
from tensorloupe.engine.weights.unpacking import unpacked

# Each kind of problem becomes a finding with this severity and kind.
_OF_PROBLEMS: dict[str, tuple[Severity, str]] = {
    "lost": ("error", "damage"),
    "corrupt": ("error", "checksum"),
    "ambiguous": ("error", "ambiguous"),
    "excess": ("warning", "damage"),
    "notice": ("note", "file"),
}


class Health(Struct, frozen=True):
    """The result of `check_health`.

    Attributes:
        tensors: The statistics of each tensor that could be measured.
        findings: What looks wrong, worst first.
        unchecked: The tensors and files that the findings do not cover.
        unopened: The names in `unchecked` that are files.
        checked: The names of the checks that had something to look at.
        problems: The checkpoint's own problems, and those that only reading every byte shows.
    """

    tensors: list[Stats]
    findings: list[HealthFinding]
    unchecked: list[Unchecked]
    unopened: list[str]
    checked: list[str]
    problems: list[Problem]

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
        """One sentence that counts the findings and what was not checked."""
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


def check_health(checkpoint: AnyModel, known: dict[str, Stats] | None = None, *, stored: bool = False) -> Health:
    """Measure every tensor, check the checksums, and return what looks wrong and what could not be checked.

    Args:
        checkpoint: The model to check, or its path.
        known: Statistics that need not be measured again. It gains the others.
        stored: Measure the stored parts of quantised weights, and not their values.

    Returns:
        The findings, worst first, with each tensor's statistics and the list of what was not checked.
    """
    checkpoint = as_checkpoint(checkpoint) if stored else unpacked(as_checkpoint(checkpoint))
    reading = read_everything(checkpoint, known)
    jobs.begin_phase("Checking health")
    quantised = quantisation.find_quantised(checkpoint.tensors, quantisation.nodes_of(checkpoint))
    problems = [*checkpoint.problems, *reading.problems]
    findings = [_finding_for(problem) for problem in problems]
    checked = ["checksums"] if reading.has_checksums else []
    with checksums.ignored():  # A wrong one has been reported, and must not stop a second look at the values.
        checks = chain(run_checks(checkpoint, reading.stats, quantised.names), check_rows(checkpoint, reading.stats))
        for name, of_check in checks:
            checked.append(name)
            findings += of_check
        if packed := [tensor for tensor in checkpoint.tensors.values() if tensor.packing]:
            checked.append("quantisation scales")
            findings += [*check_scales(packed), *check_orphans(checkpoint.tensors)]
    findings = [_with_own_name(finding, checkpoint) for finding in findings]
    findings.sort(key=lambda finding: SEVERITIES.index(finding.severity))
    unchecked = _unchecked(checkpoint, reading, quantised.weights)
    return Health(list(reading.stats.values()), findings, unchecked, list(checkpoint.unopened), checked, problems)


def _with_own_name(finding: HealthFinding, checkpoint: Checkpoint) -> HealthFinding:
    """Add what the model calls a tensor whose stored name says little, such as an optimiser's numbered state."""
    own_name = checkpoint.own_names.get(finding.tensor)
    return structs.replace(finding, message=f"{finding.message} This is {own_name}.") if own_name else finding


def _finding_for(problem: Problem) -> HealthFinding:
    severity, kind = _OF_PROBLEMS[problem.kind]
    return HealthFinding(severity, kind, problem.tensors[0] if problem.tensors else "", problem.message)


def _unchecked(checkpoint: Checkpoint, reading: Reading, quantised: set[str]) -> list[Unchecked]:
    """Return each tensor and file that the checks did not cover, with the reason."""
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
