"""The Graph workspace, by mouse and by keyboard."""

from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from onnx.helper import make_node
from onnx_models import saved, stack
from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QImage
from safetensors.numpy import save_file

from tensorloupe.engine.api.graph import Diagram, stepper_buttons
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.gui.graph.sheet import area_of


def drawn(user, path="m.onnx"):
    user.open(path)
    return user.workspace(user.window.graph)


@pytest.fixture
def page(user):
    nodes, weights = stack(30)
    weights["w7"][0, 0] = np.nan
    saved(nodes, weights)
    return drawn(user)


def press(user, *keys):
    for key in keys:
        user.qtbot.keyClick(user.window.workspace().view, getattr(Qt.Key, f"Key_{key}"))
        user.wait()


def click(user, view, area):
    user.qtbot.mouseClick(view, Qt.MouseButton.LeftButton, pos=view.to_screen(area).center().toPoint())
    user.wait()


def text(page):
    return page.detail.stack.currentWidget().page.toPlainText()


def follow(user, page, words):
    """Follow the detail pane's link that has some words."""
    shown = page.detail.stack.currentWidget().page
    shown.links[int(shown.document().find(words).charFormat().anchorHref()[1:])]()
    user.wait()


def test_the_first_picture_fits_and_gets_its_shapes(page):
    view = page.view
    assert view.objectName() == "graphView" and view.seen.contains(view.sheet.area) and not view.minimap.isVisible()
    assert "batch×4" in {label.text for label in view.sheet.drawing.labels} and "180 nodes" in text(page)


def test_the_keyboard_selects_steps_closes_and_keeps_the_place(user, page):
    view = page.view
    press(user, "Down", "Down", "BracketRight", "BracketRight")
    assert view.selected.weights == ["w2"] and "(3)" in page.crumbs.buttons[1].text()
    press(user, "Backspace")
    before = view.to_screen(area_of(view.selected))
    press(user, "Return")
    after = view.to_screen(area_of(view.selected))
    assert not view.sheet.drawing.frames and view.selected.label == "layers ×30"
    assert (after.center().x(), after.top()) == pytest.approx((before.center().x(), before.top()), abs=1)


def test_a_click_steps_or_selects_and_lights_the_paths(user, page):
    view = page.view
    click(user, view, QRectF(*stepper_buttons(view.sheet.drawing.frames[0])[0]))
    assert view.sheet.drawing.frames[0].copy == 29
    click(user, view, area_of(view.sheet.drawing.boxes[1]))
    assert view.selected.weights == ["w29"] and view.light.boxes == set(view.sheet.drawing.boxes)
    assert len({colour for colour, _ in view.light.edges.values()}) == 2 and "std" in text(page)


@pytest.mark.parametrize("zoom", [0.1, 1])
def test_panning_paints_what_painting_afresh_does(user, page, zoom):
    view = page.view
    press(user, "F", "M")
    assert len(view.sheet.drawing.boxes) == 182
    view.zoom_by(zoom / view.zoom)
    for shift in ((30, -170), (-55, 40), (0, -3)):
        view.grab()
        view.pan(*shift)
    panned = view.grab().toImage()
    view.repaint_all()
    fresh = view.grab().toImage()
    assert np.abs(np.int16(np.array(panned.constBits())) - np.array(fresh.constBits())).mean() < 0.02


def test_a_search_leads_to_a_node_and_its_links_lead_on(user, page):
    page.search.setText("4x4 w12")
    assert user.cells(page.results, 1) == ["/layers.12/fc/MatMul"]
    user.qtbot.keyClick(page.search, Qt.Key.Key_Return)
    user.wait()
    assert page.view.selected.weights == ["w12"]
    follow(user, page, "LeakyRelu")
    assert page.node.name == "/layers.12/LeakyRelu" and "alpha\n0.1" in text(page)
    user.tab("Documentation", page.detail)
    assert "LeakyRelu takes input data" in text(page) and "alpha: Coefficient" in text(page)


def test_a_tensor_leads_to_its_node_and_back(user):
    saved(*stack(9))
    user.open("m.onnx")
    user.pick("w5")
    page = user.workspace(user.window.graph)
    assert page.node.name == "/layers.5/fc/MatMul"
    press(user, "BracketRight")
    follow(user, page, "w6")
    assert user.window.workspace() is user.browser and user.browser.tensors.table.current().name == "w6"


def test_every_colouring_has_a_legend_and_a_finding_leads_to_its_box(user, page):
    choice = page.colours.choice
    for number in range(1, choice.findData("health") + 1):
        choice.setCurrentIndex(number)
        user.wait()
        assert page.view.legend.isVisible() and page.view.sheet.shading.colouring.title == choice.currentText()
        page.view.grab()
    follow(user, page, "w7")
    assert page.view.sheet.shading.readings[page.view.selected].text == "NaN"
    choice.setCurrentIndex(choice.findData("multiply-adds"))
    page.colours.spin_boxes["batch"].setValue(2)
    user.wait()
    assert page.view.sheet.shading.readings[page.view.selected].amount == 32


def test_compare_draws_what_changed(user):
    saved(*stack(3), name="a.onnx")
    saved(*stack(3, alpha=lambda layer: 0.3 if layer == 1 else 0.1), name="b.onnx")
    user.open("a.onnx", "b.onnx")
    page = user.workspace(user.workspace(user.window.compare).graph.click)
    assert "alpha was 0.1" in text(page)
    assert [reading.flag for reading in page.view.sheet.shading.readings.values()].count("changed") == 1
    page.show_weight("w2")
    user.wait()
    follow(user, page, "w2")
    assert user.browser.document.name == "b.onnx" and user.browser.tensors.table.current().name == "w2"


def test_a_model_without_a_graph_is_drawn_and_saved(user, saved_as):
    save_file({f"layers.{n}.<b>fc.weight": np.ones((4, 4), "f4") for n in range(6)}, "m.safetensors")
    page = drawn(user, "m.safetensors")
    assert "stores no graph" in text(page) and not page.view.sheet.drawing.edges
    press(user, "Down")
    for name in ("m.svg", "m.png"):
        saved_as(name)
        user.window.in_view.save_picture()
        user.wait()
    assert any("<b>fc" in words for words in ElementTree.parse("m.svg").getroot().itertext())
    assert QImage("m.png").width() == pytest.approx(2 * page.view.sheet.drawing.width, abs=1)


def test_a_png_that_could_not_be_read_is_refused(user, saved_as):
    names = ["x", *map(str, range(1500)), "y"]
    saved([make_node("Relu", [a], [b]) for a, b in pairwise(names)])
    drawn(user)
    press(user, "F")
    saved_as("m.png")
    user.window.in_view.save_picture()
    user.wait()
    assert "Save it as SVG" in user.window.status.line.text() and not Path("m.png").exists()


def test_a_failed_layout_is_a_message(user, page, monkeypatch):
    def fail(*_):
        raise TensorloupeError("It is too tangled.")

    sheet = page.view.sheet
    monkeypatch.setattr(Diagram, "draw", fail)
    press(user, "F")
    assert page.view.sheet is sheet and not page.flat.isChecked() and "tangled" in user.window.status.line.text()
    user.window.back()
    assert "tangled" in user.workspace(user.window.graph).message.text()
