import pytest
import torch
from helpers import assert_same, load, small_vit, weights
from PySide6.QtCore import Qt
from PySide6.QtGui import QAccessible, QKeySequence
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QMessageBox
from safetensors.torch import save_file
from samples import WRITERS


@pytest.fixture
def press(user):
    user.window.resize(1280, 720)
    user.window.activateWindow()
    user.qtbot.waitUntil(user.window.isActiveWindow)

    def press(*keys):
        for key in keys:
            QTest.keySequence(QApplication.focusWidget(), QKeySequence(key))
            user.wait()
        return QApplication.focusWidget()

    return press


def check_controls(user):
    """Tab goes all the way round, through controls that have names and that fit the window."""
    first = QApplication.focusWidget()
    reached = set()
    for _ in range(200):
        QTest.keySequence(QApplication.focusWidget(), QKeySequence("Tab"))
        reached.add(control := QApplication.focusWidget())
        assert QAccessible.queryAccessibleInterface(control).text(QAccessible.Text.Name) or control.accessibleName()
        if control is first and len(reached) > 1:
            break
    assert control is first and len(reached) > 3
    assert user.window.size().toTuple() == (1280, 720)


@pytest.mark.parametrize("format", ["safetensors", "onnx", "torch-mobile"])
def test_every_view_of_a_model(user, press, format):
    WRITERS[format]("m")
    user.open("m")
    for name in (None, max(user.browser.document.tensors, key=lambda tensor: tensor.count).name):
        if name:
            user.pick(name)
        for _ in user.browser.detail.tabs:
            press("Ctrl+F", "Ctrl+Tab")
            check_controls(user)


def test_the_workspaces_and_the_library(user, press):
    small_vit().save_pretrained("zoo/a")
    small_vit().save_pretrained("zoo/b")
    user.open("zoo")
    assert press("Ctrl+F", "Down") is user.browser.library.table
    check_controls(user)
    press("Return", "Ctrl+E")
    user.window.workspace().form.recipe.setCurrentText("ViT: Hugging Face to LiBai")
    for _ in range(4):
        press("Ctrl+F", "Ctrl+Tab")
        check_controls(user)
    press("Esc", "Ctrl+D")
    assert user.window.workspace().sentence.text() == "Same weights"
    press("Ctrl+F", "Down", "Ctrl+C")
    assert QApplication.clipboard().text() == "classifier.bias"
    check_controls(user)


def test_an_export_from_start_to_end(user, press):
    torch.save(weights(), "m.pt")
    user.open("m.pt")
    press("Ctrl+E", "Return")
    assert_same(load("m.safetensors"), weights())


def test_sorting_and_zooming(user, press):
    save_file(weights(), "m")
    user.open("m")
    for _ in range(2):
        user.window.in_view.table().sort_by(3)
    assert user.cells()[0] == "embed.weight" and user.cells()[-1] == "head.bias"
    user.pick("embed.weight")
    plot = user.tab("Map").plot
    QTest.keyClicks(plot, "+")
    assert plot.viewRange() == [[1.5, 5.5], [2.5, 8.5]]


def test_an_unexpected_fault_can_be_copied_and_the_window_lives_on(user, capsys):
    user.window.report_unexpected(ZeroDivisionError("oops"))
    box = user.window.findChild(QMessageBox)
    next(button for button in box.buttons() if "Copy" in button.text()).click()
    assert "ZeroDivisionError: oops" in QApplication.clipboard().text()
    save_file(weights(), "m")
    user.open("m")
    assert len(user.cells()) == 5


def test_a_file_opened_with_control_held_is_the_only_one_selected(user, press):
    for name in "ab":
        save_file(weights(), name)
    user.open("a")
    QTest.keyPress(user.window, Qt.Key.Key_Control, Qt.KeyboardModifier.ControlModifier)
    user.open("b")
    QTest.keyRelease(user.window, Qt.Key.Key_Control)
    assert [model.path.name for model in user.browser.selected_models()] == ["b"]
