"""The reader of a file of one pickle or several. OneFlow has saved such files since 0.9.1."""

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.readers.common import damage, impostors, limits
from tensorloupe.engine.readers.common.span import Span
from tensorloupe.engine.readers.oneflow import reading as oneflow
from tensorloupe.engine.readers.pickles import joblib_arrays, machine, marks
from tensorloupe.engine.readers.pickles.contents import Contents, result_of
from tensorloupe.engine.readers.pickles.nodes import Call, Dict, Pickle, fields
from tensorloupe.engine.support.errors import Problem


def read(file: Blob) -> Checkpoint:
    """Return the checkpoint of a pickle file, or raise the error that says what else the file is."""
    pickles = [machine.run(file, 0, file.size)]
    if joblib_arrays.is_joblibs(pickles[0]):
        pickles = [machine.run_as_joblib(file, 0, file.size)]
    is_declared = marks.declares_pickle(file.head(2))
    if not (is_declared or _is_plausible(pickles[0])):
        impostors.refuse(file)
    value = result_of(file, pickles[0])
    if "__oneflow__" in fields(value):
        return oneflow.read_pickle(file, value)
    problems = _read_appended(file, pickles, is_declared)
    if problems and not is_declared:
        impostors.refuse(file)
    contents = Contents(file)
    for number, pickle in enumerate(pickles):
        contents.visit_record(pickle.value, number, len(pickles))
    return contents.checkpoint("pickle", problems)


def _is_plausible(pickle: Pickle) -> bool:
    """Return whether a pickle without a mark builds a container. A few bytes of anything may read as a lesser one."""
    return not pickle.error and type(pickle.value) in (Dict, Call, list, tuple)


def _read_appended(file: Blob, pickles: list[Pickle], is_declared: bool) -> list[Problem]:
    """Add to `pickles` those that further calls of `pickle.dump` wrote, and return the problem with what remains."""
    while (start := pickles[-1].end) < file.size:
        limits.check(file, "file", len(pickles), limits.RECORDS, "pickles")
        pickle = machine.run(file, start, file.size)
        has_mark = marks.declares_pickle(Span(file, start, file.size).head(2))
        if pickle.error and has_mark:
            return [damage.unreadable_record(file, start, pickle.error)]
        if pickle.error or (is_declared and not has_mark and not _is_plausible(pickle)):
            return [damage.trailing(file, start)]
        pickles.append(pickle)
    return []
