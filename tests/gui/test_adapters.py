import os
from pathlib import Path

import pytest
import torch
from helpers import load
from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QDropEvent
from safetensors.torch import save_file

NAMES = [f"layers.{number}.fc" for number in range(3)]


@pytest.fixture
def updates():
    """Write a base and an adapter of rank 2 for it, and return the adapter's updates."""
    torch.manual_seed(0)
    save_file(
        {f"{name}.weight": torch.ones(8, 6) for name in NAMES} | {"norm.weight": torch.ones(6)}, "base.safetensors"
    )
    factors = {name: (torch.randn(8, 2), torch.randn(2, 6)) for name in NAMES}
    tensors = {
        f"{name}.lora_{x}.weight": each for name, pair in factors.items() for x, each in zip("BA", pair, strict=True)
    }
    save_file(tensors, "lora.safetensors")
    return {f"{name}.weight": up @ down for name, (up, down) in factors.items()}


def drop(user, path):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(os.path.abspath(path))])
    action, button, modifier = Qt.DropAction.CopyAction, Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
    return user.workspace(lambda: user.window.dropEvent(QDropEvent(QPointF(), action, data, button, modifier)))


def saved(user, workspace, name="out.safetensors"):
    export = user.workspace(workspace.save_button.click)
    export.foot.target.setText(os.path.abspath(name))
    export.foot.changed.emit()
    user.wait()
    export.foot.save.click()
    user.wait()
    return Path(name)


def sizes(updates, strength=1):
    return [f"{100 * strength * update.norm() / 48**0.5:#.3g}%".replace(".%", "%") for update in updates.values()]


def test_a_dropped_adapter_is_measured_weakened_and_saved(user, updates):
    user.open("base.safetensors")
    workspace = drop(user, "lora.safetensors")
    assert workspace.remark.text() == "All of its 3 modules fit." and user.cells(workspace.table, 2) == sizes(updates)
    workspace.table.selectRow(1)
    assert "2 hold 99%" in user.tab("Spectrum", workspace.detail).note.text()
    workspace.number.slider.setValue(10)
    assert user.cells(workspace.table, 2) == sizes(updates, 0.5) and workspace.table.current_number() == 1
    workspace.another.click()
    drop(user, "lora.safetensors")
    found = load(saved(user, workspace))
    torch.testing.assert_close({name: found[name] for name in updates}, {n: 1 + 1.5 * u for n, u in updates.items()})


def test_an_adapter_for_another_model_is_only_opened_and_a_misfit_is_named(user, updates):
    save_file({"other.weight": torch.ones(2, 2)}, "other.safetensors")
    save_file({"layers.0.fc.weight": torch.ones(8, 6), "layers.1.fc.weight": torch.ones(8, 7)}, "part.safetensors")
    user.open("other.safetensors")
    assert drop(user, "lora.safetensors") is user.browser and user.browser.document.is_adapter
    workspace = user.workspace(lambda: user.window.bake([Path("lora.safetensors"), Path("part.safetensors")]))
    assert user.cells(workspace.table) == NAMES[1:] and not workspace.save_button.isEnabled()
    assert "8×7" in user.cells(workspace.table, 1)[0]


def test_a_lost_alpha_is_asked_for_and_an_absent_encoder_is_left_out(user, updates):
    tensors = {f"base_model.model.{name}": tensor for name, tensor in load("lora.safetensors").items()}
    text = {f"text_encoder.fc.lora_{x}.weight": torch.ones(2, 2) for x in "AB"}
    save_file(tensors | text, "peft.safetensors")
    user.open("base.safetensors")
    workspace = drop(user, "peft.safetensors")
    assert workspace.alpha.isVisible() and not workspace.save_button.isEnabled()
    workspace.alpha.setValue(4)
    assert user.cells(workspace.table, 2) == sizes(updates, 2)
    assert workspace.save_button.text() == "Save without the text encoder…" and saved(user, workspace).exists()


def test_compare_shows_the_same_and_leads_to_baking(user, updates):
    user.open("lora.safetensors", "base.safetensors")
    comparison = user.workspace(user.window.compare)
    assert user.cells(comparison.table, 2) == sizes(updates)
    workspace = user.workspace(comparison.bake.click)
    assert workspace.first.path().name == "base.safetensors" and user.cells(workspace.table, 2) == sizes(updates)


def test_a_rank_is_chosen_by_what_it_keeps(user, updates):
    save_file(
        {name: 1 + update for name, update in updates.items()} | {"norm.weight": torch.zeros(6)}, "tuned.safetensors"
    )
    user.open("base.safetensors", "tuned.safetensors")
    workspace = user.workspace(user.window.extract)
    workspace.number.box.setValue(1)
    squares = [torch.linalg.svdvals(update).square() for update in updates.values()]
    assert user.cells(workspace.table, 3) == [f"{each[0] / each.sum():.1%}" for each in squares]
    assert "norm.weight" in user.tab("Left Out", workspace.detail).page.toPlainText()
    assert (saved(user, workspace, "extracted") / "adapter_config.json").exists()


def test_an_adapters_rank_is_lowered(user, updates):
    user.open("lora.safetensors")
    workspace = user.workspace(user.window.extract)
    assert workspace.sentence.text().startswith("Rank 1 keeps") and not workspace.second.isVisible()
    assert load(saved(user, workspace))["layers.0.fc.lora_A.weight"].shape == (1, 6)


def test_a_typed_alpha_belongs_to_its_own_adapter(user, updates):
    save_file({f"base_model.model.{name}": each for name, each in load("lora.safetensors").items()}, "peft.safetensors")
    user.open("base.safetensors")
    workspace = drop(user, "peft.safetensors")
    workspace.alpha.setValue(6)
    user.wait()
    workspace.another.click()
    drop(user, "lora.safetensors")
    found = load(saved(user, workspace))
    for name, update in updates.items():
        torch.testing.assert_close(found[name], 1 + (3 + 1) * update)


def test_the_export_tab_gives_what_bake_shows_now(user, updates):
    user.open("base.safetensors")
    of_the_base = user.visit("Export")
    user.visit("Browse")
    bake = drop(user, "lora.safetensors")
    at_full_strength = user.visit("Export")
    assert at_full_strength is not of_the_base and at_full_strength.subject.name.endswith("lora.safetensors at 1")
    user.visit("Bake")
    assert user.visit("Export") is at_full_strength
    user.visit("Bake")
    user.workspace(lambda: bake.number.slider.setValue(10))
    found = user.visit("Export").preview.plan.state_dict()
    torch.testing.assert_close({name: found[name] for name in updates}, {n: 1 + 0.5 * u for n, u in updates.items()})


def test_the_export_tab_gives_the_rank_that_extract_shows_now(user, updates):
    user.open("lora.safetensors")
    extract = user.workspace(user.window.extract)
    for rank in (1, 2):
        user.workspace(lambda rank=rank: extract.number.slider.setValue(rank))
        assert {min(tensor.shape) for tensor in user.visit("Export").preview.tensors if tensor.shape} == {rank}
        assert user.visit("Extract") is extract
