import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from helpers import Calls, weights, write_files
from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QGuiApplication, QImage
from PySide6.QtWidgets import QInputDialog, QMessageBox, QPushButton
from safetensors.torch import save_file

from tensorloupe.engine.places.disk import DiskPath
from tensorloupe.gui.library import thumbnails

LEFT = Qt.MouseButton.LeftButton


def write_picture(name, format="png"):
    image = QImage(60, 40, QImage.Format.Format_RGB32)
    image.fill(0xFF0000)
    image.save(name, format)


@pytest.fixture
def library(user):
    Path("zoo").mkdir()
    for name, width in (("base", 8), ("wide", 16)):
        save_file({"layers.0.q_proj.weight": torch.ones(6, width).half()}, f"zoo/{name}.safetensors")
    stem = "base_model.model.layers.0.q_proj"
    adapter = {f"{stem}.lora_A.weight": torch.ones(2, 8).half(), f"{stem}.lora_B.weight": torch.ones(6, 2).half()}
    save_file(adapter, "zoo/ink.safetensors")
    write_files("zoo", {"ink.civitai.info": json.dumps({"model": {"name": "<b>Ink"}, "trainedWords": ["<i>wash"]})})
    write_picture("zoo/ink.preview.png")
    torch.save(Calls(os.getcwd), "zoo/x.pt")
    user.open("zoo")
    user.workspace(user.browser.library.refresh)
    return user.browser.library


def press(user, text):
    [button] = [button for button in user.window.findChild(QMessageBox).buttons() if button.text() == text]
    user.workspace(button.click)


def test_counts_and_cells_filter_and_no_match_says_so(user, library):
    library.summary.links["verdict:dangerous"].click()
    assert user.cells(library.table, 1) == ["x.pt"]
    user.workspace(library.summary.links["verdict:dangerous"].click)
    cell = library.table.visualRect(library.table.model().index(1, 2))
    user.qtbot.mouseClick(library.table.viewport(), LEFT, pos=QPoint(cell.left() + 15, cell.center().y()))
    user.qtbot.waitUntil(lambda: bool(library.filter.text()))
    assert user.cells(library.table, 1) == ["<b>Ink  ·  ink.safetensors"]
    user.workspace(lambda: library.filter.setText("zebra"))
    assert library.nothing.isVisible() and "zebra" in library.nothing.text() and not library.strip.isVisible()
    user.workspace(library.clear.click)
    assert library.table.isVisible() and library.table.isColumnHidden(10)


def test_escape_returns_to_the_library_which_the_sidebar_does_not_repeat(user, library):
    assert not library.folder.isExpanded()
    user.workspace(lambda: user.browser.files.choose(library.table.records[0]))
    user.pick("layers.0.q_proj.weight")
    user.workspace(user.window.in_view.escape)
    assert not library.isVisible()
    user.workspace(user.window.in_view.escape)
    assert library.isVisible() and not library.folder.isExpanded()


def test_what_fits_is_listed_both_ways(user, library):
    for row, names in enumerate((["ink.safetensors"], ["base.safetensors"], [])):
        user.workspace(lambda row=row: library.table.selectRow(row))
        assert user.cells(library.strip.fit_list) == names


def test_the_gallery_shows_pictures_and_copies_triggers(user, library):
    user.workspace(lambda: library.bar.setCurrentIndex(1))
    gallery = library.gallery
    card = gallery.visualRect(gallery.model().index(1, 1))
    user.qtbot.waitUntil(lambda: gallery.viewport().grab(card).toImage().pixelColor(50, 50).name() == "#ff0000")
    user.qtbot.mouseClick(gallery.viewport(), LEFT, pos=gallery.line(card, 2).center())
    assert QGuiApplication.clipboard().text() == "<i>wash" and library.strip.title.text() == "<b>Ink"


def test_only_plain_pictures_of_a_limited_size_are_decoded(qtbot, monkeypatch):
    write_picture("misnamed.png", "jpeg")
    write_files(
        ".", {"svg.png": '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>', "cut.png": b"\x89PNG"}
    )
    assert [thumbnails.decode(DiskPath(f"{name}.png")).isNull() for name in ("misnamed", "svg", "cut")] == [
        False,
        True,
        True,
    ]
    monkeypatch.setattr("tensorloupe.gui.widgets.images.MOST_PIXELS", 100)
    assert thumbnails.decode(DiskPath("misnamed.png")).isNull()


def test_ticked_waste_goes_to_the_trash_after_a_question(user, library, trashed):
    shutil.copy("zoo/base.safetensors", "zoo/copy.safetensors")
    save_file(weights(), "zoo/full.safetensors")
    user.workspace(lambda: library.bar.setCurrentIndex(2))
    assert sorted(user.cells(library.waste.table)) == ["Halve", "Trash"]
    library.waste.apply.click()
    assert trashed() == []
    press(user, "Go Ahead")
    assert trashed() == ["copy.safetensors"] and user.cells(library.waste.table) == ["Halve"]
    assert not library.waste.apply.isEnabled()


def test_a_model_is_renamed_and_trashed_with_its_side_files(user, library, trashed, monkeypatch):
    monkeypatch.setattr(QInputDialog, "getText", lambda *_, **__: ("z.safetensors", True))
    library.table.selectRow(1)
    user.workspace(library.strip.rename.click)
    library.refresh()
    assert user.cells(library.table, 1)[-1] == "<b>Ink  ·  z.safetensors"
    library.table.selectRow(3)
    library.commands.trash([library.table.current().model])
    press(user, "Send to the Trash")
    assert trashed() == ["z.civitai.info", "z.preview.png", "z.safetensors"]


def test_the_welcome_page_offers_a_store(user, monkeypatch):
    write_files("store/blobs", {"x": ""})
    monkeypatch.setenv("OLLAMA_MODELS", os.path.abspath("store"))
    page = user.workspace(lambda: user.window.open([]))
    [link] = [button for button in page.findChildren(QPushButton) if button.text() == "Ollama"]
    user.workspace(link.click)
    assert user.browser.item.path.name == "store"
