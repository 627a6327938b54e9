"""A model's side files, and the buttons that get past an export's errors."""

import json
from pathlib import Path

import torch
from helpers import assert_same, load, names_below, put_in_cache, run_in_shell, weights, write_files, write_model
from PySide6.QtCore import Qt
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QFileDialog, QMessageBox, QPushButton


def exporting(user, source, command=None):
    user.open(source)
    export = user.workspace(command or user.window.export)
    export.foot.target.setText("out")
    user.workspace(export.replan)
    return export


def press(user, export, label):
    user.wait()  # Qt shows a new button only in the next turn of its event loop.
    (button,) = [each for each in export.findChildren(QPushButton) if each.text() == label and each.isVisible()]
    user.workspace(button.click)


def row(export, name):
    (item,) = export.side_files.tree.findItems(name, Qt.MatchFlag.MatchExactly)
    return item


def test_a_cache_shows_each_model_once_under_its_id(user):
    write_model("a")
    write_files("b", {"only.safetensors": weights()})
    put_in_cache("owner/first", "a", shared=True)
    put_in_cache("owner/second", "b")
    user.open("hub")
    cache = user.browser.files.topLevelItem(0)
    assert [cache.child(number).text(0) for number in range(cache.childCount())] == ["owner/first", "owner/second"]
    assert user.cells(user.browser.library.table, 1) == ["owner/first", "owner/second"]


def test_each_side_file_has_a_tick_and_the_command_line_does_the_same(user):
    write_model("m", {"README.md": "a", "rows.csv": "b", "optimizer.pt": {}})
    export = exporting(user, "m")
    assert row(export, "optimizer.pt").isDisabled()
    user.workspace(lambda: row(export, "rows.csv").setCheckState(0, Qt.CheckState.Checked))
    user.workspace(lambda: row(export, "README.md").setCheckState(0, Qt.CheckState.Unchecked))
    export.copy_command()
    press(user, export, "Save")
    assert names_below("out") == {"model.safetensors", "config.json", "rows.csv"}
    Path("out").rename("first")
    run_in_shell(QGuiApplication.clipboard().text())
    assert names_below("out") == names_below("first")


def test_export_weights_only_carries_no_code(user):
    write_model("m", {"config.json": {"auto_map": {"AutoModel": "mine.Mine"}, "a": 1}, "mine.py": ""})
    export = exporting(user, "m", user.browser.banner.export.click)
    press(user, export, "Save")
    assert names_below("out") == {"model.safetensors", "config.json"}
    assert json.loads(Path("out/config.json").read_text()) == {"a": 1}


def test_a_cast_that_would_wipe_weights_is_one_click_from_keeping_them(user):
    faint = {"a.up": torch.randn(64, 8) * 3e-4, "b.up": torch.randn(64, 8) * 3e-4}
    write_files(".", {"m.safetensors": faint | {"strong": torch.ones(8, 8)}})
    export = exporting(user, "m.safetensors")
    user.workspace(lambda: export.form.dtype.setCurrentText("float8_e4m3fn"))
    press(user, export, "Save")
    assert not Path("out").exists()
    press(user, export, "Keep these as they are")
    press(user, export, "Save")
    assert_same(load("out"), faint | {"strong": torch.ones(8, 8).to(torch.float8_e4m3fn)})


def test_a_wrong_checksum_and_a_broken_config_each_have_a_button(user):
    write_files("m", {"pytorch_model.bin": {"w": torch.ones(64, 64)}, "config.json": "{"})
    data = bytearray(Path("m/pytorch_model.bin").read_bytes())
    data[len(data) // 8 * 4] ^= 1
    Path("m/pytorch_model.bin").write_bytes(data)
    export = exporting(user, "m")
    for label in ("Leave config.json behind", "Save", "Ignore the checksums", "Save"):
        assert not Path("out").exists()
        press(user, export, label)
    assert names_below("out") == {"model.safetensors"}


def test_a_copy_names_what_stayed_behind(user, monkeypatch):
    write_model("m", {"train.log": "a"})
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: "out")
    user.open("m")
    user.workspace(user.window.copy_model)
    assert "train.log" in user.window.findChild(QMessageBox).text()
