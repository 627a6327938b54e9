"""Start the window on a file, and leave as soon as its table is painted: python launch.py PATH"""

import os

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QApplication

from tensorloupe.gui import app

run = QApplication.exec


def leave_when_filled():
    table = next(widget for widget in QApplication.allWidgets() if widget.objectName() == "tensorTable")
    timer = QTimer(interval=1)
    timer.timeout.connect(lambda: table.model().rowCount() and (table.viewport().repaint(), os._exit(0)))
    timer.start()
    run()


QApplication.exec = staticmethod(leave_when_filled)
app.main()
