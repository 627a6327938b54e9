"""What an analysis of a checkpoint cannot cover, and why."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from tensorloupe.engine.analysis import chunks
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.support import jobs

AMBIGUOUS = "Another program could read other bytes under this name."


class Unchecked(Struct, frozen=True, gc=False):
    """A tensor or a file that an answer does not cover."""

    name: str
    reason: str


def why_unreadable(tensor: Tensor) -> str | None:
    """Return the reason why a tensor's values cannot be read as numbers, or None if they can."""
    if missing := tensor.missing:
        return missing
    if not chunks.has_numbers(tensor):
        return f"The dtype {tensor.dtype} cannot be read as numbers."
    return None


def ambiguous_tensors(checkpoint: Checkpoint) -> set[str]:
    """Return the names of the tensors that another program could read differently."""
    names: set[str] = set()
    for problem in checkpoint.problems:
        if problem.kind == "ambiguous":
            names.update(problem.tensors or checkpoint.tensors)
    return names


def unlisted(checkpoint: Checkpoint) -> list[Unchecked]:
    """Return the tensors and files that belong to the model, but are not among `checkpoint.tensors`."""
    lost = (name for problem in checkpoint.problems if problem.kind == "lost" for name in problem.tensors)
    absent = [name for name in dict.fromkeys(lost) if name not in checkpoint.tensors]
    tensors = [Unchecked(name, "It is missing, or could not be read.") for name in absent]
    return tensors + [Unchecked(name, reason) for name, reason in checkpoint.unopened.items()]


def by_reason(entries: Iterable[Unchecked]) -> dict[str, list[str]]:
    """Return the names that share each reason."""
    names = defaultdict(list)
    for entry in jobs.paced(entries):
        names[entry.reason].append(entry.name)
    return names
