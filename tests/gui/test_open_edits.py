"""Commands that arrive while a cell editor, a menu or a dialog is still open."""

import os
import threading

import pytest
from helpers import convert, load, run_in_shell, weights
from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QApplication, QLineEdit
from safetensors.torch import save_file

from tensorloupe.engine import open_checkpoint


@pytest.fixture
def export(user):
    save_file(weights(), "m", {"author": "me"})
    user.open("m")
    user.window.activateWindow()
    return user.workspace(user.window.export)


def type_into(user, view, index, text):
    """Open the editor of a cell, type into it, and leave it open."""
    view.setCurrentIndex(index)
    view.edit(index)
    editor = view.indexWidget(index)
    editor.selectAll()
    user.qtbot.keyClicks(editor, text)
    return editor


def edit_metadata(user, export, row, column, text):
    export.show_tab("Metadata")
    table = export.metadata.table
    return type_into(user, table, table.model().index(row, column), text)


def rename_layers(user, export):
    user.workspace(lambda: export.show_tab("Steps"))
    tree = export.steps.tree
    return type_into(user, tree, tree.model().index(3, 0), "blocks")


def save_by_key(user, export, editor):
    user.qtbot.keyClick(editor, Qt.Key.Key_Return, Qt.KeyboardModifier.ControlModifier)


def save_by_mouse(user, export, editor):
    export.foot.save.setFocus()  # A real click moves the focus before it presses the button.
    user.qtbot.mouseClick(export.foot.save, Qt.MouseButton.LeftButton)


def save_by_command_line(user, export, editor):
    user.workspace(export.copy_command)
    run_in_shell(QGuiApplication.clipboard().text())


WAYS = [save_by_key, save_by_mouse, save_by_command_line]


@pytest.mark.parametrize("save", WAYS)
@pytest.mark.parametrize(
    ("row", "column", "expected"), [(0, 1, {"author": "typed"}), (1, 0, {"author": "me", "typed": ""})]
)
def test_an_open_metadata_edit_is_written(user, export, save, row, column, expected):
    save(user, export, edit_metadata(user, export, row, column, "typed"))
    user.wait()
    assert open_checkpoint("m.safetensors").metadata == {"format": "pt", **expected}


@pytest.mark.parametrize("save", WAYS)
def test_an_open_rename_is_written(user, export, save, saved_as):
    saved_as("steps.toml")
    save(user, export, rename_layers(user, export))
    user.wait()
    assert set(load("m.safetensors")) == {name.replace("layers", "blocks") for name in weights()}


def test_an_open_rename_is_saved_in_the_recipe(user, export, saved_as):
    saved_as("steps.toml")
    rename_layers(user, export)
    user.workspace(export.save_recipe)
    assert set(convert("m", "steps.toml")) == {name.replace("layers", "blocks") for name in weights()}


@pytest.mark.parametrize(("column", "text", "message"), [(1, "typed", "has no key"), (0, "author", "listed twice")])
def test_a_metadata_row_that_cannot_be_written_refuses_the_export(user, export, column, text, message):
    save_by_key(user, export, edit_metadata(user, export, 1, column, text))
    user.wait()
    assert message in export.result.notes.text() and os.listdir() == ["m"]


def test_the_item_highlighted_in_an_open_combo_box_is_written(user, export):
    menu = export.form.dtype
    menu.showPopup()
    menu.view().setCurrentIndex(menu.model().index(menu.findData("float16"), 0))
    save_by_key(user, export, menu.view())
    user.workspace(export.foot.save.click)
    assert {tensor.dtype for tensor in open_checkpoint("m.safetensors").tensors.values()} == {"float16"}


def test_a_target_that_is_still_loading_neither_cancels_a_save_nor_enters_the_command(user, export):
    save_file({"other": weights()["head.bias"]}, "other")
    user.workspace(lambda: export.fitting.use_file(export.checkpoint.path))
    gate = threading.Event()
    user.window.worker.submit("long", lambda: gate.wait(20), lambda _: None)
    export.fitting.use_file(export.checkpoint.path.with_name("other"))
    export.copy_command()
    assert "--like" not in QGuiApplication.clipboard().text()
    export.form.drop.setText("bias")
    export.foot.ask()
    user.qtbot.waitUntil(lambda: not export.fitting.channel.busy)
    user.workspace(gate.set)
    assert set(load("m.safetensors")) == set(weights()) - {"head.bias"}


def test_a_workspace_outlives_its_dialog(user, export):
    def answer_once_compare_is_ready():
        user.wait()
        dialog = QApplication.activeModalWidget()
        dialog.findChild(QLineEdit).setText("net.")
        dialog.accept()

    path = export.checkpoint.path
    user.window.compare()
    QTimer.singleShot(0, answer_once_compare_is_ready)
    next(action for action in export.steps.menu.actions() if "Add a Prefix" in action.text()).trigger()
    user.qtbot.waitUntil(lambda: type(user.window.workspace()).__name__ == "CompareWorkspace")
    assert "net." in user.window.drafts[path]


def test_a_workspace_outlives_its_menu_and_the_latest_request_wins(user, export):
    export.steps.menu.popup(export.pos())
    assert user.workspace(user.window.compare) is export and user.workspace(user.window.back) is export
    export.steps.menu.close()
    user.qtbot.waitUntil(lambda: user.window.workspace() is user.browser)
    assert user.window.workspace() is user.browser
