"""Fetching side by side the small parts in which quantised layers describe themselves, for a model at an address."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.support import fetching, jobs
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.weights.schemes.layout import Group

_DESCRIBING = ("weight.quant_state", "weight_shape", "weight_format")  # Decoding reads the parts that start so.
_GROUPS_AHEAD = 1000  # The parts of more would not stay in memory until they are read.


def fetched_ahead(groups: Sequence[Group]) -> Iterator[Group]:
    """Yield the groups, each once the parts that describe it are at hand. One by one, each would wait for a server."""
    for start in range(0, len(groups), _GROUPS_AHEAD):
        batch = groups[start : start + _GROUPS_AHEAD]
        if fetching.total():
            parts = [part for group in batch for ending, part in group.parts.items() if ending.startswith(_DESCRIBING)]
            files = [file for part in parts for file in part.source.leaves() if isinstance(file, Blob)]
            if threads := max((file.path.side_by_side for file in files if file.fetches()), default=0):
                jobs.parallel(_fetch, parts, threads)
        yield from batch


def _fetch(part: Tensor) -> None:
    with suppress(TensorloupeError):  # Decoding meets the error again, and reports it.
        part.source.read(part.offset, min(part.nbytes, 1024))
