"""The window imports heavy libraries only when a view needs them."""

import subprocess
import sys

import pytest
import torch
from helpers import weights
from safetensors.torch import save_file

PROGRAM = """
import sys
from pathlib import Path
from PySide6.QtWidgets import QApplication
from tensorloupe.gui.shell.window import Window

app, window = QApplication(), Window()
assert "tensorloupe.engine.api.library" not in sys.modules
window.open([Path("m")])
while window.worker.busy:
    app.processEvents()
assert window.browser.document.tree and window.browser.detail.views
print(*sys.modules)
window.close()
"""


@pytest.mark.parametrize("save", [save_file, torch.save])
def test_browsing_a_model_imports_no_heavy_library(save):
    save(weights(), "m")
    imported = set(subprocess.check_output([sys.executable, "-c", PROGRAM], text=True).split())
    assert not imported & {"numpy", "pyqtgraph", "torch", "onnx", "gguf", "llvmlite"}


LAUNCH = """
import builtins, os, sys
from PySide6 import QtWidgets
from tensorloupe.gui import app

def report():
    print(builtins.__import__.__name__, *vars(QtWidgets), *sys.modules, flush=True)
    os._exit(0)

QtWidgets.QApplication.exec = staticmethod(report)
app.main()
"""


def test_the_launch_leaves_out_what_is_slow():
    made = set(subprocess.check_output([sys.executable, "-c", LAUNCH, "m"], text=True).split())
    assert "QTableView" in made
    assert not made & {"__feature_import__", "dataclasses", "html", "typing_extensions"}
    # PySide makes a class when it is first named, and every widget class if it is handed a widget that Qt made.
    assert not made & {"QStyle", "QFileDialog", "QMessageBox", "QCalendarWidget"}
