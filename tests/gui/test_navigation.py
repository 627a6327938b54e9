from pathlib import Path

import pytest
from helpers import load, weights
from PySide6.QtCore import Qt
from safetensors.torch import save_file

from tensorloupe.engine.api.core import as_location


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
    pair.pick("embed.weight")
    choose(pair, "b.safetensors")
    compare = pair.visit("Compare")
    assert pair.command("Back") is pair.browser and pair.browser.document.name == "b.safetensors"
    pair.command("Back")
    assert pair.browser.document.name == "a.safetensors" and pair.browser.tensors.table.current().name == "embed.weight"
    assert not pair.window.navigation.back.isEnabled()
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


def test_a_kept_comparison_does_not_outlast_its_files(pair):
    compare = pair.visit("Compare")
    assert "changed" in compare.sentence.text()
    pair.visit("Browse")
    Path("b.safetensors").write_bytes(Path("a.safetensors").read_bytes())
    pair.workspace(pair.browser.watcher.look_now)
    assert "changed" not in pair.visit("Compare").sentence.text()


def test_closing_a_model_closes_its_workspaces_and_its_history(pair):
    pair.visit("Graph")
    pair.visit("Compare")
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
    result = pair.workspace(lambda: pair.window.export_result("a result", pair.browser.document.checkpoint))
    pair.visit("Browse")
    assert pair.visit("Export") is result
    pair.visit("Browse")
    assert pair.workspace(pair.browser.banner.export.click) is not result
