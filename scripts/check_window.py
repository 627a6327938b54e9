"""Check an installation from inside: import every module, then do the main job in the window. It writes `out`."""

import gc
import os
import pkgutil
import sys
import traceback
from importlib import import_module

os.environ["QT_QPA_PLATFORM"] = "offscreen"

from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from tensorloupe import engine, gui
from tensorloupe.gui.shell import choosing
from tensorloupe.gui.shell.window import Window
from tensorloupe.gui.widgets import theme


def import_everything() -> None:
    for package in (engine, gui):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not module.name.endswith("__main__"):
                import_module(module.name)


def fail(error: BaseException) -> None:
    """End at once. Qt would go on after an exception in a slot."""
    traceback.print_exception(error)
    os._exit(1)


def settle(window: Window) -> None:
    QTest.qWait(10)
    while window.worker.busy:
        QTest.qWait(10)


def visit_tabs(window: Window) -> None:
    settle(window)
    for number in range(len(window.browser.detail.tabs)):
        window.browser.detail.bar.setCurrentIndex(number)
        settle(window)


def do_main_job(window: Window) -> None:
    choosing.sample(window)
    visit_tabs(window)
    window.browser.reveal("classifier.weight")
    visit_tabs(window)
    for enter in (window.graph, window.export, window.compare):
        enter()
        settle(window)
    plan = engine.remap_checkpoint(window.browser.document.checkpoint, "vit-hf-to-libai")
    assert engine.export_checkpoint(plan, "out", verify=True).written


sys.excepthook = lambda _kind, error, _traceback: fail(error)
import_everything()
gc.disable()  # The cycle collector must not free a widget on the worker's thread.
app = QApplication()
theme.apply()
window = Window()
window.worker.unexpected.connect(fail)
window.show()
do_main_job(window)
window.close()
