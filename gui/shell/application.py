"""The Qt application, and starting it with its window."""

import os
import sys
from pathlib import Path

from PySide6.QtCore import QEvent, QMessageLogContext, QtMsgType, Signal, qInstallMessageHandler, qWarning
from PySide6.QtGui import QFileOpenEvent
from PySide6.QtWidgets import QApplication

from tensorloupe.engine.api.core import wildcards
from tensorloupe.gui.services import collector, warming
from tensorloupe.gui.shell.fetching import given_locations
from tensorloupe.gui.shell.window import Window
from tensorloupe.gui.widgets import theme
from tensorloupe.gui.widgets.styling import mark_focus


class Application(QApplication):
    """An application that passes on the files that the system asks it to open, as macOS's Finder does."""

    asked_to_open = Signal(list)  # The paths.

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QFileOpenEvent) and event.file():
            self.asked_to_open.emit([Path(event.file())])
            return True
        return super().event(event)


def run(paths: list[str]) -> int:
    """Open the window on some paths, and return the exit status once it has closed."""
    app = _connect_to_display()
    app.setApplicationName("Tensorloupe")
    app.setDesktopFileName("tensorloupe")
    app.focusChanged.connect(mark_focus)
    theme.apply_palette()
    window = Window()
    theme.apply_style_sheet()  # If it came first, it would be matched again each time that a pane joined its parent.
    sys.excepthook = lambda _kind, error, _traceback: window.report_unexpected(error)
    window.open(given_locations(window, wildcards.expand(paths) if sys.platform == "win32" else paths))
    app.asked_to_open.connect(window.open)
    window.show()
    collector.start(window.worker)
    warming.start()
    return app.exec()


def _connect_to_display() -> Application:
    """Create the application. Where Qt would abort for want of a display, exit with a plain message instead."""
    complaints: list[str] = []

    def on_message(kind: QtMsgType, _context: QMessageLogContext, text: str) -> None:
        complaints.append(text)
        if kind == QtMsgType.QtFatalMsg:
            from tensorloupe.engine.api.printing import output

            os._exit(output.fail(_no_display_message(complaints[0]), "tensorloupe"))

    previous = qInstallMessageHandler(on_message)
    app = Application([*sys.argv[:1], *theme.QT_ARGUMENTS])
    qInstallMessageHandler(previous)
    for text in complaints:
        qWarning(text)
    return app


def _no_display_message(complaint: str) -> str:
    remedy = "tensorloupe-cli does the same jobs without one; see tensorloupe-cli --help."
    if sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"))):
        return f"There is no display to open the window on (neither DISPLAY nor WAYLAND_DISPLAY is set). {remedy}"
    return f"The display cannot be opened (Qt says: {' '.join(complaint.split())}). {remedy}"
