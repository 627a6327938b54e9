from pathlib import Path

import torch
from helpers import load
from PySide6.QtGui import QPainter, QPicture
from safetensors.torch import save_file


def save_step(step, scale=1.0):
    torch.manual_seed(0)
    state = {f"layers.{n}.up.weight": torch.randn(8, 8) * (1 + step / 1e4) for n in range(4)}
    state["layers.1.up.weight"] *= scale
    Path("run").mkdir(exist_ok=True)
    save_file(state, f"run/step-{step}.safetensors")
    return state


def test_a_dropped_run_is_followed_as_it_grows_and_its_steps_are_averaged(user):
    first, second = save_step(100), save_step(200)
    user.open("run")
    workspace = user.workspace(lambda: None)
    assert "no layer leaves its siblings" in workspace.sentence.text()
    save_step(300, scale=3)
    workspace.timer.timeout.emit()
    user.wait()
    assert workspace.sentence.text() == "layers.1.up.weight leaves its siblings at step 300."
    assert user.cells(workspace.table, 1)[0] == "out of line at 300"
    assert workspace.map.map.values.shape == (4, 3) and list(workspace.ridges.histograms) == [100, 200, 300]

    export = user.workspace(lambda: workspace.average_steps(workspace.run, [0, 1]))
    export.foot.ask()
    user.wait()
    for name, tensor in load(export.foot.path()).items():
        torch.testing.assert_close(tensor, (first[name] + second[name]) / 2)


def test_compare_on_one_file_takes_its_two_sets_of_weights(user):
    torch.save({"model": save_step(100), "ema": save_step(100, scale=2)}, "last.pt")
    user.open("last.pt")
    workspace = user.workspace(user.window.compare)
    assert (workspace.root_a.currentText(), workspace.root_b.currentText()) == ("model", "ema")
    assert [pair.a for pair in workspace.result.comparison.pairs if pair.status == "changed"] == ["layers.1.up.weight"]


def test_the_map_draws_the_labels_of_layers_with_long_names(user):
    Path("run").mkdir()
    for step in (1, 2):
        state = {
            f"base_model.model.model.language_model.layers.{n}.up.weight": torch.ones(4, 4) * step for n in range(3)
        }
        save_file(state, f"run/step-{step}.safetensors")
    user.open("run")
    axis = user.workspace(lambda: None).map.getAxis("left")
    picture = QPicture()
    with QPainter(picture) as painter:
        drawn = [text for _, _, text in axis.generateDrawSpecs(painter)[2]]
    assert [text[-8:] for text in drawn] == ["layers.0", "layers.1", "layers.2"]
