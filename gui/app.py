"""`tensorloupe [PATH...]`: start the window."""

import gc
import os
import sys

from PySide6.QtCore import QMessageLogContext, QtMsgType, qInstallMessageHandler, qWarning

from tensorloupe.engine.api.core import from_os
from tensorloupe.engine.api.terminal import cli, output, wildcards
from tensorloupe.gui.services import collector, warming
from tensorloupe.gui.shell.application import Application
from tensorloupe.gui.shell.fetching import given_locations
from tensorloupe.gui.shell.window import Window
from tensorloupe.gui.widgets import theme
from tensorloupe.gui.widgets.styling import mark_focus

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
        cli.run_and_exit(_answer_in_terminal)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # The engine brings its own threads.
    sys.setswitchinterval(1e-4)  # Each call from Qt has to win the interpreter back from the worker.
    gc.disable()  # The `collector` module takes over, and says why.
    app = _connect_to_display()
    app.setApplicationName("Tensorloupe")
    app.setDesktopFileName("tensorloupe")
    app.focusChanged.connect(mark_focus)
    theme.apply()
    window = Window()
    sys.excepthook = lambda _kind, error, _traceback: window.report_unexpected(error)
    paths = wildcards.expand(sys.argv[1:]) if sys.platform == "win32" else sys.argv[1:]
    window.open(given_locations(window, paths))
    app.asked_to_open.connect(window.open)
    window.show()
    collector.start(window.worker)
    warming.start()
    return app.exec()


def _answer_in_terminal() -> int:
    """Carry out an option that needs no window, and return the exit status."""
    if {"-h", "--help"} & set(sys.argv[1:]):
        output.say(*USAGE.splitlines())
    elif "--version" in sys.argv[1:]:
        from importlib.metadata import version

        output.say(f"tensorloupe {version('tensorloupe')}")
    else:
        from tensorloupe.gui.shell import launcher

        try:
            output.say(f"Wrote {launcher.add()}")
        except OSError as error:
            return output.fail(str(from_os(error, error.filename)), "tensorloupe")
    return cli.DONE


def _connect_to_display() -> Application:
    """Create the application. Where Qt would abort for want of a display, exit with a plain message instead."""
    complaints: list[str] = []

    def on_message(kind: QtMsgType, _context: QMessageLogContext, text: str) -> None:
        complaints.append(text)
        if kind == QtMsgType.QtFatalMsg:
            os._exit(output.fail(_no_display_message(complaints[0]), "tensorloupe"))

    previous = qInstallMessageHandler(on_message)
    app = Application(sys.argv[:1])
    qInstallMessageHandler(previous)
    for text in complaints:
        qWarning(text)
    return app


def _no_display_message(complaint: str) -> str:
    remedy = "tensorloupe-cli does the same jobs without one; see tensorloupe-cli --help."
    if sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"))):
        return f"There is no display to open the window on (neither DISPLAY nor WAYLAND_DISPLAY is set). {remedy}"
    return f"The display cannot be opened (Qt says: {' '.join(complaint.split())}). {remedy}"
