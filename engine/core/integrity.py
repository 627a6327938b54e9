"""Whether a checkpoint's bytes still match the checksums that they were saved with."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.sources import checksums
from tensorloupe.engine.core.sources.base import Source
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, Problem, TensorloupeError
from tensorloupe.engine.support.text import some


def members_of(tensor: Tensor) -> set[checksums.Checksummed]:
    """Return the members with checksums that hold a tensor, and its scales if it has any."""
    sources = [tensor.source, tensor.decoded.source] if tensor.decoded else [tensor.source]
    if tensor.packing:
        sources = [part.source for part in tensor.parts]
    try:
        return {member for source in sources for member in checksums.members_of(source)}
    except TensorloupeError:  # A chunk that cannot be opened is reported by whoever reads it.
        return set()


def wrong_checksums(audit: checksums.Audit, tensors: Iterable[Tensor]) -> list[Problem]:
    """Finish an audit, and return a problem for each file with a mismatch, naming those of `tensors` that it hits."""
    wrong = audit.mismatches()
    if not wrong:
        return []
    hit: dict[Blob, dict[str, None]] = defaultdict(dict)
    for tensor in jobs.paced(tensors):
        for member in members_of(tensor) & wrong:
            hit[_file_of(member)][tensor.name] = None
    problems = []
    for file in sorted({_file_of(member) for member in wrong}, key=lambda file: str(file.path)):
        names = tuple(hit[file])
        cause = f"the checksum of {some(names) or 'a member'} is wrong, so the file is damaged."
        problems.append(Problem(cause, DOWNLOAD_AGAIN, str(file.path), "corrupt", names, (checksums.IGNORE,)))
    return problems


@contextmanager
def checking_checksums(checkpoint: Checkpoint, ignore: bool = False) -> Iterator[None]:
    """Check the checksum of every zip member that is read inside the block.

    Args:
        checkpoint: The checkpoint whose tensors the block reads.
        ignore: Check nothing, not even the deflated members that any other read checks.

    Raises:
        TensorloupeError: A checksum is wrong. It is raised as the block ends.
    """
    if ignore:
        with checksums.ignored():
            yield
        return
    refuse_known_damage(checkpoint)
    audit = checksums.Audit()
    with audit.watching():
        yield
    _refuse(wrong_checksums(audit, checkpoint.tensors.values()))


def refuse_known_damage(checkpoint: Checkpoint) -> None:
    """Raise if a checksum was already found to be wrong as the checkpoint was opened."""
    _refuse([problem for problem in checkpoint.problems if problem.kind == "corrupt"])


def _refuse(problems: list[Problem]) -> None:
    """Raise one error for all the problems, if there are any."""
    if not problems:
        return
    first, *others = problems
    cause = " ".join([first.cause, *(structs.replace(other, remedy="").message for other in others)])
    remedy = "Download or copy the file again, or ignore the checksums to export the data as it is."
    raise TensorloupeError(cause, remedy, where=first.where, options=[checksums.IGNORE])


def _file_of(member: Source) -> Blob:
    return next(leaf for leaf in member.leaves() if isinstance(leaf, Blob))
