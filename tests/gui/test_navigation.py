from pathlib import Path

import pytest
import torch
from helpers import load, weights
from PySide6.QtCore import Qt
from safetensors.torch import save_file

from tensorloupe.engine.api.core import as_location
from tensorloupe.gui.widgets.enlarging import EnlargeButton
from tensorloupe.gui.workspace import ExportSubject


@pytest.fixture
def pair(user):
    save_file(weights(), "a.safetensors")
    save_file(weights(1), "b.safetensors")
    user.open("a.safetensors", "b.safetensors")
    return user


def choose(user, name):
    user.workspace(lambda: user.browser.files.choose(user.browser.files.items_by_path[Path(name).absolute()]))


def test_every_workspace_is_as_it_was_left(pair):
    compare = pair.visit("Compare")
    compare.filter.setText("embed")
    export = pair.visit("Export")
    export.form.dtype.setCurrentText("float16")
    graph = pair.visit("Graph")
    assert pair.visit("Browse") is pair.browser
    assert pair.visit("Compare") is compare and pair.cells(compare.table) == ["embed.weight"]
    assert pair.window.status.line.text().startswith("1 of")
    assert pair.visit("Graph") is graph
    assert pair.command("Export…") is export and export.form.dtype.currentText() == "float16"
    assert [title for title, tab in pair.window.navigation.tabs.items() if tab.isChecked()] == ["Export"]


def test_another_model_gets_its_own_export_but_leaves_the_comparison(pair):
    compare, export = pair.visit("Compare"), pair.visit("Export")
    pair.visit("Browse")
    choose(pair, "b.safetensors")
    assert pair.visit("Compare") is compare
    assert pair.visit("Export") is not export and pair.window.workspace().checkpoint.path.name == "b.safetensors"
    assert pair.window.pages.count() == 3


def test_back_and_forward_retrace_models_tensors_and_workspaces(pair):
    pair.browser.tensors.filter.setText("embed")
    pair.pick("embed.weight")
    choose(pair, "b.safetensors")
    pair.browser.tensors.filter.clear()
    compare = pair.visit("Compare")
    assert pair.command("Back") is pair.browser and pair.browser.document.name == "b.safetensors"
    pair.command("Back")
    assert pair.browser.document.name == "a.safetensors" and pair.browser.tensors.table.current().name == "embed.weight"
    assert pair.cells() == ["embed.weight"] and not pair.window.navigation.back.isEnabled()
    pair.command("Forward")
    assert pair.browser.document.name == "b.safetensors" and pair.browser.tensors.table.current() is None
    assert pair.command("Forward") is compare and not pair.window.navigation.forward.isEnabled()


def test_escape_returns_to_the_workspace_that_led_here(pair):
    compare = pair.visit("Compare")
    assert pair.workspace(compare.graph.click).title == "Graph"
    assert pair.command("Step Out") is compare
    assert pair.command("Step Out") is pair.browser


def test_the_mouse_goes_back_even_over_a_table(pair):
    pair.visit("Compare")
    handle = pair.window.windowHandle()
    assert pair.workspace(lambda: pair.qtbot.mouseClick(handle, Qt.MouseButton.BackButton)) is pair.browser


@pytest.mark.parametrize("is_away", [True, False])
def test_a_comparison_follows_its_files_even_if_they_are_not_listed(pair, is_away):
    Path("dropped.safetensors").write_bytes(Path("a.safetensors").read_bytes())
    compare = pair.visit("Compare")
    pair.workspace(lambda: compare.take([as_location(Path("dropped.safetensors").absolute())]))
    assert "changed" not in compare.sentence.text()
    if is_away:
        pair.visit("Browse")
    save_file(weights(2), "dropped.safetensors")
    assert pair.visit("Compare") is compare
    pair.qtbot.waitUntil(lambda: "changed" in compare.sentence.text(), timeout=60_000)


@pytest.mark.parametrize("is_away", [True, False])
def test_an_export_keeps_its_choices_when_its_file_is_read_again(pair, is_away):
    export = pair.visit("Export")
    export.form.dtype.setCurrentText("float16")
    if is_away:
        pair.visit("Browse")
    save_file({"new": weights()["embed.weight"]}, "a.safetensors", {"note": "new"})
    assert (pair.visit("Export") if is_away else pair.command("Reload")) is export
    pair.workspace(export.foot.ask)
    assert {name: value.dtype for name, value in load(export.foot.path()).items()} == {"new": torch.float16}
    assert export.metadata.original == {"note": "new"}


def test_a_graph_is_drawn_again_when_its_file_has_changed(pair):
    pair.visit("Graph")
    pair.visit("Compare")
    save_file({"new.weight": weights()["embed.weight"]}, "a.safetensors")
    assert list(pair.command("Back").subject.checkpoint.tensors) == ["new.weight"]


def test_commands_act_on_the_workspace_in_view(pair):
    pair.workspace(pair.visit("Compare").graph.click)
    assert pair.window.windowTitle().startswith("b.safetensors")
    assert pair.command("Export…").checkpoint.path.name == "b.safetensors"
    assert pair.command("Close") is pair.browser
    assert list(pair.window.pages.kept) == ["Browse", "Compare", "Graph"] and len(pair.window.listed_models()) == 2


def test_a_kept_comparison_offers_models_that_were_opened_since(pair):
    compare = pair.visit("Compare")
    save_file(weights(2), "c.safetensors")
    pair.open("c.safetensors")
    assert pair.visit("Compare") is compare and compare.second.findText("c.safetensors") > 0


def test_a_pane_that_fills_the_window_hides_no_answer_and_gives_the_focus_back(pair):
    table = pair.browser.tensors.table
    table.setFocus()
    pair.command("Fill the Window")
    assert pair.browser.detail.stack.isAncestorOf(pair.window.focusWidget())
    pair.command("Fill the Window")
    assert pair.window.focusWidget() is table
    pair.browser.tensors.findChild(EnlargeButton).click()
    assert pair.command("Safety").detail.isVisible()
    export = pair.visit("Export")
    pair.command("Fill the Window")
    pair.workspace(lambda: export.form.select.setText("("))
    assert export.foot.summary.text() == export.result.notes.text() != ""


def test_closing_a_model_closes_its_workspaces_and_its_history(pair):
    pair.visit("Graph")
    pair.visit("Compare")
    pair.visit("Browse")
    pair.command("Close")
    assert list(pair.window.pages.kept) == ["Browse"] and pair.window.pages.count() == 1
    assert not (pair.window.history.behind or pair.window.history.ahead)


def test_an_export_that_ends_out_of_view_shows_its_outcome_on_return(pair):
    export = pair.visit("Export")
    export.foot.ask()
    pair.visit("Browse")
    assert pair.visit("Export") is export and export.foot.summary.text().startswith("Saved")
    assert export.foot.save.isEnabled() and load(export.foot.path()).keys() == weights().keys()


@pytest.mark.parametrize("title", ["Browse", "Graph", "Compare", "Export"])
def test_a_pane_of_each_workspace_fills_the_window_and_comes_back(pair, title):
    pane = pair.visit(title).enlarger().pane
    width = pane.width()
    pair.command("Fill the Window")
    pair.qtbot.waitUntil(lambda: pane.width() == pair.window.width())
    assert pair.command("Step Out").title == title
    pair.qtbot.waitUntil(lambda: pane.width() == width)


def test_run_asks_for_a_folder_and_takes_one(pair):
    run = pair.visit("Run")
    assert "no numbered series" in run.advice.text() and not run.map.isVisible()
    Path("run").mkdir()
    for step in (1, 2):
        save_file(weights(step), f"run/step-{step}.safetensors")
    pair.workspace(lambda: run.take([as_location(Path("run").absolute())]))
    assert run.map.isVisible() and list(run.run.steps) == [1, 2]


def test_export_in_browse_is_of_the_model_and_not_of_an_earlier_result(pair):
    result = pair.workspace(
        lambda: pair.window.export_result(ExportSubject("a result", pair.browser.document.checkpoint))
    )
    pair.visit("Browse")
    assert pair.visit("Export") is result
    pair.visit("Browse")
    assert pair.workspace(pair.browser.banner.export.click) is not result


def test_back_returns_to_the_branch_that_was_chosen(pair):
    pair.workspace(lambda: pair.browser.structure.reveal(pair.browser.document.tree.below("layers.")))
    pair.pick("layers.1.fc.weight")
    shown = pair.cells()
    choose(pair, "b.safetensors")
    assert len(pair.cells()) > len(shown)
    pair.command("Back")
    assert pair.cells() == shown and pair.browser.tensors.table.current().name == "layers.1.fc.weight"


def test_a_file_without_tensors_does_not_keep_the_count_of_another(pair):
    Path("page.safetensors").write_text("<!DOCTYPE html>")
    pair.open("page.safetensors")
    assert pair.window.status.count == ""
