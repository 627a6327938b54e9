"""Progress and cancellation for long work.

Engine code calls `begin_phase`, `advance` and `breathe` wherever it is. They reach the `Job` that the caller is running
it under, and do nothing when there is none.
"""

import gc
import os
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from itertools import chain, islice
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

# Beyond four, memory bandwidth and the GIL are the limit.
THREADS = min(4, os.cpu_count() or 1)


class Cancelled(Exception):
    """Raised inside the work of a job that has been cancelled."""


class Job:
    """One piece of work. Any thread may cancel it, or read its progress from `label`, `done` and `total`.

    Args:
        give_way: A function that the work calls often, and that may block while a window needs the interpreter.
    """

    def __init__(self, give_way: Callable[[], None] | None = None) -> None:
        self.label, self.done, self.total = "", 0, 0
        self.cancelled = False
        self.give_way = give_way
        # This is told how many bytes the work is about to fetch. It may wait for the user, and cancel the job.
        self.before_fetching: Callable[[int], None] | None = None
        self.announced = 0
        self.fetched: dict[Hashable, int] = {}  # These are the bytes of each file.
        self.fetching_lock = threading.Lock()

    def cancel(self) -> None:
        """Make the work raise `Cancelled` the next time that it calls `breathe`."""
        self.cancelled = True

    def run(self, work: Callable[[], T]) -> T:
        """Call `work` on this thread as this job, and return its result."""
        token = _current.set(self)
        try:
            breathe()
            return work()
        finally:
            _current.reset(token)


_current: ContextVar[Job | None] = ContextVar("job", default=None)
_in_subtask = ContextVar("in_subtask", default=False)


def current() -> Job | None:
    """Return the job that this code is running under."""
    return _current.get()


def breathe() -> None:
    """Raise if the job is cancelled, and let a waiting window run. Long loops call this every millisecond or so."""
    if job := _current.get():
        if job.cancelled:
            raise Cancelled
        if job.give_way:
            job.give_way()


def must_give_way() -> bool:
    """Return whether a window shares this interpreter, so that no long call may hold its lock."""
    return bool((job := _current.get()) and job.give_way)


def begin_phase(label: str, total: int = 0) -> None:
    """Start the job's progress again from 0, under a new label. A `total` of 0 means that it is not known."""
    if (job := _current.get()) and not _in_subtask.get():
        job.label, job.done, job.total = label, 0, total


def advance(amount: int) -> None:
    """Add to the progress of the current phase, and breathe."""
    if (job := _current.get()) and not _in_subtask.get():
        job.done += amount
    breathe()


@contextmanager
def subtask(label: str, done: int, total: int) -> Iterator[None]:
    """Show the block as one of many, with `done` of `total` finished. The block's own phases are not shown."""
    begin_phase(label, total)
    advance(done)
    token = _in_subtask.set(True)
    try:
        yield
    finally:
        _in_subtask.reset(token)


def paced(items: Iterable[T]) -> Iterator[T]:
    """Iterate over many cheap items, and breathe now and then."""
    return chain.from_iterable(_batches(iter(items)))


def _batches(items: Iterator[T]) -> Iterator[list[T]]:
    while batch := list(islice(items, 256)):
        yield batch
        breathe()


def sorted_rows(rows: Sequence[int], key: Callable[[int], Any], reverse: bool = False) -> list[int]:
    """Sort in short runs and merge them, since one long sort would hold the interpreter throughout."""
    from heapq import merge

    runs = []
    for start in range(0, len(rows), 4096):
        runs.append(sorted(rows[start : start + 4096], key=key, reverse=reverse))
        breathe()
    return list(paced(merge(*runs, key=key, reverse=reverse)))


def parallel(work: Callable[[T], R], items: Sequence[T], threads: int | None = None) -> list[R]:
    """Call `work` on each item on several threads, and return the results in order. A failure stops the rest."""
    results: dict[int, R] = {}
    failures: list[BaseException] = []
    numbers = iter(range(len(items)))

    def serve() -> None:
        try:
            for number in numbers:
                if failures:
                    return
                results[number] = work(items[number])
        except BaseException as failure:
            failures.append(failure)
            if isinstance(failure, KeyboardInterrupt) and (job := _current.get()):
                job.cancel()  # The other threads may be waiting for a server.

    other_threads = min(threads or THREADS, len(items)) - 1
    helpers = [threading.Thread(target=copy_context().run, args=(serve,)) for _ in range(other_threads)]
    for helper in helpers:
        helper.start()
    serve()
    for helper in helpers:
        helper.join()
    if failures:
        raise failures[0]
    return [results[number] for number in range(len(items))]


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the garbage collector. Reading a header makes no garbage, and collecting would double its time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
