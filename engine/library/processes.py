"""Describing many models on several cores. Reading headers is all Python, so threads would only take turns.

Each process answers a line of JSON with a line of JSON. multiprocessing would run the caller's script again in each.
"""

import logging
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from logging.handlers import BufferingHandler
from queue import SimpleQueue

from msgspec import Struct

from tensorloupe.engine import interpreter, jobs
from tensorloupe.engine.library import cache
from tensorloupe.engine.library.entries import Entry, describe
from tensorloupe.engine.readers.folders import Model

_log = logging.getLogger("tensorloupe")


class _Answer(Struct):
    entry: Entry
    log: list[tuple[int, str]]


def describe_each(models: Sequence[Model]) -> Iterator[Entry]:
    """In order. What a process cannot answer, such as a path that is not UTF-8, is described here."""
    idle: SimpleQueue[subprocess.Popen[bytes]] = SimpleQueue()

    def ask(model: Model) -> _Answer | None:
        process = idle.get()
        assert process.stdin and process.stdout
        try:
            process.stdin.write(cache.encode(model) + b"\n")
            process.stdin.flush()
            return cache.decode(process.stdout.readline(), _Answer)
        except (OSError, ValueError):
            return None
        finally:
            idle.put(process)

    with ExitStack() as stack:
        threads = ThreadPoolExecutor(jobs.THREADS)
        stack.callback(threads.shutdown, cancel_futures=True)
        for _ in range(jobs.THREADS):
            idle.put(process := interpreter.start("-m", __name__))
            stack.callback(interpreter.stop, process)
        for model, future in [(model, threads.submit(ask, model)) for model in models]:
            while not wait([future], 0.01).done:
                jobs.breathe()
            answer = future.result()
            for level, message in answer.log if answer else ():
                _log.log(level, "%s", message)
            yield answer.entry if answer else describe(model)


def _serve() -> None:
    _log.addHandler(records := BufferingHandler(sys.maxsize))
    _log.setLevel(logging.INFO)
    for line in sys.stdin.buffer:
        entry, answer = describe(cache.decode(line, Model)), b""
        with suppress(UnicodeError):
            answer = cache.encode(_Answer(entry, [(record.levelno, record.getMessage()) for record in records.buffer]))
        records.flush()
        sys.stdout.buffer.write(answer + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
