"""What every kind of joined model says about its ranks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.sections import Fact, FactsSection
from tensorloupe.engine.core.sources.base import Missing
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import damage
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import Problem
from tensorloupe.engine.support.text import some

COLLECT = "Copy every rank's files into the folder. Each machine of a run may have kept its own."
ONE_SAVE = "Keep only the files of one save in the folder."


def absent_ranks(names_by_rank: Mapping[int, str], folder: Location, remedy: str = COLLECT) -> Missing:
    """Return the source of the values that missing ranks held. Each rank maps to the name that its file would have."""
    ranks, names = some(map(str, names_by_rank), 8), some(names_by_rank.values())
    subject = f"rank {ranks} is" if len(names_by_rank) == 1 else f"ranks {ranks} are"
    return Missing(f"{subject} missing ({names}).", remedy, str(folder))


def lost_values(tensors: Iterable[Tensor]) -> Iterator[Problem]:
    """Yield one problem for each reason for which tensors cannot be read."""
    names = defaultdict(list)
    for tensor in jobs.paced(tensors):
        if missing := damage.missing_part(tensor):
            names[missing].append(tensor.name)
    for missing, lost in names.items():
        yield damage.lost_tensors(missing, lost)


def described(checkpoint: Checkpoint, writer: str, ranks: int, facts: Sequence[Fact] = ()) -> Checkpoint:
    """Return a joined checkpoint with the section and the details that say how it was saved."""
    section = FactsSection("Ranks", {"Joined": [Fact("Saved by", writer), Fact("Ranks", f"{ranks:,}"), *facts]})
    details = {**checkpoint.details, "saved_by": writer, "ranks": ranks}
    return structs.replace(checkpoint, sections=(*checkpoint.sections, section), details=details)
