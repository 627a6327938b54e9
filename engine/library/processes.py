"""Work on many models, on several cores. Reading headers is all Python, so threads would only take turns.

Each process answers a line of JSON with a line of JSON. multiprocessing would run the caller's script again in each.
"""

import logging
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from importlib import import_module
from logging.handlers import BufferingHandler
from queue import SimpleQueue
from typing import TypeVar, get_type_hints

from msgspec import Raw, Struct

from tensorloupe.engine.library import cache
from tensorloupe.engine.support import interpreter, jobs

T = TypeVar("T")
R = TypeVar("R")

_log = logging.getLogger("tensorloupe")


class _Answer(Struct):
    result: Raw
    log: list[tuple[int, str]]


def each(work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """In order. What a process cannot answer, such as a path that is not UTF-8, is worked out here.

    `work` is a function of a module, whose annotations say how to read its argument and its result.
    """
    idle: SimpleQueue[subprocess.Popen[bytes]] = SimpleQueue()
    kind = get_type_hints(work)["return"]

    def ask(item: T) -> _Answer | None:
        process = idle.get()
        assert process.stdin and process.stdout
        try:
            process.stdin.write(cache.encode(item) + b"\n")
            process.stdin.flush()
            return cache.decode(process.stdout.readline(), _Answer)
        except (OSError, ValueError, TypeError):  # The last is for a location that is not on a disk.
            return None
        finally:
            idle.put(process)

    with ExitStack() as stack:
        threads = ThreadPoolExecutor(jobs.THREADS)
        stack.callback(threads.shutdown, cancel_futures=True)
        for _ in range(jobs.THREADS):
            idle.put(process := interpreter.start("-m", __name__, work.__module__, work.__name__))
            stack.callback(interpreter.stop, process)
        for item, future in [(item, threads.submit(ask, item)) for item in items]:
            while not wait([future], 0.01).done:
                jobs.breathe()
            answer = future.result()
            for level, message in answer.log if answer else ():
                _log.log(level, "%s", message)
            yield cache.decode(answer.result, kind) if answer else work(item)


def _serve(module: str, name: str) -> None:
    work = getattr(import_module(module), name)
    kind, *_ = get_type_hints(work).values()
    _log.addHandler(records := BufferingHandler(sys.maxsize))
    _log.setLevel(logging.INFO)
    for line in sys.stdin.buffer:
        result, answer = work(cache.decode(line, kind)), b""
        log = [(record.levelno, record.getMessage()) for record in records.buffer]
        with suppress(UnicodeError):
            answer = cache.encode(_Answer(Raw(cache.encode(result)), log))
        records.flush()
        sys.stdout.buffer.write(answer + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve(*sys.argv[1:])
