"""`tensorloupe [PATH...]`: start the window."""

import builtins
import gc
import os
import sys

from tensorloupe.engine.api.terminal import cli, startup

USAGE = """usage: tensorloupe [PATH...]
       tensorloupe --add-launcher   on Linux and Windows, add it to the menu and to "Open with"
       tensorloupe --version

Opens the window on model files or folders. For the same jobs without a display, see tensorloupe-cli --help.

examples:
  tensorloupe model.safetensors
  tensorloupe ~/Downloads           every model in a folder, with its verdict
  tensorloupe base/ tuned/          then Ctrl+D compares them"""


def main() -> int:
    """Open the window on the paths of the command line, and return the exit status once it has closed."""
    if {"-h", "--help", "--version", "--add-launcher"} & set(sys.argv[1:]):
        if sys.platform == "win32" and sys.stdout is None:  # Windows gives a program with windows no terminal.
            import ctypes

            status, text = _answer()
            ctypes.windll.user32.MessageBoxW(None, text, "Tensorloupe", 0)
            return status
        cli.run_and_exit(_answer_in_terminal)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # The engine brings its own threads.
    sys.setswitchinterval(1e-4)  # Each call from Qt has to win the interpreter back from the worker.
    gc.disable()  # The `collector` module takes over, and says why.
    _import_pyside_without_its_hook()
    startup.prepare()
    from tensorloupe.gui.shell import application

    return application.run(sys.argv[1:])


def _import_pyside_without_its_hook() -> None:
    """Remove PySide's import hook, which reads the source of every module for a feature that we do not use."""
    import PySide6.QtCore  # noqa: F401

    builtins.__import__ = getattr(builtins, "__orig_import__", builtins.__import__)


def _answer() -> tuple[int, str]:
    """Carry out an option that needs no window, and return the exit status and what to say."""
    if {"-h", "--help"} & set(sys.argv[1:]):
        return cli.DONE, USAGE
    if "--version" in sys.argv[1:]:
        from importlib.metadata import version

        return cli.DONE, f"tensorloupe {version('tensorloupe')}"
    from tensorloupe.engine.api.core import TensorloupeError
    from tensorloupe.gui.shell import launcher

    try:
        return cli.DONE, f"Wrote {launcher.add()}"
    except TensorloupeError as error:
        return cli.NOT_DONE, str(error)


def _answer_in_terminal() -> int:
    from tensorloupe.engine.api.printing import output

    status, text = _answer()
    if status == cli.NOT_DONE:
        return output.fail(text, "tensorloupe")
    output.say(*text.splitlines())
    return status
