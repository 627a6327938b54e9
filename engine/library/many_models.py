"""Going through many models as one job. Reading headers is all Python, so only more processes make it faster."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import TypeVar

from tensorloupe.engine.library import cache
from tensorloupe.engine.support import jobs

T = TypeVar("T")
R = TypeVar("R")

MANY = 24  # From this many models on, processes repay the time that they take to start.


def map_models(label: str, work: Callable[[T], R], models: Sequence[T]) -> Generator[R, None, None]:
    """Yield `work(model)` for each model, in order.

    Args:
        label: What the job's progress shows.
        work: An annotated function at the top of a module, so that another process can run it.
        models: The located models, or their paths.
    """
    with closing(_results(work, models)) as results:
        for number in range(len(models)):
            with jobs.subtask(label, number, len(models)):
                result = next(results)
            yield result


def _results(work: Callable[[T], R], models: Sequence[T]) -> Generator[R, None, None]:
    if len(models) < MANY:
        yield from map(work, models)
        return
    from tensorloupe.engine.support import processes

    with closing(processes.call_each(work, [[model] for model in models], cache.decode_path)) as results:
        for model, result in zip(models, results, strict=True):
            # A path that is not on a disk, or not UTF-8, cannot be sent, so that model is read here.
            yield work(model) if isinstance(result, processes.NoAnswer) else result
