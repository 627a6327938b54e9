"""`monkey.py [SECONDS] [SEED]` clicks, types and drops at random in the real window, and fails on any exception.

It works in a temporary folder, which is also its home. It dismisses every dialog, and stays off the network.
"""

import gc
import os
import random
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
os.environ.setdefault("QT_LOGGING_RULES", "default.warning=false")  # That platform warns of every dialog.

import quantisers
import samples
import torch
from PySide6.QtCore import QMimeData, QObject, QPoint, QPointF, Qt, QTimer, QUrl, Slot
from PySide6.QtGui import QDesktopServices, QDropEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QAbstractButton, QAbstractScrollArea, QApplication, QComboBox, QLineEdit, QWidget
from safetensors.torch import save_file

from tensorloupe.engine.support.user_folders import cache_folder
from tensorloupe.gui.shell.window import Window
from tensorloupe.gui.widgets import theme

WORDS = ["", "weight", "1", "0.5", "-1", "(", "layers", "1e999", "é", "a b"]
KEYS = [Qt.Key.Key_Down, Qt.Key.Key_Up, Qt.Key.Key_Right, Qt.Key.Key_Left, Qt.Key.Key_Return, Qt.Key.Key_Plus]
CONTROLS = QAbstractButton, QComboBox, QLineEdit, QAbstractScrollArea


def write_models():
    """Write a sample of each format, a run, a base with an adapter, a quantised model and a broken file."""
    for folder in ("formats", "run"):
        Path(folder).mkdir()
    for name, write in samples.WRITERS.items():
        write(Path("formats", name))
    for step in (1, 2, 3):
        state = {f"layers.{number}.fc.weight": torch.randn(16, 16) for number in range(4)}
        save_file(state, f"run/step-{step}.safetensors")
    save_file(state, "base.safetensors")
    torch.save({"model": state, "ema": {name: value * torch.inf for name, value in state.items()}}, "last.pt")
    factors = {"lora_A": torch.randn(2, 16), "lora_B": torch.randn(16, 2)}
    save_file({f"layers.0.fc.{name}.weight": value for name, value in factors.items()}, "lora.safetensors")
    save_file(quantisers.layer(quantisers.gptq()[0]), "gptq.safetensors")
    Path("cut.safetensors").write_bytes(Path("base.safetensors").read_bytes()[:-100])
    return [*sorted(Path.cwd().iterdir())] * 4 + sorted(Path.cwd().glob("formats/*"))


class Monkey(QObject):
    def __init__(self, window, paths, seed):
        super().__init__()
        self.window, self.paths, self.chance = window, paths, random.Random(seed)
        self.dismisser = QTimer(self, interval=30)
        self.dismisser.timeout.connect(self.dismiss)
        self.dismisser.start()
        for scheme in ("file", "http", "https"):
            QDesktopServices.setUrlHandler(scheme, self, "ignore")

    @Slot(QUrl)
    def ignore(self, url):
        pass

    def dismiss(self):
        if dialog := QApplication.activePopupWidget() or QApplication.activeModalWidget():
            dialog.close()

    def act(self):
        self.chance.choices([self.drop, self.command, self.use_control], [1, 3, 16])[0]()
        QTest.qWait(1)
        if self.chance.random() < 0.7:  # The other actions arrive while the worker is busy.
            while self.window.worker.busy:
                QApplication.processEvents()
                time.sleep(0.002)
        self.dismiss()

    def drop(self):
        data = QMimeData()
        data.setUrls([QUrl.fromLocalFile(path) for path in self.chance.sample(self.paths, self.chance.randint(1, 2))])
        button, modifier = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
        self.window.dropEvent(QDropEvent(QPointF(), Qt.DropAction.CopyAction, data, button, modifier))

    def command(self):
        commands = self.window.menu_bar.commands
        self.chance.choice([action for action, command in commands.items() if command.title != "&Quit"]).trigger()

    def use_control(self):
        widgets = [*self.window.pages.currentWidget().findChildren(QWidget), *self.window.navigation.tabs.values()]
        usable = [each for each in widgets if each.isVisible() and each.isEnabled()]
        controls = [each for each in usable if isinstance(each, CONTROLS) or each.objectName() == "graphView"]
        control = self.chance.choice(controls) if controls else None
        if isinstance(control, QAbstractButton):
            control.click()
        elif isinstance(control, QComboBox) and control.count():
            control.setCurrentIndex(self.chance.randrange(control.count()))
            control.activated.emit(control.currentIndex())
        elif isinstance(control, QLineEdit):
            control.setText(self.chance.choice(WORDS))
        elif control:
            surface = control.viewport() if isinstance(control, QAbstractScrollArea) else control
            x, y = self.chance.randint(0, surface.width()), self.chance.randint(0, min(300, surface.height()))
            QTest.keyClick(control, self.chance.choice(KEYS))
            self.chance.choice([QTest.mouseClick, QTest.mouseDClick])(
                surface, Qt.MouseButton.LeftButton, pos=QPoint(x, y)
            )


def run(seconds, seed):
    """Return the number of different exceptions, after printing each."""
    gc.disable()  # As in the application, the collector never runs on a worker.
    application = QApplication(["tensorloupe", *theme.QT_ARGUMENTS])
    theme.apply()
    window, faults, visits = Window(), Counter(), Counter()

    def record(error):
        text = "".join(traceback.format_exception(error))
        faults[text] += 1
        if faults[text] == 1:
            print(text, flush=True)

    window.worker.unexpected.connect(record)
    sys.excepthook = lambda _kind, error, _traceback: record(error)
    window.resize(1280, 720)
    window.open([])
    window.show()
    monkey = Monkey(window, write_models(), seed)
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        monkey.act()
        visits[type(window.pages.currentWidget()).__name__] += 1
    window.close()
    application.processEvents()
    print(f"{len(faults)} different exceptions. Actions in each workspace: {dict(visits)}")
    return len(faults)


if __name__ == "__main__":
    seconds, seed = [*map(int, sys.argv[1:]), *(300, 0)[len(sys.argv) - 1 :]]
    os.environ.setdefault("TENSORLOUPE_KERNEL_CACHE", str(cache_folder() / "kernels"))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        homes = "HOME", "USERPROFILE", "HF_HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME"
        os.environ.update(dict.fromkeys([*homes, "WIN_PD_OVERRIDE_LOCAL_APPDATA"], folder), HF_HUB_OFFLINE="1")
        Path(folder, "models").mkdir()
        os.chdir(Path(folder, "models"))
        status = bool(run(seconds, seed))
    sys.stdout.flush()
    os._exit(status)
