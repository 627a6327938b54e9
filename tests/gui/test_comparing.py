"""What Compare shows first, and that nothing in it looks unchanged when it is not."""

import pytest
import torch
from helpers import load
from safetensors.torch import save_file

from tensorloupe.gui.compare.learnt_dialog import LearntDialog


def layers(seed=0):
    torch.manual_seed(seed)
    shapes = {"weight": (200, 200), "bias": (200,)}
    return {f"layers.{n}.fc.{leaf}": torch.randn(shape) for n in range(12) for leaf, shape in shapes.items()}


def compared(user, a, b):
    save_file(a, "a.safetensors")
    save_file(b, "b.safetensors")
    user.open("a.safetensors", "b.safetensors")
    return user.workspace(user.window.compare)


def test_a_new_nan_is_not_shown_as_no_change(user):
    spoilt = layers()
    spoilt["layers.1.fc.weight"][0] = torch.nan
    compare = compared(user, layers(), spoilt)
    assert compare.sentence.text() == "1 of 24 tensors changed, 1 with NaN or Inf on one side"
    assert user.cells(compare.table, 1) == ["NaN or Inf"]
    view = user.tab("Layers", compare.detail)
    assert 1 not in view.plot.lines[0].layers and "NaN or Inf" in view.left_out.text()


@pytest.mark.parametrize("share", [0.5, 1e-4])
def test_a_change_to_the_biases_alone_is_plotted_at_its_size(user, share):
    tuned = {name: tensor * (1 + share) if "bias" in name else tensor for name, tensor in layers().items()}
    view = user.tab("Layers", compared(user, layers(), tuned).detail)
    assert [line.role for line in view.plot.lines] == ["fc.bias"] and "12 tensors" in view.left_out.text()
    view.plot.grab()
    low, high = view.plot.viewRange()[1]
    assert 0.9 * share < low < 0.999 * share and 1.001 * share < high < 1.1 * share


def test_renamed_tensors_have_a_column_for_each_name(user):
    compare = compared(user, layers(), {f"net.{name}": tensor for name, tensor in layers().items()})
    first_row = [user.cells(compare.table, column)[0] for column in range(compare.table.model().columnCount())]
    assert first_row == ["layers.0.fc.bias", "net.layers.0.fc.bias", "renamed"]


def test_a_learnt_recipe_is_exported_from_the_set_that_it_was_learnt_from(user):
    released = {f"net.{name}": tensor for name, tensor in layers(1).items()}
    torch.save({"model": layers(), "ema": layers(1)}, "last.ckpt")
    save_file(released, "released.safetensors")
    user.open("last.ckpt", "released.safetensors")
    compare = user.workspace(user.window.compare)
    user.workspace(compare.learn.click)
    dialog = compare.findChild(LearntDialog)
    assert "A's set ema" in dialog.summary.text()
    export = user.workspace(dialog.export.click)
    assert export.steps.isVisible() and "outside any step" in export.steps.list.item(0).text()
    user.workspace(export.foot.ask)
    torch.testing.assert_close(load(export.foot.path()), released, rtol=0, atol=0)
