"""`tensorloupe [PATH...]`: start the window."""

import gc
import os
import sys
from pathlib import Path

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QApplication

from tensorloupe.gui import theme
from tensorloupe.gui.widgets import mark_focus
from tensorloupe.gui.window import Window

FLOOD = 150_000
USAGE = """usage: tensorloupe [PATH...]
       tensorloupe --add-launcher   on Linux, add it to the desktop's menu and to "Open with"
       tensorloupe --version

Opens the window on model files or folders. For the same jobs without a display, see tensorloupe-cli --help.

examples:
  tensorloupe model.safetensors
  tensorloupe ~/Downloads           every model in a folder, with its verdict
  tensorloupe base/ tuned/          then Ctrl+D compares them"""


def main() -> int:
    if {"-h", "--help"} & set(sys.argv[1:]):
        print(USAGE)
        return 0
    if "--version" in sys.argv[1:]:
        from importlib.metadata import version

        print("tensorloupe", version("tensorloupe"))
        return 0
    if "--add-launcher" in sys.argv[1:]:
        from tensorloupe.gui import launcher

        print("Wrote", launcher.add())
        return 0
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the engine brings its own threads
    sys.setswitchinterval(1e-4)  # each call from Qt has to win the interpreter back from the worker
    # Left to itself, the collector could run on a worker, and there stall the window or destroy a widget.
    gc.disable()
    app = QApplication(sys.argv[:1])
    app.setApplicationName("Tensorloupe")
    app.setDesktopFileName("tensorloupe")
    app.focusChanged.connect(mark_focus)
    theme.apply()
    window = Window()
    sys.excepthook = lambda _kind, error, _traceback: window.report_unexpected(error)
    window.open([Path(argument) for argument in sys.argv[1:]])
    window.show()
    collector = QTimer(app, interval=3000)
    collector.timeout.connect(lambda: None if window.worker.busy else _collect())
    collector.start()
    return app.exec()


def _collect() -> None:
    """A flood of new objects is a large model. That has no cycles, and looking through it would stall the window."""
    if gc.get_count()[0] > FLOOD:
        gc.freeze()
    else:
        gc.collect(1)
