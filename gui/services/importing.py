"""Importing the window's later modules on the worker, where that stalls nothing.

PySide makes each of Qt's classes when it is first named, and crashes if the window's thread meets one that another
thread has half made. So they are all made first, on the window's thread, a few at a time.
"""

import threading
import time
from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module
from types import ModuleType

from PySide6.QtCore import QTimer

from tensorloupe.engine.api.core import jobs

QT_MODULES = ("QtCore", "QtGui", "QtWidgets", "QtSvg", "QtTest", "QtOpenGL", "QtOpenGLWidgets")  # pyqtgraph's too
SLICE = 0.006  # seconds


def importer(name: str) -> Callable[[], ModuleType]:
    """Call this on the window's thread, and its result on the worker."""
    made = _make_classes()

    def work() -> ModuleType:
        while not made.wait(0.01):
            jobs.breathe()
        return import_module(name)

    return work


@cache
def _make_classes() -> threading.Event:
    made, classes = threading.Event(), _classes()

    def make_some() -> None:
        end = time.monotonic() + SLICE
        if any(time.monotonic() > end for _ in classes):
            QTimer.singleShot(0, make_some)
        else:
            made.set()

    QTimer.singleShot(0, make_some)
    return made


def _classes() -> Iterator[object]:
    for module in (import_module(f"PySide6.{name}") for name in QT_MODULES):
        yield from (getattr(module, name) for name in dir(module))
