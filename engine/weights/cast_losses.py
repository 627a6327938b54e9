"""What the casts of an export lose. It is added up as the values are cast, so that planning reads nothing."""

import re
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from msgspec import Struct

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.dtypes import LARGEST_ROUNDING
from tensorloupe.engine.core.sources.base import Source
from tensorloupe.engine.core.sources.derived import Computed
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import Option, TensorloupeError
from tensorloupe.engine.support.text import plural, some


class Cast(Struct, frozen=True, gc=False):
    """The cast of one tensor."""

    tensor: Tensor
    dtype: str
    is_optional: bool = False  # It was asked for, and is not part of another operation, so `keep_dtype` may undo it.
    is_rounding: bool = False  # It ends a computation, so a later cast takes its place and rounds only once.

    @property
    def has_error_limit(self) -> bool:
        """Whether this is a weight matrix on its way to float8. A LoRA factor of rank 1 counts as a matrix."""
        return self.dtype.startswith("float8") and len(self.tensor.shape) > 1 and self.tensor.count > 1


class Loss(Struct, gc=False):
    """What a cast did to some of a tensor's values."""

    survives: bool = False  # A value is not zero after the cast.
    flushes: bool = False  # Values that were not all zero became all zero.
    overflow: float | None = None  # This value is too large for the dtype.
    squares: float = 0
    error_squares: float = 0

    def add(self, other: "Loss") -> None:
        self.survives |= other.survives
        self.flushes |= other.flushes
        self.overflow = self.overflow or other.overflow
        self.squares += other.squares
        self.error_squares += other.error_squares

    @property
    def is_total(self) -> bool:
        return self.flushes and not self.survives

    @property
    def relative_error(self) -> float:
        if self.is_total:
            return 1
        return float((self.error_squares / self.squares) ** 0.5) if self.squares else 0


class CastLosses:
    """The losses of the casts that are computed inside `checking_casts`, on any of the job's threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.losses: dict[Cast, Loss] = {}

    def add(self, cast: Cast, loss: Loss) -> None:
        with self._lock:
            total = self.losses.setdefault(cast, loss)
            if total is not loss:
                total.add(loss)


tally: ContextVar[CastLosses | None] = ContextVar("tally", default=None)


@contextmanager
def counting() -> Iterator[CastLosses]:
    """Add up the losses of the casts that are computed inside the block, and raise for none of them."""
    counted = CastLosses()
    token = tally.set(counted)
    try:
        yield counted
    finally:
        tally.reset(token)


@contextmanager
def checking_casts(checkpoint: Checkpoint) -> Iterator[list[str]]:
    """Watch the casts that are computed inside the block.

    Args:
        checkpoint: The remapped checkpoint whose tensors the block reads.

    Yields:
        A list that gains, as the block ends, a note on the tensors that became all zero.

    Raises:
        TensorloupeError: A value overflows, or float8 loses too much of a weight matrix. It is raised as the block
            ends, so that it covers every such tensor.
    """
    notes: list[str] = []
    with counting() as counted:
        yield notes
    refused = {cast: loss for cast, loss in jobs.paced(counted.losses.items()) if _is_refused(cast, loss)}
    if refused:
        raise refusal(refused, checkpoint)
    flushed = [cast for cast, loss in counted.losses.items() if loss.is_total]
    for dtype, names in _names_by_dtype(flushed, checkpoint).items():
        notes.append(f"The cast to {dtype} flushed {plural(len(names), 'whole tensor')} to zero: {some(names, 8)}.")


def refusal(refused: dict[Cast, Loss], checkpoint: Checkpoint | None = None) -> TensorloupeError:
    """Return the error for casts that lose too much, with the tensors named as they are in `checkpoint`."""
    causes = []
    overflows = {cast: loss.overflow for cast, loss in refused.items() if loss.overflow}
    for dtype, names in _names_by_dtype(list(overflows), checkpoint).items():
        value = max((value for cast, value in overflows.items() if cast.dtype == dtype), key=abs)
        verb = "holds" if len(names) == 1 else "hold values up to"
        causes.append(f"{some(names, 8)} {verb} {value:.6g}, which overflows {dtype}.")
    faint = {cast: loss.relative_error for cast, loss in refused.items() if not loss.overflow}
    for dtype, names in _names_by_dtype(list(faint), checkpoint).items():
        worst = max(error for cast, error in faint.items() if cast.dtype == dtype)
        share = f"{worst:.0%} of its norm" if len(names) == 1 else f"up to {worst:.0%} of their norms"
        causes.append(f"{some(names, 8)} would lose {share} in {dtype}, which cannot hold values so small.")
    where = checkpoint.path if checkpoint else None
    if checkpoint and (names := _names_to_keep(refused, checkpoint)):
        remedy = "Cast to a wider dtype, or keep these tensors as they are."
        return TensorloupeError(" ".join(causes), remedy, where=where, options=[Option("keep_dtype", exactly(names))])
    remedy = "Change the step that casts these tensors, so that it uses a wider dtype or leaves them out."
    return TensorloupeError(" ".join(causes), remedy, where=where)


def last_casts(tensor: Tensor) -> Iterator[Cast]:
    """Yield the optional casts that were the last things done to a tensor, the latest first."""
    while isinstance(tensor.source, Computed) and tensor.source.arguments:
        cast = tensor.source.arguments[0]
        if not (isinstance(cast, Cast) and cast.is_optional and cast.tensor.count == tensor.count):
            return
        yield cast
        tensor = cast.tensor


def _names_to_keep(refused: dict[Cast, Loss], checkpoint: Checkpoint) -> list[str]:
    """Return the tensors that `keep_dtype` must match to undo all refused casts, or none if it cannot undo them."""
    names, undone = [], set()
    for name, tensor in jobs.paced(checkpoint.tensors.items()):
        if own := [cast for cast in last_casts(tensor) if cast in refused]:
            names.append(name)
            undone.update(own)
    return sorted(names) if len(undone) == len(refused) else []


def _is_refused(cast: Cast, loss: Loss) -> bool:
    return bool(loss.overflow) or (cast.has_error_limit and loss.relative_error > LARGEST_ROUNDING)


def _names_by_dtype(casts: list[Cast], checkpoint: Checkpoint | None) -> dict[str, list[str]]:
    """Return the names under which the results of `casts` are exported. A recipe casts before it renames."""
    exported: dict[Cast, list[str]] = defaultdict(list)
    if checkpoint and casts:
        for name, tensor in jobs.paced(checkpoint.tensors.items()):
            for cast in _casts_in(tensor.source):
                exported[cast].append(name)
    names: dict[str, set[str]] = defaultdict(set)
    for cast in casts:
        names[cast.dtype].update(exported.get(cast, [cast.tensor.name]))
    return {dtype: sorted(own) for dtype, own in sorted(names.items())}


def _casts_in(source: Source) -> Iterator[Cast]:
    if isinstance(source, Computed):
        yield from (argument for argument in source.arguments if isinstance(argument, Cast))
    for inner in source.inputs():
        yield from _casts_in(inner)


def exactly(names: list[str]) -> str:
    """Return a regular expression that matches `names` and nothing else.

    Names that differ only in their first number share an alternative, which keeps it short enough for a command line.
    """
    numbers: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name in names:
        if found := re.search("[0-9]+", name):
            numbers[name[: found.start()], name[found.end() :]].append(found[0])
        else:
            numbers[name, ""].append("")
    alternatives = [re.escape(before) + _one_of(own) + re.escape(after) for (before, after), own in numbers.items()]
    return f"^{_one_of(alternatives)}$"


def _one_of(alternatives: list[str]) -> str:
    return alternatives[0] if len(alternatives) == 1 else f"({'|'.join(alternatives)})"
