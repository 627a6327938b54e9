"""`tensorloupe-cli`: argument parsing and printing, over the engine's public functions."""

import gc
import os
import signal
import sys
from importlib import import_module

DONE, FOUND, NOT_DONE = 0, 1, 2


def main() -> None:
    gc.disable()  # one short job, whose garbage has no cycles
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the engine brings its own threads
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    for name in ("SIGTERM", "SIGHUP"):  # stop as on Ctrl+C, which clears away a half-written export
        if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    try:
        status = run(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        status = NOT_DONE
    os._exit(status)  # freeing every tensor one by one can take as long as reading them did


def run(arguments: list[str]) -> int:
    from tensorloupe.engine.cli import output
    from tensorloupe.engine.cli.arguments import parse
    from tensorloupe.engine.errors import TensorloupeError

    options = parse(arguments)
    try:
        status: int = output.with_progress(lambda: import_module(f"{__name__}.{options.command}").run(options))
    except TensorloupeError as error:
        return output.fail(output.explain(error))
    except KeyboardInterrupt:
        return output.fail("Interrupted.")
    except MemoryError:
        return output.fail("There is not enough memory for this. Close other programs and try again.")
    return status
