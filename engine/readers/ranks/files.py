"""Reading each rank's file, some of which may be damaged."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.sources.base import Missing
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError

T = TypeVar("T")


def read_each(paths: Sequence[Location], read: Callable[[Blob], T]) -> tuple[dict[Location, T], list[Missing]]:
    """Return what `read` makes of each file, and the reasons why it failed on the others.

    Raises:
        TensorloupeError: It failed on all of them.
    """
    results, failures = {}, []
    jobs.begin_phase("Reading ranks", len(paths))
    for path in paths:
        try:
            results[path] = read(path.open_blob())
        except TensorloupeError as error:
            failures.append(Missing.from_error(error))
        jobs.advance(1)
    if failures and not results:
        raise failures[0].as_error()
    return results, failures
