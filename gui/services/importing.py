"""Importing the window's later modules on the worker, where that stalls nothing.

PySide makes each of Qt's classes when it is first named, and crashes if the window's thread meets one that another
thread has half made. So they are all made first, on the window's thread, a few at a time.
"""

import threading
import time
from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module
from typing import TypeVar

from PySide6.QtCore import QTimer

from tensorloupe.engine.api.core import jobs
from tensorloupe.gui.services.heartbeat import PAINTING_TIME

T = TypeVar("T")

# The window and pyqtgraph use these between them.
QT_MODULES = ("QtCore", "QtGui", "QtWidgets", "QtSvg", "QtTest", "QtOpenGL", "QtOpenGLWidgets")
TIME_SLICE = 0.006  # In seconds.


def importer(load: Callable[[], T]) -> Callable[[], T]:
    """Return work for the worker that waits until Qt's classes are made, and then calls `load`.

    Call this on the window's thread. `load` is a function that imports a class of the window and returns it.
    """
    made = _make_classes()

    def work() -> T:
        while not made.wait(0.01):
            jobs.breathe()
        return load()

    return work


@cache
def _make_classes() -> threading.Event:
    """Start making Qt's classes between other events. Return the event that is set once all are made."""
    made = threading.Event()
    classes = _classes()

    def make_some() -> None:
        deadline = time.monotonic() + TIME_SLICE
        for _ in classes:
            if time.monotonic() > deadline:
                QTimer.singleShot(0, make_some)
                return
        made.set()

    QTimer.singleShot(round(PAINTING_TIME * 1000), make_some)
    return made


def _classes() -> Iterator[object]:
    """Yield each of Qt's classes, which makes it."""
    for module_name in QT_MODULES:
        module = import_module(f"PySide6.{module_name}")
        for name in dir(module):
            yield getattr(module, name)
