"""`tensorloupe-cli`: argument parsing and printing, over the engine's public functions."""

import gc
import os
import signal
import sys
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from io import StringIO
from typing import NoReturn

from tensorloupe.engine.support import startup

DONE, FOUND, NOT_DONE = 0, 1, 2  # These are the exit statuses.


def main() -> None:
    """Run the command that the process was started with, and exit."""
    gc.disable()  # A command is one short job, whose garbage has no cycles.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # The engine brings its own threads.
    for name in ("SIGTERM", "SIGHUP"):  # These stop it as Ctrl+C does, which clears away a half-written export.
        if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    startup.prepare()
    import argparse

    vars(argparse)["_"] = lambda text: text  # Our help is in English, so there are no translations to search for.
    run_and_exit(lambda: run(sys.argv[1:]))


def run_and_exit(command: Callable[[], int]) -> NoReturn:
    """End the process with the status that `command` returns, or with `NOT_DONE` if its output did not arrive."""
    from tensorloupe.engine.cli import output

    try:
        output.prepare()
        status = command()
        output.flush()
    except output.OutputLost as error:
        status = NOT_DONE
        if not isinstance(error.__cause__, BrokenPipeError):  # A reader such as `head` has simply seen enough.
            output.fail(str(error))
    except Exception:  # Python's own status for a fault of ours is 1, which would pass for a verdict.
        status = NOT_DONE
        sys.excepthook(*sys.exc_info())
    with suppress(OSError):
        sys.stderr.flush()
    os._exit(status)  # Freeing every tensor one by one can take as long as reading them did.


def run(arguments: list[str]) -> int:
    """Run a command line, without the program's name, and return its exit status."""
    from tensorloupe.engine.cli import output
    from tensorloupe.engine.cli.arguments import parse
    from tensorloupe.engine.cli.commands import run_command
    from tensorloupe.engine.support import working_folder
    from tensorloupe.engine.support.errors import TensorloupeError

    try:
        with redirect_stdout(StringIO()) as help_text:  # argparse would ignore a failure to write it.
            options = parse(arguments)
    except SystemExit as stop:
        output.say(*help_text.getvalue().splitlines())
        return NOT_DONE if stop.code else DONE
    try:
        with working_folder.explained():
            return output.with_progress(lambda: run_command(options))
    except TensorloupeError as error:
        return output.fail(output.explain(error))
    except KeyboardInterrupt:
        return output.fail("Interrupted.")
    except MemoryError:
        return output.fail("There is not enough memory for this. Close other programs and try again.")
