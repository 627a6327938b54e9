import os
import threading
from pathlib import Path

import torch
from helpers import Calls, weights
from PySide6.QtCore import QMimeData, QPoint, Qt, QUrl
from PySide6.QtGui import QDragEnterEvent, QDropEvent, QGuiApplication
from PySide6.QtWidgets import QApplication
from safetensors.torch import save_file

from tensorloupe.engine.places.disk import DiskFile
from tensorloupe.gui.files.tree import REMARK
from tensorloupe.gui.services import settings
from tensorloupe.gui.services.worker import Channel
from tensorloupe.gui.shell.welcome import Welcome
from tensorloupe.gui.widgets import theme


def test_the_sample_model(user):
    assert isinstance(user.window.pages.currentWidget(), Welcome)
    user.command("Open the Sample Model")
    banner = user.browser.banner
    assert (banner.verdict.text().strip(), banner.title.text()) == ("Safe", "ViT-Ti/16, image classifier")
    user.window.close_current()
    assert isinstance(user.window.pages.currentWidget(), Welcome)


def test_dropping_several(user):
    torch.save({"state_dict": weights(), "epoch": 12, "x": Calls(os.system, "touch <b>ran</b>")}, "bad.ckpt")
    Path("page.safetensors").write_text("<html><title>Log in</title>")
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(os.path.abspath(name)) for name in ("bad.ckpt", "page.safetensors")])
    how = QPoint(9, 9), Qt.DropAction.CopyAction, data, Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
    QApplication.sendEvent(user.window, QDragEnterEvent(*how))
    QApplication.sendEvent(user.window, QDropEvent(*how))
    assert len(user.cells()) == 5
    assert "system('touch <b>ran</b>')" in user.browser.detail.stack.currentWidget().page.toPlainText()
    assert "HTML page" in user.browser.files.topLevelItem(1).data(0, REMARK)
    saved = user.tab("Metadata").values.tree.topLevelItem(0).child(0)
    assert (saved.text(0), saved.text(1)) == ("epoch", "12")
    assert [path.name for path in settings.recent()] == ["bad.ckpt", "page.safetensors"]


def test_tree_filter_and_sort(user):
    save_file(weights(), "m")
    user.open("m")
    tree, pane = user.browser.structure, user.browser.tensors
    pane.table.sortByColumn(3, Qt.SortOrder.AscendingOrder)
    assert user.cells()[0] == "head.bias"
    assert tree.topLevelItem(3).text(0) == "layers ×3"
    tree.setCurrentItem(tree.topLevelItem(3))
    pane.filter.setText("-.1.")
    assert user.cells() == ["layers.0.fc.weight", "layers.2.fc.weight"]
    assert user.window.status.line.text() == "2 of 5 tensors"
    user.pick("embed.weight")
    assert pane.table.current().name == "embed.weight"


def test_a_tensor_is_read_off_the_windows_thread(user, monkeypatch):
    threads, read = set(), DiskFile._read
    monkeypatch.setattr(
        DiskFile, "_read", lambda *arguments: (threads.add(threading.current_thread()), read(*arguments))
    )
    values = torch.arange(600.0).reshape(2, 15, 20)
    values[1, 3, 4] = float("nan")
    save_file({"w": values}, "m")
    user.open("m")
    user.pick("w")
    assert "1 NaN, 0 Inf, first at [1, 3, 4]" in user.tab("Overview").page.toPlainText()
    assert user.tab("Histogram").plot.histograms[0].counts.sum() == 599
    view = user.tab("Values")
    user.qtbot.keyClicks(view.go_to, "1, 2, -1\r")
    user.wait()
    assert view.readout.text() == "[1, 2, 19] = 359.0"
    view.copy()
    user.wait()
    assert QGuiApplication.clipboard().text() == "359.0"
    theme.choose("dark")
    assert threads and threading.main_thread() not in threads


def test_an_outdated_answer_is_dropped(user):
    channel, answers, gate = Channel(user.window.worker, "long"), [], threading.Event()
    channel.submit(lambda: gate.wait() and "old", answers.append)
    channel.submit(lambda: "new", answers.append)
    gate.set()
    user.wait()
    assert answers == ["new"]


def test_familiar_classes_are_folded_until_asked_for(user, tmp_path):
    torch.save(torch.nn.Sequential(torch.nn.Linear(2, 2)), tmp_path / "best.pt")
    user.open(tmp_path / "best.pt")
    page = user.tab("Safety").page
    assert "names classes of PyTorch" in page.toPlainText()
    assert "torch.nn.modules.linear.Linear" not in page.toPlainText()
    page.links[-1]()
    assert "torch.nn.modules.linear.Linear" in page.toPlainText()
