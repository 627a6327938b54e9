"""Models at an address, in the window."""

import threading
from pathlib import Path

import numpy as np
import pytest
from file_server import serving
from huggingface_hub import constants
from PySide6.QtCore import QMimeData, QPoint, Qt, QUrl
from PySide6.QtGui import QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import QApplication, QMessageBox
from safetensors.numpy import save_file

from tensorloupe.engine.places.remote.client import Client
from tensorloupe.gui.services import settings, worker
from tensorloupe.gui.widgets.address_dialog import AddressDialog


@pytest.fixture
def server(monkeypatch):
    Path("me/models").mkdir(parents=True)
    for seed, name in enumerate(("ink", "oil")):
        weights = {f"fc{n}.weight": np.random.default_rng(seed).random((500, 500), "f4") for n in range(4)}
        save_file(weights, f"me/models/{name}.safetensors")
    threads, get = set(), Client.get
    monkeypatch.setattr(Client, "get", lambda *given: threads.add(threading.current_thread()) or get(*given))
    with serving(Path.cwd()) as server:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield server
    assert threading.main_thread() not in threads


def type_address(user, text):
    user.command("Open Address…")
    dialog = user.window.findChildren(AddressDialog)[-1]
    dialog.address.setText(text)
    user.qtbot.keyClick(dialog.address, Qt.Key.Key_Return)
    user.wait()
    return dialog


def drop(user, link):
    data = QMimeData()
    data.setUrls([QUrl(link)])
    how = QPoint(9, 9), Qt.DropAction.CopyAction, data, Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
    QApplication.sendEvent(user.window, QDragEnterEvent(*how))
    QApplication.sendEvent(user.window, QDropEvent(*how))
    user.wait()


def test_a_repository_of_several_models_is_a_library(user, server):
    assert "no address" in type_address(user, "nothing").note.text()
    type_address(user, "me/models")
    models = [item for item in user.browser.files.items_by_path.values() if item.model]
    assert [(item.path.name, item.entry.verdict) for item in models] == [
        ("ink.safetensors", "safe"),
        ("oil.safetensors", "safe"),
    ]
    assert user.window.status.fetched.text().endswith("fetched") and server.sent < 1e6
    assert list(map(str, settings.recent())) == ["hf://me/models"]


def test_a_signed_link_is_compared_with_a_file_and_not_remembered(user, server):
    user.open("me/models/ink.safetensors")
    compare = user.workspace(user.window.compare)
    server.intercept = lambda path: "signature=secret" not in path and (403, {})
    link = f"{server.url}/me/models/oil.safetensors?signature=secret"
    drop(user, link)
    assert len(user.cells(compare.table)) == 4
    user.window.back()
    drop(user, link)
    assert len(user.cells()) == 4
    assert [path.name for path in settings.recent()] == ["ink.safetensors"]


@pytest.mark.parametrize("agrees", [False, True])
def test_work_on_every_byte_asks_first(user, server, monkeypatch, agrees):
    monkeypatch.setattr(worker, "FETCHED_UNASKED", 2_000_000)
    drop(user, f"{server.url}/me/models/ink.safetensors")
    user.window.show_model_tab("Health")
    user.qtbot.waitUntil(lambda: bool(user.window.findChild(QMessageBox)), timeout=60_000)
    box = user.window.findChild(QMessageBox)
    assert "about 4" in box.text() and server.sent < 1e6
    (box.defaultButton() if agrees else box.button(QMessageBox.StandardButton.Cancel)).click()
    user.wait()
    assert (server.sent > 4e6) == (user.browser.document.health is not None) == agrees
