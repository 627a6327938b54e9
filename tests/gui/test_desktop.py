import configparser
import ctypes
import gc
import os
import shlex
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from helpers import weights
from PySide6.QtCore import QPoint
from PySide6.QtWidgets import QApplication, QMenu
from safetensors.torch import save_file

from tensorloupe.engine import Checkpoint
from tensorloupe.gui import app
from tensorloupe.gui.shell import launcher


def test_the_copied_line_loads_the_tensor(user):
    name = 'it\'s "odd"\n'
    torch.save({name: torch.arange(3)}, "m.pt")
    user.open("m.pt")
    user.pick(name)
    table = user.browser.tensors.table
    table.customContextMenuRequested.emit(QPoint(5, 5))
    next(action for action in table.findChild(QMenu).actions() if "Python" in action.text()).trigger()
    exec(QApplication.clipboard().text(), scope := {})
    assert scope["tensor"].tolist() == [0, 1, 2]


@pytest.mark.skipif(sys.platform != "linux", reason="a Linux desktop's files")
def test_the_launcher_starts_this_installation(monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", os.path.abspath("data"))
    entry = configparser.ConfigParser(interpolation=None)
    entry.read(launcher.add())
    command = shlex.split(entry["Desktop Entry"]["Exec"].replace("%F", "--version"))
    assert subprocess.check_output(command, text=True).startswith("tensorloupe ")
    assert entry["Desktop Entry"]["MimeType"].rstrip(";") in Path("data/mime/packages/tensorloupe.xml").read_text()


@pytest.mark.skipif(sys.platform != "win32", reason="Elsewhere the window's program has a terminal.")
def test_an_option_is_answered_without_a_terminal(monkeypatch):
    shown = []
    monkeypatch.setattr(ctypes.windll.user32, "MessageBoxW", lambda _owner, text, *_: shown.append(text))
    monkeypatch.setattr(sys, "argv", ["tensorloupe", "--help"])
    monkeypatch.setattr(sys, "stdout", None)
    assert app.main() == 0 and shown == [app.USAGE]


def test_a_file_from_finder_is_passed_on():
    program = """
from PySide6.QtGui import QFileOpenEvent
from tensorloupe.gui.shell.application import Application
app = Application([])
app.asked_to_open.connect(lambda paths: print(*paths))
app.sendEvent(app, QFileOpenEvent("m.pt"))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "m.pt"


@pytest.mark.skipif(sys.platform != "linux", reason="counts file handles in /proc")
def test_opening_and_closing_leaves_nothing_behind(user):
    def held_after(numbers):
        for number in numbers:
            (save_file if number % 2 else torch.save)(weights(number), f"m{number}")
            user.open(f"m{number}")
            user.pick("embed.weight")
            user.workspace(user.window.close_current)
        checkpoints = sum(type(each) is Checkpoint for each in gc.get_objects())
        return checkpoints, threading.active_count(), len(os.listdir("/proc/self/fd")), len(QApplication.allWidgets())

    before = held_after(range(4))
    assert held_after(range(4, 24)) == before


def test_no_class_of_qt_is_left_for_the_worker_to_make():
    program = """
import sys
from PySide6.QtWidgets import QApplication
from tensorloupe.gui.services import importing

def made():
    return {name: set(vars(module)) for name, module in sys.modules.items() if name.startswith("PySide6.Qt")}

app, load = QApplication(), importing.importer(lambda: __import__("tensorloupe.gui.compare.views"))
while not importing._make_classes().is_set():
    app.processEvents()
before = made()
load()
assert "pyqtgraph" in sys.modules and made() == before
"""
    subprocess.run([sys.executable, "-c", program], check=True)
