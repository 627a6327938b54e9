"""Printing. Text from a file never reaches the terminal as anything but text."""

import os
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import msgspec

from tensorloupe.engine.cli import NOT_DONE
from tensorloupe.engine.core.conversion import flag_of
from tensorloupe.engine.support.errors import Option, TensorloupeError
from tensorloupe.engine.support.jobs import Job
from tensorloupe.engine.support.text import printable

T = TypeVar("T")

_terminal = threading.Lock()
_bar: list[Any] = []  # the progress bar, once there is one


class OutputLost(Exception):
    """Standard output is closed or cannot be written, so the answer reaches nobody."""


def prepare() -> None:
    """Let both streams print any character. Raises `OutputLost` if standard output is closed."""
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115
    if sys.stdout is None:
        raise OutputLost("Standard output is closed. Redirect it to a file or to the null device.")
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]


def flush() -> None:
    """Write what is still buffered. Raises `OutputLost` if that fails."""
    with _writing():
        sys.stdout.flush()


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"Standard output cannot be written: {error.strerror or error}."
        raise OutputLost(f"{cause} Redirect it elsewhere. Files that the command has saved are complete.") from error


def say(*lines: str) -> None:
    _write("".join(printable(line) + "\n" for line in lines))


def fail(message: str, program: str = "tensorloupe-cli") -> int:
    """Print `message` on standard error, if that can be written, and return the status for a job that is not done."""
    with suppress(OSError):
        print(f"{program}: {printable(message)}", file=sys.stderr, flush=True)
    return NOT_DONE


def explain(error: TensorloupeError) -> str:
    """The error's message, followed by the flags that would help."""
    flags = " or ".join(_flag(option) for option in error.options)
    return f"{str(error).removesuffix('.')} ({flags})." if flags else str(error)


def _flag(option: Option) -> str:
    """An option as it is typed in this platform's shell."""
    from tensorloupe.engine.support.shell import quote_command

    words = [flag_of(option.name)]
    if option.value is not None:
        words.append(option.value)
    return quote_command(words)


def table(rows: Iterable[Sequence[str]], right: Collection[int] = (), indent: str = "  ") -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(100, max(map(len, column))) for column in zip(*cells, strict=True)]
    layout = "  ".join(f"{{:{'>' if n in right else '<'}{width}}}" for n, width in enumerate(widths))
    _write("".join(f"{indent}{layout.format(*row).rstrip()}\n" for row in cells))


def json(value: Any) -> None:
    try:
        text = msgspec.json.encode(value, enc_hook=_plain)
    except UnicodeError:  # a file name that is not UTF-8
        from json import dumps

        text = dumps(msgspec.to_builtins(value, enc_hook=_plain)).encode()
    _write("")
    with _writing():
        sys.stdout.flush()
        sys.stdout.buffer.write(text)
        sys.stdout.buffer.write(b"\n")  # An unbuffered write that was cut short fails only at the next one.


def _plain(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def _write(text: str) -> None:
    with _terminal, _writing():
        for bar in _bar:
            bar.clear()
        sys.stdout.write(text)


def with_progress(work: Callable[[], T]) -> T:
    """On a terminal, work that takes a while gets a progress bar."""
    job, finished = Job(), threading.Event()
    if not sys.stderr.isatty():
        return job.run(work)
    drawer = threading.Thread(target=_draw, args=(job, finished))
    drawer.start()
    try:
        return job.run(work)
    finally:
        finished.set()
        drawer.join()


def _draw(job: Job, finished: threading.Event) -> None:
    if finished.wait(0.3):
        return
    from tqdm import tqdm

    tqdm.set_lock(threading.RLock())  # its default lock starts a helper process on some systems
    with tqdm(total=1, leave=False, delay=1e-6, bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed}") as bar:
        _bar.append(bar)
        while not finished.wait(0.1):
            with _terminal:
                bar.desc, bar.n = printable(job.label), min(1, job.done / job.total) if job.total else 0
                bar.refresh()
        _bar.pop().clear()
