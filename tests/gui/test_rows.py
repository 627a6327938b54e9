import csv
from pathlib import Path

import pytest
import torch
from helpers import write_files
from PySide6.QtCore import Qt


def test_tokens_are_searched_sorted_and_followed(user, saved_as):
    values = torch.randn(40, 32, generator=torch.Generator().manual_seed(0))
    values[1], values[2] = values[0] * 9, values[2] / 100
    words = [" cat", "kitten", "<b>new</b>", *(f"w{number}" for number in range(37))]
    write_files("m", {"model.safetensors": {"wte.weight": values, "fc": values[:5] + 1}, "vocab.txt": "\n".join(words)})
    user.open("m/model.safetensors")
    user.pick("wte.weight")
    assert user.tab("Values").model.headerData(1, Qt.Orientation.Vertical) == "kitten  1"
    view = user.tab("Tokens")
    view.table.sortByColumn(2, Qt.SortOrder.AscendingOrder)
    assert user.cells(view.table, 1)[0] == "<b>new</b>"
    view.only_untrained.click()
    assert user.cells(view.table, 1) == ["<b>new</b>"]
    view.only_untrained.click()
    view.search.setText("CAT")
    assert user.cells(view.table, 1) == ["␣cat"]
    view.table.selectRow(0)
    assert user.cells(view.neighbours, 1)[0] == "kitten"
    view.neighbours.selectRow(0)
    user.workspace(lambda: view.neighbours.activated.emit(view.neighbours.currentIndex()))
    assert view.table.current() == 1 and user.cells(view.neighbours, 1)[0] == "␣cat"

    user.pick("fc")
    assert user.tab("Rows") is view and len(user.cells(view.table)) == 5
    view.cut.setCurrentText("By column")
    user.workspace(lambda: view.cut.activated.emit(view.cut.currentIndex()))
    saved_as("columns.csv")
    user.workspace(view._save)
    saved = {int(row["Column"]): row for row in csv.DictReader(Path("columns.csv").read_text("utf-8-sig").splitlines())}
    assert float(saved[31]["Norm"]) == pytest.approx((values[:5, 31] + 1).norm().item())


def test_one_head_shows_in_every_tab(user):
    values = torch.arange(256.0).reshape(16, 16)
    values[9, 3] = torch.nan
    config = {"hidden_size": 16, "num_attention_heads": 4}
    write_files("m", {"model.safetensors": {"attn.q_proj.weight": values}, "config.json": config})
    user.open("m")
    user.pick("attn.q_proj.weight")
    pane = user.browser.detail
    assert user.cells(user.tab("Rows").table) == [f"head {number}" for number in range(4)]
    pane.part_box.setCurrentText("Head 2")
    assert len(user.cells(user.tab("Rows").table)) == 4
    assert user.tab("Map").plane.shape == (4, 16)
    assert user.tab("Histogram").note.text() == "Not shown: 1 NaN."
    overview = user.tab("Overview")
    assert overview.measured.stats.min == 128
    user.workspace(overview.page.links[0])
    assert pane.stack.currentWidget().readout.text() == "[9, 3] = nan"


def test_a_difference_shows_by_expert(user):
    values = torch.ones(3, 4, 5)
    write_files(".", {"a.safetensors": {"experts.up": values}, "b.safetensors": {"experts.up": values.cumsum(0)}})
    user.open("a.safetensors", "b.safetensors")
    workspace = user.workspace(user.window.compare)
    user.workspace(lambda: workspace.table.selectRow(0))
    workspace.detail.part_box.setCurrentText("Expert 2")
    assert user.tab("Values of B − A", workspace.detail).model.plane.tensor.numpy().tolist() == [[2] * 5] * 4
