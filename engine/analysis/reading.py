"""One pass over every byte of a checkpoint's tensors, which measures them and checks their checksums."""

from msgspec import Struct

from tensorloupe.engine.analysis import chunks
from tensorloupe.engine.analysis.statistics import Stats, measure, measure_checkpoint
from tensorloupe.engine.core import integrity
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.sources import checksums
from tensorloupe.engine.core.sources.base import Damaged
from tensorloupe.engine.core.tensor import announce_reading
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import Problem


class Reading(Struct, frozen=True):
    """What one pass over a checkpoint's bytes showed."""

    stats: dict[str, Stats]  # This has the tensors that could be measured.
    problems: list[Problem]
    has_checksums: bool


def read_everything(checkpoint: Checkpoint, known: dict[str, Stats] | None = None) -> Reading:
    """Measure and check all tensors. `known` holds statistics that need not be measured again, and gains the others."""
    known = {} if known is None else known
    audit = checksums.Audit()
    for name, tensor in jobs.paced(checkpoint.tensors.items()):
        if name in known or tensor.packing or not chunks.has_numbers(tensor):  # Measuring may not read all of these.
            audit.include(integrity.members_of(tensor))
    faults: dict[str, Damaged] = {}
    with audit.watching():
        try:
            stats = measure_checkpoint(checkpoint, known)
        except Damaged:
            stats, faults = _measure_each(checkpoint)
    jobs.begin_phase("Checking checksums")
    problems = integrity.wrong_checksums(audit, checkpoint.tensors.values())
    named = {name for problem in problems for name in problem.tensors}
    problems += [Problem.from_error(error, "lost", [name]) for name, error in faults.items() if name not in named]
    return Reading(stats, problems, audit.has_members)


def _measure_each(checkpoint: Checkpoint) -> tuple[dict[str, Stats], dict[str, Damaged]]:
    """Measure the tensors one at a time, so that a damaged one does not hide the others."""
    readable = [tensor for tensor in jobs.paced(checkpoint.tensors.values()) if chunks.is_readable(tensor)]
    announce_reading(readable)
    jobs.begin_phase("Measuring", sum(tensor.count for tensor in readable))
    stats, faults = {}, {}
    for tensor in readable:
        try:
            stats[tensor.name] = measure(tensor)
        except Damaged as error:
            faults[tensor.name] = error
    return stats, faults
