"""What is worth knowing about a model when it is one of many."""

from msgspec import Struct

from tensorloupe.engine.checkpoint import Checkpoint
from tensorloupe.engine.errors import TensorloupeError
from tensorloupe.engine.probes import census
from tensorloupe.engine.probes.census import Census
from tensorloupe.engine.probes.identity import Identity, identify
from tensorloupe.engine.readers.folders import Model
from tensorloupe.engine.scan.scanning import scan_model, try_open
from tensorloupe.engine.scan.verdict import Verdict


class Entry(Struct, frozen=True):
    verdict: Verdict
    identity: Identity = Identity()
    counts: Census | None = None
    format: str | None = None  # None if it does not open
    problems: tuple[str, ...] = ()


def describe(model: Model, opened: Checkpoint | TensorloupeError | None = None) -> Entry:
    opened = opened or try_open(model)
    verdict = scan_model(model, opened)
    if isinstance(opened, TensorloupeError):
        return Entry(verdict, problems=(str(opened),))
    problems = tuple(problem.message for problem in opened.problems)
    return Entry(verdict, identify(opened), census.count(opened), opened.format, problems)
