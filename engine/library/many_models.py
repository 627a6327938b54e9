"""Going through many models as one job, in more processes where those repay their start."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import TypeVar

from tensorloupe.engine.support import jobs

T = TypeVar("T")
R = TypeVar("R")

MANY = 24


def map_models(label: str, work: Callable[[T], R], items: Sequence[T]) -> Generator[R, None, None]:
    with closing(_results(work, items)) as results:
        for number in range(len(items)):
            with jobs.subtask(label, number, len(items)):
                result = next(results)
            yield result


def _results(work: Callable[[T], R], items: Sequence[T]) -> Generator[R, None, None]:
    if len(items) < MANY:
        yield from map(work, items)
    else:
        from tensorloupe.engine.library import processes

        yield from processes.each(work, items)
