"""Printing. Text from a file never reaches the terminal as anything but text."""

import os
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import msgspec

from tensorloupe.engine.cli import NOT_DONE
from tensorloupe.engine.support.errors import Option, TensorloupeError
from tensorloupe.engine.support.jobs import Job
from tensorloupe.engine.support.text import path_text, printable, size_text

T = TypeVar("T")

_LONGEST_VALUE = 1000  # A longer pattern would bury the message that it is offered in.
_terminal = threading.Lock()  # This keeps the progress bar from being drawn into the middle of other output.
_bar: list[Any] = []  # This holds the progress bar while there is one.


class OutputLost(Exception):
    """Standard output is closed or cannot be written, so the answer reaches nobody."""


def prepare() -> None:
    """Let both streams print any character. Raises `OutputLost` if standard output is closed."""
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115
    if sys.stdout is None:
        raise OutputLost("Standard output is closed. Redirect it to a file or to the null device.")
    for stream in (sys.stdout, sys.stderr):
        # Windows would write redirected output in a code page that lacks most characters.
        encoding = "utf-8" if sys.platform == "win32" else None
        stream.reconfigure(encoding=encoding, errors="backslashreplace")  # type: ignore[union-attr]


def flush() -> None:
    """Write what is still buffered. Raises `OutputLost` if that fails."""
    with _writing():
        sys.stdout.flush()


@contextmanager
def _writing() -> Iterator[None]:
    """Turn a failure to write inside the block into `OutputLost`."""
    try:
        yield
    except OSError as error:
        cause = f"Standard output cannot be written: {error.strerror or error}."
        raise OutputLost(f"{cause} Redirect it elsewhere. Files that the command has saved are complete.") from error


def say(*lines: str) -> None:
    """Print lines on standard output."""
    _write("".join(printable(line) + "\n" for line in lines))


def fail(message: str, program: str = "tensorloupe-cli") -> int:
    """Print `message` on standard error, if that can be written, and return the status for a job that is not done."""
    with suppress(OSError):
        print(f"{program}: {printable(message)}", file=sys.stderr, flush=True)
    return NOT_DONE


def explain(error: TensorloupeError) -> str:
    """Return an error's message, followed by the flags that would help."""
    flags = " or ".join(_flag(option) for option in error.options)
    return f"{str(error).removesuffix('.')} ({flags})." if flags else str(error)


def _flag(option: Option) -> str:
    """Return an option as it is typed in this platform's shell."""
    from tensorloupe.engine.core.conversion import flag_of
    from tensorloupe.engine.support.shell import quote_command

    words = [flag_of(option.name)]
    if option.value is not None and len(option.value) <= _LONGEST_VALUE:
        words.append(option.value)
    return quote_command(words)


def table(rows: Iterable[Sequence[str]], right: Collection[int] = (), indent: str = "  ") -> None:
    """Print rows in aligned columns. `right` has the numbers of the columns that align to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(100, max(map(len, column))) for column in zip(*cells, strict=True)]
    fields = []
    for column, width in enumerate(widths):
        alignment = ">" if column in right else "<"
        fields.append(f"{{:{alignment}{width}}}")
    template = "  ".join(fields)
    _write("".join(f"{indent}{template.format(*row).rstrip()}\n" for row in cells))


def json(value: Any) -> None:
    """Print a value as one line of JSON."""
    try:
        text = msgspec.json.encode(value, enc_hook=_as_text)
    except UnicodeError:  # A file's name is not UTF-8, which only the standard library can escape.
        from json import dumps

        text = dumps(msgspec.to_builtins(value, enc_hook=_as_text)).encode()
    _write("")  # This clears the progress bar.
    with _writing():
        sys.stdout.flush()
        sys.stdout.buffer.write(text)
        sys.stdout.buffer.write(b"\n")  # An unbuffered write that was cut short fails only at the next one.


def _as_text(value: Any) -> Any:
    """Return the text for a value that JSON has no type for."""
    return path_text(value) if isinstance(value, os.PathLike) else str(value)


def _write(text: str) -> None:
    with _terminal, _writing():
        for bar in _bar:
            bar.clear()
        sys.stdout.write(text)


def with_progress(work: Callable[[], T]) -> T:
    """Run `work` as a job. On a terminal, it gets a progress bar if it takes a while."""
    job, finished = Job(), threading.Event()
    job.before_fetching = _say_fetching
    if not sys.stderr.isatty():
        return job.run(work)
    drawer = threading.Thread(target=_draw, args=(job, finished))
    drawer.start()
    try:
        return job.run(work)
    finally:
        finished.set()
        drawer.join()


def _say_fetching(size: int) -> None:
    if size < 1_000_000:
        return
    with _terminal, suppress(OSError):
        for bar in _bar:
            bar.clear()
        print(f"Fetching about {size_text(size)}.", file=sys.stderr, flush=True)


def _draw(job: Job, finished: threading.Event) -> None:
    """Draw a job's progress on standard error until it has finished."""
    if finished.wait(0.3):
        return
    from tqdm import tqdm

    tqdm.set_lock(threading.RLock())  # Its default lock starts another process on some systems.
    with tqdm(total=1, leave=False, delay=1e-6, bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed}") as bar:
        _bar.append(bar)
        while not finished.wait(0.1):
            with _terminal:
                bar.desc = printable(job.label)
                bar.n = min(1, job.done / job.total) if job.total else 0
                bar.refresh()
        _bar.pop().clear()
