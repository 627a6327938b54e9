"""Following every tensor through a run's checkpoints."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.location import FileVersion
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.locate.arguments import AnyModel, as_list, location_of
from tensorloupe.engine.locate.distinct_names import distinct_names
from tensorloupe.engine.locate.opening import open_model
from tensorloupe.engine.runs import divergence
from tensorloupe.engine.runs.divergence import RunFinding
from tensorloupe.engine.runs.series import SavedStep, find_series
from tensorloupe.engine.runs.snapshots import Movement, movements, tracked_tensors, untracked_sets
from tensorloupe.engine.runs.training_log import Log, read_log
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import plural, some

Versions = tuple[FileVersion | None, ...]


class Snapshot(Struct, frozen=True, eq=False):
    """What was measured at one step. It still holds while its files, and those of the step before, are unchanged."""

    step: SavedStep
    versions: tuple[Versions, Versions]
    movements: dict[str, Movement]


class Skipped(Struct, frozen=True):
    """A checkpoint that could not be read, perhaps because it is still being written."""

    step: int
    reason: str


class Track(Struct, frozen=True, gc=False):
    """A tensor's norm at each step, and its change since the step before as a share of its norm then, or None."""

    norm: list[float | None]
    change: list[float | None]


class Run(Struct, frozen=True, eq=False):
    """The result of `track_run`.

    Attributes:
        summary: One sentence on where the run goes wrong, if it does.
        never_moved: The tensors that are the same at every step.
        without_siblings: The number of tensors that were checked for NaN and Inf only.
        log: The loss and the learning rate, each as steps and values, if the Trainer logged them.
        notes: Sentences on the other series and sets of weights, which were not followed.
    """

    summary: str
    steps: list[int]
    tensors: dict[str, Track]
    findings: list[RunFinding]
    never_moved: list[str]
    without_siblings: int
    skipped: list[Skipped]
    log: Log
    notes: list[str]
    snapshots: list[Snapshot]
    root: str | None = None

    def checkpoint_at(self, position: int) -> Checkpoint:
        """Open the checkpoint of one of the steps."""
        return open_model(self.snapshots[position].step.model)

    def tensor_at_each_step(self, name: str, positions: Iterable[int]) -> list[Tensor | None]:
        """Return a tensor as it was at some of the steps, or None where it was absent."""
        return [tracked_tensors(self.checkpoint_at(at), self.root).get(name) for at in jobs.paced(positions)]


def track_run(paths: AnyModel | Iterable[AnyModel], *, root: str | None = None, earlier: Run | None = None) -> Run:
    """Measure every float tensor at each step of a run. Only two checkpoints are open at a time.

    Args:
        paths: The run's folder, or its checkpoints in order.
        root: The set of weights to follow, if the checkpoints have several. By default it is the likeliest.
        earlier: A former result for this run. Steps that have not changed are not measured again, and if none has,
            that same result is returned.

    Raises:
        TensorloupeError: Fewer than two checkpoints can be read.
    """
    places = [location_of(path) for path in as_list(paths)]
    series = find_series(places)
    earlier = earlier if earlier and earlier.root == root else None
    known = {snapshot.step.number: snapshot for snapshot in earlier.snapshots} if earlier else {}
    snapshots, skipped, tensors = _measure(series.steps, root, known)
    if len(snapshots) < 2:
        cause = "fewer than two checkpoints can be read" + (f": {skipped[0].reason}" if skipped else ".")
        raise TensorloupeError(cause, where=places[0])
    if earlier and (earlier.snapshots, earlier.skipped) == (snapshots, skipped):
        return earlier
    jobs.begin_phase("Looking for divergence")
    steps = [snapshot.step.number for snapshot in snapshots]
    names = dict.fromkeys(name for snapshot in reversed(snapshots) for name in snapshot.movements)
    history = {name: [snapshot.movements.get(name) for snapshot in snapshots] for name in jobs.paced(names)}
    groups = divergence.sibling_groups(tensors)
    findings = divergence.find_divergence(steps, history, groups)
    still = [name for name, moves in history.items() if all(move and move.distance == 0 for move in moves[1:])]
    notes = [f"Another series lies here too, with {name}." for name in series.others]
    if series.is_by_position:
        given = distinct_names(places, [place.name for place in places])
        numbered = (f"{number} is {name}" for number, name in enumerate(given, 1))
        notes.append(f"The steps count the checkpoints as they were given: {some(numbered, 12)}.")
    if others := untracked_sets(open_model(snapshots[-1].step.model), root):
        notes.append(f"The last checkpoint also holds {some(others)}, which was not looked at.")
    log, bad_loss_step = read_log([snapshot.step for snapshot in snapshots])
    return Run(
        summary=_summary(steps, history, findings, still, bool(groups), skipped, bad_loss_step),
        steps=steps,
        tensors={name: _track(moves) for name, moves in jobs.paced(history.items())},
        findings=findings,
        never_moved=still,
        without_siblings=len(history) - sum(map(len, groups)),
        skipped=skipped,
        log=log,
        notes=notes,
        snapshots=snapshots,
        root=root,
    )


def _measure(
    steps: list[SavedStep], root: str | None, known: Mapping[int, Snapshot]
) -> tuple[list[Snapshot], list[Skipped], dict[str, Tensor]]:
    """Return a snapshot of each step that can be read, the steps that cannot, and the tensors of the last one read."""
    snapshots: list[Snapshot] = []
    skipped = []
    tensors: dict[str, Tensor] | None = {}  # These are of the last snapshot, or None if it was not opened this time.
    for number, step in enumerate(steps):
        previous = snapshots[-1] if snapshots else None
        versions = tuple(path.version() for path in step.model.weight_files())
        both_versions = previous.versions[1] if previous else (), versions
        if (remembered := known.get(step.number)) and remembered.versions == both_versions:
            snapshots.append(remembered)
            tensors = None
            continue
        try:
            with jobs.subtask(f"Measuring step {step.number:,}", number, len(steps)):
                current = tracked_tensors(open_model(step.model), root)
                if previous and tensors is None:
                    tensors = tracked_tensors(open_model(previous.step.model), root)
                moved = movements(current, tensors or {}, previous.movements if previous else {})
        except TensorloupeError as error:
            skipped.append(Skipped(step.number, str(error)))
            continue
        snapshots.append(Snapshot(step, both_versions, moved))
        tensors = current
    if tensors is None:
        tensors = tracked_tensors(open_model(snapshots[-1].step.model), root)
    return snapshots, skipped, tensors or {}


def _track(moves: list[Movement | None]) -> Track:
    return Track([move.norm if move else None for move in moves], [move.change if move else None for move in moves])


def _summary(
    steps: list[int],
    history: divergence.History,
    findings: list[RunFinding],
    still: list[str],
    has_siblings: bool,
    skipped: list[Skipped],
    bad_loss_step: int | None,
) -> str:
    """Return the sentence that leads: the first NaN, the first layer to leave its siblings, and what never moved."""
    if not history:
        return "There are no float tensors to follow."
    clauses = []
    if bad := [finding for finding in findings if finding.kind == "nan"]:
        first = [finding.tensor for finding in bad if finding.step == bad[0].step]
        when = "is there from step" if bad[0].step == steps[0] else "first appears at step"
        clauses.append(f"NaN or Inf {when} {bad[0].step:,}, in {some(first, 1)}")
    if outlier := next((finding for finding in findings if finding.kind == "outlier"), None):
        clauses.append(f"{outlier.tensor} leaves its siblings at step {outlier.step:,}")
    if not clauses:
        siblings = "no layer leaves its siblings" if has_siblings else "there are too few repeated layers to compare"
        clauses.append(f"No NaN in {plural(len(steps), 'checkpoint')}, and {siblings}")
    if bad_loss_step is not None:
        clauses.append(f"the logged loss is first NaN or Inf at step {bad_loss_step:,}")
    if len(still) == len(history):
        clauses.append("nothing ever moved")
    elif still:
        clauses.append(f"{still[0] if len(still) == 1 else plural(len(still), 'tensor')} never moved")
    if passing := sum(not all(moves) for moves in history.values()):
        clauses.append(f"some checkpoints lack {plural(passing, 'tensor')}")
    if skipped:
        clauses.append(f"{plural(len(skipped), 'checkpoint')} could not be read")
    return "; ".join(clauses) + "."
