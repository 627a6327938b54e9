"""Running a function in another Python process, for work that would hold this one's interpreter lock.

The function must be defined at the top of a module, and annotated: its arguments and its result travel as lines of
JSON, and the annotations say how to read them. multiprocessing would run the caller's script again in each process.
"""

import logging
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from logging.handlers import BufferingHandler
from pkgutil import resolve_name
from queue import SimpleQueue
from typing import Any, TypeVar, get_type_hints

import msgspec
from msgspec import Raw, Struct

from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.text import path_text

R = TypeVar("R")

# msgspec's `dec_hook`: it makes a value of a type that JSON lacks, such as a path.
DecodeHook = Callable[[type, Any], Any]

_log = logging.getLogger("tensorloupe")


class NoAnswer:
    """Stands in for a result: the function raised, its process died, or JSON cannot carry one of the values."""


class _Answer(Struct):
    result: Raw
    log: list[tuple[int, str]]  # This has the level and the text of each message.


def call(function: Callable[..., R], *arguments: Any, seconds: float = math.inf) -> R | NoAnswer:
    """Return `function(*arguments)`, computed in a process of its own. Cancelling the job ends that process.

    There is no answer if it takes more than `seconds`.
    """
    with closing(call_each(function, [arguments], seconds=seconds)) as results:
        return next(results)


def call_each(
    function: Callable[..., R],
    calls: Sequence[Sequence[Any]],
    decode_hook: DecodeHook | None = None,
    seconds: float = math.inf,
) -> Generator[R | NoAnswer, None, None]:
    """Share many calls of a function among a few processes, which end when the generator is closed.

    Args:
        function: The function to call. What it logs is logged here.
        calls: The positional arguments of each call. A path is sent as text.
        decode_hook: A function at the top of a module that turns such text back into a path.
        seconds: The time for all the calls. Those that are not done by then get no answer.

    Yields:
        Each call's result, in order.
    """
    result_type = get_type_hints(function)["return"]
    names = [f"{named.__module__}:{named.__name__}" for named in (function, decode_hook) if named]
    deadline = time.monotonic() + seconds
    idle: SimpleQueue[subprocess.Popen[bytes]] = SimpleQueue()

    def ask_an_idle_process(arguments: Sequence[Any]) -> _Answer | None:
        process = idle.get()
        try:
            return _ask(process, arguments)
        finally:
            idle.put(process)

    with ExitStack() as stack:
        threads = ThreadPoolExecutor(jobs.THREADS)
        stack.callback(threads.shutdown, cancel_futures=True)
        for _ in range(min(jobs.THREADS, len(calls))):
            process = start("-m", __name__, *names)
            stack.callback(stop, process)
            idle.put(process)
        futures = [threads.submit(ask_an_idle_process, arguments) for arguments in calls]
        for future in futures:
            while not wait([future], 0.01).done and time.monotonic() < deadline:
                jobs.breathe()
            answer = future.result() if future.done() else None
            if answer is None:
                yield NoAnswer()
                continue
            for level, message in answer.log:
                _log.log(level, "%s", message)
            yield msgspec.json.decode(answer.result, type=result_type, dec_hook=decode_hook)


def start(*arguments: str) -> subprocess.Popen[bytes]:
    """Start another Python with these arguments, and with pipes for its input and output."""
    python, environment = sys.executable, None
    if sys.platform == "win32" and sys.prefix != sys.base_prefix:
        # There a virtual environment's Python only starts the real one, which could outlive it and keep the pipes open.
        python, environment = sys._base_executable, os.environ | {"__PYVENV_LAUNCHER__": sys.executable}
    # -P keeps the working folder off the path, so that a .py file that came with a model is never imported.
    return subprocess.Popen(
        [python, "-P", *arguments],
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        creationflags=getattr(subprocess, "DETACHED_PROCESS", 0),  # On Windows it then has no console to show or start.
    )


def stop(process: subprocess.Popen[bytes]) -> None:
    """End a process that `start` started, if it is still running."""
    process.kill()
    with suppress(OSError), process:  # Leaving the block closes its pipes and waits for it.
        pass


def confine(environment: Mapping[str, str], memory: int) -> None:
    """Give this process, which is a helper, some settings and, where the system allows it, at most `memory` bytes."""
    os.environ.update(environment)
    if sys.platform == "linux":
        import resource

        with suppress(ValueError):  # It is already held to less.
            resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))


def _ask(process: subprocess.Popen[bytes], arguments: Sequence[Any]) -> _Answer | None:
    """Send one call to a process, and wait for its answer."""
    assert process.stdin and process.stdout
    try:
        process.stdin.write(_encode(arguments) + b"\n")
        process.stdin.flush()
        return msgspec.json.decode(process.stdout.readline(), type=_Answer)
    except (OSError, ValueError, TypeError):  # A TypeError comes from an argument that JSON cannot carry.
        return None


def _encode(value: Any) -> bytes:
    return msgspec.json.encode(value, enc_hook=path_text)


def _serve(function: Callable[..., Any], decode_hook: DecodeHook | None = None) -> None:
    """Answer each call that arrives on standard input with one line. This is what the other process runs."""
    answers, sys.stdout = sys.stdout.buffer, sys.stderr  # Whatever the function prints must not pass for an answer.
    parameter_types = get_type_hints(function).values()
    records = BufferingHandler(sys.maxsize)
    _log.addHandler(records)
    _log.setLevel(logging.INFO)
    for line in sys.stdin.buffer:
        arguments = [
            msgspec.json.decode(argument, type=parameter_type, dec_hook=decode_hook)
            for argument, parameter_type in zip(
                msgspec.json.decode(line, type=list[Raw]), parameter_types, strict=False
            )
        ]
        try:
            result = Raw(_encode(function(*arguments)))
            answer = _encode(_Answer(result, [(record.levelno, record.getMessage()) for record in records.buffer]))
        except Exception:  # The caller gets `NoAnswer`, and this process lives on for the other calls.
            answer = b""
        records.flush()
        answers.write(answer + b"\n")
        answers.flush()


if __name__ == "__main__":
    _serve(*map(resolve_name, sys.argv[1:]))
