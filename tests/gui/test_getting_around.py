import os
from pathlib import Path

import pytest
import quantisers
import torch
from helpers import load, weights
from PySide6.QtCore import Qt
from safetensors.torch import save_file

from tensorloupe.gui.compare.learnt_dialog import LearntDialog
from tensorloupe.gui.files.side_picker import SidePicker
from tensorloupe.gui.plots.lines import LinePlot
from tensorloupe.gui.shell.palette import Palette
from tensorloupe.gui.widgets.keys import elided_key, repeated_prefix
from tensorloupe.gui.widgets.tab_bar import TabBar


@pytest.fixture
def opened(user):
    save_file(weights(), "m.safetensors")
    user.open("m.safetensors")
    return user


def choose_in_palette(user, text):
    user.window.show_palette()
    palette = user.window.findChildren(Palette)[-1]
    user.qtbot.keyClicks(palette.box, text)
    user.qtbot.keyClick(palette.box, Qt.Key.Key_Return)
    user.wait()
    user.wait()


def test_the_palette_finds_tensors_and_commands(opened):
    choose_in_palette(opened, "embed weight")
    assert opened.browser.tensors.table.current().name == "embed.weight"
    choose_in_palette(opened, "export")
    assert type(opened.window.workspace()).__name__ == "ExportWorkspace"


def test_the_palette_finds_submenus_buttons_and_both_sides_of_a_comparison(opened):
    choose_in_palette(opened, "columns std")
    assert opened.browser.tensors.extra_columns == ["Std"]
    save_file({f"net.{name}": tensor for name, tensor in weights().items()}, "renamed.safetensors")
    opened.open("m.safetensors", "renamed.safetensors")
    compare = opened.workspace(opened.window.compare)
    choose_in_palette(opened, "net.embed")
    assert opened.window.workspace() is compare and compare.table.current().b.name == "net.embed.weight"
    choose_in_palette(opened, "learn")
    assert compare.findChild(LearntDialog)


def test_shards_that_are_cut_short_offer_their_whole_tensors(user):
    whole = {}
    for shard in (1, 2):
        state = {f"layers.{shard}.{number:02}": torch.full((4,), float(number)) for number in range(40)}
        save_file(state, path := f"m-0000{shard}-of-00002.safetensors")
        os.truncate(path, os.path.getsize(path) - 25 * 16)
        whole |= dict(list(state.items())[:15])
    user.open(path)
    export = user.follow("Export only the whole tensors")
    user.workspace(export.foot.ask)
    torch.testing.assert_close(load(export.foot.path()), whole)


def test_the_detail_pane_fills_the_window_and_comes_back(opened):
    opened.pick("embed.weight")
    detail = opened.browser.detail
    width = detail.width()
    opened.workspace(opened.window.in_view.enlarge)
    opened.qtbot.waitUntil(lambda: detail.width() == opened.window.width())
    opened.workspace(opened.window.in_view.escape)
    opened.qtbot.waitUntil(lambda: detail.width() == width)
    assert opened.browser.tensors.table.current().name == "embed.weight"


def test_files_of_one_name_are_told_apart(user):
    paths = [Path(run, "last", "model.pt") for run in ("base", "tuned")]
    for path in paths:
        path.parent.mkdir(parents=True)
        save_file(weights(), path)
    user.open(*paths)
    names = ["base/last/model.pt", "tuned/last/model.pt"]
    user.qtbot.waitUntil(lambda: user.cells(user.browser.files) == names)
    assert user.window.windowTitle().startswith(names[0])
    compare = user.workspace(user.window.compare)
    assert [picker.currentText() for picker in compare.findChildren(SidePicker)] == names


def test_a_filter_carries_over_only_if_it_leaves_something(opened):
    save_file(weights(1), "alike.safetensors")
    save_file({"other": weights()["embed.weight"]}, "unlike.safetensors")
    opened.browser.tensors.filter.setText("embed")
    opened.open("alike.safetensors")
    assert opened.cells() == ["embed.weight"]
    opened.open("unlike.safetensors")
    assert opened.cells() == ["other"]


def test_an_unreadable_file_has_no_table(opened):
    Path("bad.safetensors").write_bytes(b"<html></html>")
    opened.open("bad.safetensors")
    assert not opened.browser.tensors.isVisible()
    opened.open("m.safetensors")
    assert opened.browser.tensors.isVisible()


def test_no_tab_is_stranded_or_cut_off(qtbot):
    bar = TabBar()
    qtbot.addWidget(bar)
    bar.present(["Overview", "Histogram", "Map", "Values", "Rows", "Spectrum", "Filters", "Bytes"], 0)
    bar.show()
    full = bar.fontMetrics().horizontalAdvance("".join(bar.titles)) + 17 * len(bar.titles)
    for width in range(full * 2 // 3, full + 50, 7):
        bar.resize(width, bar.height())
        tabs = bar.group.buttons()
        assert all(tab.geometry().right() < width for tab in tabs)
        assert tabs[-1].y() == tabs[-2].y()


def test_a_shortened_key_keeps_its_layer_number(qapp):
    key, metrics = "vit.encoder.layer.11.attention.attention.query.weight", qapp.fontMetrics()
    for width in range(metrics.horizontalAdvance("…11…query.weight"), metrics.horizontalAdvance(key) + 20, 9):
        text = elided_key(key, metrics, width)
        assert "11" in text and text.endswith("weight") and metrics.horizontalAdvance(text) <= width + 1


def test_a_legend_never_pushes_its_plot_out_of_the_pane(user):
    roles = "attention.attention.query", "attention.attention.value", "attention.output.dense"
    save_file({f"layer.{n}.{role}.weight": torch.randn(8, 8) for n in range(4) for role in roles}, "m.safetensors")
    user.window.resize(1280, 720)
    user.open("m.safetensors")
    plot = user.tab("Layers").findChild(LinePlot)
    user.workspace(user.window.in_view.enlarge)
    user.wait()
    # This holds one column of the legend in any font, and not two.
    plot.setFixedWidth(plot.fontMetrics().horizontalAdvance(roles[0]) + 170)
    user.wait()
    assert plot.lines and plot.legend.sceneBoundingRect().right() <= plot.width()


def test_a_learnt_recipe_leads_to_its_export(opened):
    renamed = {f"net.{name}": tensor for name, tensor in weights().items()}
    save_file(renamed, "renamed.safetensors")
    opened.open("m.safetensors", "renamed.safetensors")
    compare = opened.workspace(opened.window.compare)
    opened.workspace(compare.learn.click)
    export = opened.workspace(compare.findChild(LearntDialog).export.click)
    opened.qtbot.waitUntil(lambda: export.foot.save.isEnabled())
    opened.workspace(export.foot.ask)
    assert load(export.foot.path()).keys() == renamed.keys()


def test_compare_opens_on_the_differences_if_they_would_be_out_of_view(user):
    state = {f"layers.{number}.weight": torch.full((2,), float(number)) for number in range(40)}
    save_file(state, "a.safetensors")
    save_file(state | {"layers.39.weight": torch.full((2,), 99.0)}, "b.safetensors")
    user.open("a.safetensors", "b.safetensors")
    assert user.cells(user.workspace(user.window.compare).table) == ["layers.39.weight"]


def test_only_whole_segments_count_as_a_repeated_prefix():
    assert repeated_prefix("layer.10.query.weight", "layer.1.query.weight") == "layer."
    assert repeated_prefix("layer.1.query.weight", "layer.1.query.bias") == "layer.1.query."
    assert repeated_prefix("head.weight", "header.weight") == repeated_prefix("head.weight", "") == ""


@pytest.mark.parametrize("is_nested", [True, False])
def test_averaged_weights_lead_to_pruning_them(user, is_nested):
    flat = weights() | {f"model_ema.{name.replace('.', '')}": value for name, value in weights(1).items()}
    torch.save({"model": weights(), "ema": weights(1), "epoch": 3} if is_nested else {"state_dict": flat}, "last.pt")
    user.open("last.pt")
    export = user.follow("Prune")
    assert export.preview.counts["dropped"] == len(weights())
    user.workspace(export.foot.ask)
    saved = load(export.foot.path())
    assert saved.keys() == weights().keys() and all(saved[name].equal(value) for name, value in weights().items())


def test_a_quantised_model_leads_to_dequantising_it(user):
    save_file(quantisers.layer(quantisers.gptq()[0]), "gptq.safetensors")
    user.open("gptq.safetensors")
    assert user.follow("Dequantise").form.dequantise.isChecked()


def test_an_adapter_leads_to_baking_it_into_a_model_still_to_be_chosen(user):
    save_file({"fc.lora_A.weight": torch.ones(2, 4), "fc.lora_B.weight": torch.ones(4, 2)}, "lora.safetensors")
    user.open("lora.safetensors")
    bake = user.follow("Bake")
    assert bake.first.path() is None and bake.second.path().name == "lora.safetensors"


def test_the_detail_pane_gets_back_the_room_that_statistics_took(opened):
    opened.window.resize(1200, 720)
    opened.wait()
    sizes = opened.browser.panes.sizes()
    opened.command("Statistics in the Table")
    assert opened.browser.panes.sizes() != sizes
    opened.command("Statistics in the Table")
    assert opened.browser.panes.sizes() == sizes


def test_the_plot_of_layers_says_which_tensors_it_left_out(user):
    state = {f"layers.{number}.fc.weight": torch.randn(4, 4) for number in range(4)}
    save_file(state, "sound.safetensors")
    user.open("sound.safetensors")
    assert not user.tab("Layers").left_out.isVisible()
    save_file(state | {"layers.1.fc.weight": torch.full((4, 4), torch.nan)}, "odd.safetensors")
    Path("odd.safetensors").write_bytes(Path("odd.safetensors").read_bytes().replace(b'"F32"', b'"F77"', 1))
    user.open("odd.safetensors")
    view = user.tab("Layers")
    assert view.plot.lines[0].layers == [2, 3] and "2 tensors" in view.left_out.text() and view.left_out.isVisible()
