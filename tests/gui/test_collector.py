"""The cycle collector runs only on the window's thread, only while the worker is idle, and never over a large model."""

import gc
import subprocess
import sys
import threading
import weakref

from tensorloupe.gui.services import collector


class Cycle:
    def __init__(self):
        self.itself = self


def test_garbage_waits_until_the_worker_is_idle(user):
    gc.collect(1)
    garbage, gate = weakref.ref(Cycle()), threading.Event()
    user.window.worker.submit("long", lambda: gate.wait(20), lambda _: None)
    collector.collect_if_idle(user.window.worker)
    survived = garbage() is not None
    user.workspace(gate.set)
    collector.collect_if_idle(user.window.worker)
    assert survived and garbage() is None


def test_a_flood_of_objects_is_frozen_instead_of_searched(user):
    gc.collect(1)
    garbage = weakref.ref(Cycle())
    flood = [[] for _ in range(2 * collector.FLOOD)]
    try:
        collector.collect_if_idle(user.window.worker)
        assert garbage() is not None and gc.get_freeze_count() >= len(flood)
    finally:
        gc.unfreeze()


def test_the_application_collects_a_workers_garbage_on_the_windows_thread():
    program = """
import gc, sys, threading
from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QApplication
from tensorloupe.gui import app
from tensorloupe.gui.shell.window import Window
from tensorloupe.gui.services import collector

class Cycle:
    def __del__(self):
        print(threading.current_thread().name)
        QApplication.exit()

def make_garbage():
    cycle = Cycle()
    cycle.itself = cycle
    del cycle
    return [[] for _ in range(20_000)]  # An enabled collector would run many times over this.

def run(event_loop=QApplication.exec):
    window = next(widget for widget in QApplication.topLevelWidgets() if isinstance(widget, Window))
    gc.collect()
    window.worker.submit("long", make_garbage, lambda _: None)
    QTimer.singleShot(20_000, lambda: QApplication.exit(1))
    return event_loop()

collector.INTERVAL_MILLISECONDS = 10
QApplication.exec = staticmethod(run)
sys.exit(app.main())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["MainThread"]
