import csv
from pathlib import Path

import pytest
import torch
from helpers import assert_same, convert, weights
from PySide6.QtCore import QPoint, QPointF, QRectF, Qt
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QDialog, QToolButton
from safetensors.torch import save_file

from tensorloupe.gui.widgets import theme


def test_a_finding_leads_to_the_value_and_the_map_shows_it(user):
    values = torch.randn(3000, 900)
    values[2500, 700] = torch.nan
    save_file({"w": values, **weights()}, "m")
    user.open("m")
    user.window.show_model_tab("Health")
    user.wait()
    user.workspace(user.browser.detail.stack.currentWidget().page.links[0])
    assert user.browser.detail.stack.currentWidget().readout.text() == "[2500, 700] = nan"
    view = user.tab("Map")
    assert len(view.rings.data) == 1 and view.whole.rows.step > 1
    view.plot.setRange(QRectF(690, 2490, 20, 20), padding=0)
    user.workspace(view.look_closer)
    assert view.readout.text() == "Each cell is one value."
    user.workspace(lambda: view._on_pointer(view.plot.getViewBox().mapViewToScene(QPointF(701, 2501))))
    user.workspace(view.look_closer)  # A picture that arrives after the value leaves it there.
    assert view.readout.text() == f"[2501, 701] = {values[2501, 701].numpy()!s}"


def test_statistics_fill_sort_and_save(user, saved_as):
    save_file(weights() | {"embed.weight": weights()["embed.weight"] * 50}, "m")
    user.open("m")
    pane = user.browser.tensors
    pane.choose_columns(["Histogram", "Std"])
    pane.table.sortByColumn(5, Qt.SortOrder.DescendingOrder)
    assert user.cells()[0] == "embed.weight" and len(pane.statistics.sparklines) == 5
    saved_as("table.csv")
    user.workspace(user.window.in_view.save_table)
    first = next(csv.DictReader(Path("table.csv").read_text("utf-8-sig").splitlines()))
    assert float(first["Std"]) == pytest.approx(weights()["embed.weight"].std(correction=0).item() * 50, rel=1e-6)


@pytest.mark.parametrize("tab", ["Sizes", "Layers", "Histogram", "Map", "Filters", "Spectrum"])
def test_every_plot_follows_the_theme_and_saves(user, saved_as, tab):
    save_file(weights() | {"conv.weight": torch.randn(6, 3, 5, 5)}, "m")
    user.open("m")
    if tab not in ("Sizes", "Layers"):
        user.pick("conv.weight")
    view = user.tab(tab)
    theme.choose("dark")
    for name in ("plot.png", "plot.svg"):
        saved_as(name)
        user.workspace(next(each for each in view.findChildren(QToolButton) if "PNG" in each.toolTip()).click)
    image = QImage("plot.png")
    assert image.pixelColor(3, 3) == theme.colour("surface") and "<text" in Path("plot.svg").read_text()
    assert len({image.pixel(image.width() // 2, y) for y in range(image.height())}) > 2


def test_the_treemap_is_linked_to_the_tree(user):
    save_file(weights(), "m")
    user.open("m")
    canvas = user.tab("Sizes").canvas
    x, y, _, _ = next(tile.box for tile in canvas.tiles if tile.branch.label == "layers")
    user.qtbot.mouseClick(canvas, Qt.MouseButton.LeftButton, pos=QPoint(int(x) + 5, int(y) + 5))
    assert len(user.cells()) == 3 and {tile.branch.label for tile in canvas.tiles} == {"0.fc", "1.fc", "2.fc"}


def test_comparing(user):
    save_file(weights(), "a", {"note": "old"})
    torch.save(weights() | {"layers.1.fc.weight": torch.ones(8, 8), "extra": torch.ones(2)}, "b")
    user.open("a")
    workspace = user.workspace(user.window.compare)
    user.workspace(lambda: workspace.take([Path("b")]))
    assert workspace.sentence.text() == "1 of 5 tensors changed, 1 only in B"
    assert [value > 0 for value in user.tab("Layers", workspace.detail).plot.lines[0].values] == [False, True, False]
    assert "old" in user.tab("Metadata and Config", workspace.detail).page.toPlainText()
    workspace.only_different.click()
    assert user.cells(workspace.table, 1) == ["changed", "only in B"]
    workspace.table.selectRow(0)
    user.wait()
    assert [each.counts.sum() for each in user.tab("Pair", workspace.detail).plot.histograms] == [64, 64]
    difference = user.tab("Map of B − A", workspace.detail).whole.values
    assert difference == pytest.approx((1 - weights()["layers.1.fc.weight"]).numpy())


def test_a_recipe_is_learnt_from_a_comparison(user, saved_as):
    turned = {f"net.{name}": tensor.t().contiguous() for name, tensor in weights().items()}
    save_file(weights(), "a")
    save_file(turned, "b")
    user.open("a")
    workspace = user.workspace(user.window.compare)
    user.workspace(lambda: workspace.take([Path("b")]))
    user.workspace(workspace.learn.click)
    dialog = workspace.findChild(QDialog)
    assert "every tensor" in dialog.summary.text()
    saved_as("learnt.toml")
    user.workspace(dialog.save.click)
    assert_same(convert("a", "learnt.toml"), turned)


def test_two_that_are_opened_together_are_compared(user):
    for name in "abc":
        save_file(weights(int(name == "a")), name)
    user.open("a")
    user.open("b", "c")
    assert user.workspace(user.window.compare).sentence.text() == "Same weights"


def test_health_and_comparison_say_what_they_did_not_cover(user):
    for name in "ab":
        torch.save(weights() | {"unseen": torch.empty(4, 4, device="meta")}, name)
    user.open("a")
    text = user.tab("Health").page.toPlainText()
    assert "1 tensor was not checked" in text and "unseen" in text and "Nothing looks wrong" not in text
    workspace = user.workspace(user.window.compare)
    user.workspace(lambda: workspace.take([Path("b")]))
    assert workspace.sentence.text() == "5 tensors the same, 1 not compared"
    assert "unseen" in user.tab("Not Compared", workspace.detail).page.toPlainText()
    workspace.only_different.click()
    assert user.cells(workspace.table, 1) == ["not compared"]
