"""How much work fetches over the network: saying so beforehand, counting it, and holding a scan to an allowance."""

import threading
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tensorloupe.engine.support import jobs

ALLOWANCE = 32 << 20  # Work may fetch this much without having said so, and a scan this much of each file.
_HEADERS = 1 << 20  # This much of each file does not count, so that any number of shards can be listed.


class NeedsDownload(Exception):
    """Raised inside `headers_only` by a read past the allowance. No reader mistakes it for damage."""


_allowance_used: ContextVar[Counter[Hashable] | None] = ContextVar("allowance_used", default=None)
_lock = threading.Lock()
_total = 0


def total() -> int:
    """Return the bytes that this process has fetched."""
    return _total


def count(size: int) -> None:
    """Add bytes that have arrived to the total."""
    global _total
    with _lock:
        _total += size


def announce(size: int) -> None:
    """Tell the current job's owner that about `size` bytes will be fetched. The owner may cancel the job instead."""
    job = jobs.current()
    if size and job and job.before_fetching and _allowance_used.get() is None:
        job.announced += size
        job.before_fetching(size)


def waive_announcements() -> None:
    """Let the current job fetch without a word, since it goes on with work that was announced as a whole."""
    if job := jobs.current():
        job.before_fetching = None


def charge(file: Hashable, size: int, file_size: int) -> None:
    """Account for a request that is about to be made. Work that goes far past what it announced has to say so."""
    if (used := _allowance_used.get()) is not None:
        used[file] += size
        if used[file] > ALLOWANCE:
            raise NeedsDownload
    elif job := jobs.current():
        with job.fetching_lock:  # While one thread waits for the user's answer, the others fetch nothing.
            job.fetched[file] = job.fetched.get(file, 0) + size
            if job.fetched[file] > _HEADERS:
                values = sum(max(0, fetched - _HEADERS) for fetched in job.fetched.values())
                if values > ALLOWANCE + 2 * job.announced:
                    announce(max(file_size, values))
        jobs.breathe()


@contextmanager
def headers_only() -> Iterator[None]:
    """Make the block raise `NeedsDownload` rather than fetch more than the allowance of any file."""
    token = _allowance_used.set(Counter())
    try:
        yield
    finally:
        _allowance_used.reset(token)
