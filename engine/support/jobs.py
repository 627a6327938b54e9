"""Progress and cancellation for long work.

Engine code calls `stage`, `advance` and `breathe` wherever it is. They reach the `Job` that the caller is running it
under, and do nothing when there is none.
"""

import gc
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from itertools import islice
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

# Beyond four, memory bandwidth and the GIL are the limit.
THREADS = min(4, os.cpu_count() or 1)


class Cancelled(Exception):
    pass


class Job:
    """One piece of work. Any thread may read its progress or cancel it."""

    def __init__(self, give_way: Callable[[], None] | None = None) -> None:
        self.label, self.done, self.total = "", 0, 0
        self.cancelled = False
        self.give_way = give_way

    def cancel(self) -> None:
        self.cancelled = True

    def run(self, work: Callable[[], T]) -> T:
        token = _current.set(self)
        try:
            breathe()
            return work()
        finally:
            _current.reset(token)


_current: ContextVar[Job | None] = ContextVar("job", default=None)
_in_step = ContextVar("in_step", default=False)


def breathe() -> None:
    """Stop here if cancelled, and let a waiting window have the interpreter. Call it every millisecond or so."""
    if job := _current.get():
        if job.cancelled:
            raise Cancelled
        if job.give_way:
            job.give_way()


def must_give_way() -> bool:
    """Whether a window waits for the interpreter, so that a long call which holds it has to go elsewhere."""
    return bool((job := _current.get()) and job.give_way)


def begin_phase(label: str, total: int = 0) -> None:
    if (job := _current.get()) and not _in_step.get():
        job.label, job.done, job.total = label, 0, total


def advance(amount: int) -> None:
    if (job := _current.get()) and not _in_step.get():
        job.done += amount
    breathe()


@contextmanager
def subtask(label: str, done: int, total: int) -> Iterator[None]:
    """One of many like it, whose own stages are not shown."""
    begin_phase(label, total)
    advance(done)
    token = _in_step.set(True)
    try:
        yield
    finally:
        _in_step.reset(token)


def paced(items: Iterable[T]) -> Iterator[T]:
    """Go through many cheap items, breathing now and then."""
    iterator = iter(items)
    while batch := list(islice(iterator, 256)):
        yield from batch
        breathe()


def sorted_rows(rows: Sequence[int], key: Callable[[int], Any], reverse: bool = False) -> list[int]:
    """A sort in runs and a merge, since one long sort would hold the interpreter throughout."""
    from heapq import merge

    runs = []
    for start in range(0, len(rows), 4096):
        runs.append(sorted(rows[start : start + 4096], key=key, reverse=reverse))
        breathe()
    return list(paced(merge(*runs, key=key, reverse=reverse)))


def parallel(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`work` on each item, on several threads. The first failure stops the rest."""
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

    helpers = [threading.Thread(target=copy_context().run, args=(serve,)) for _ in items[1:THREADS]]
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
    """Reading a header makes many objects and no garbage; collecting meanwhile would double its time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
