"""Files that change behind the window's back never lead to a wrong export, or to a trashed last copy."""

import json
import os
from pathlib import Path

import pytest
import torch
from helpers import load, weights, write_files
from PySide6.QtWidgets import QMessageBox
from safetensors.torch import save_file


def press(user, text):
    [button] = [button for button in user.window.findChildren(QMessageBox)[-1].buttons() if button.text() == text]
    user.workspace(button.click)


def test_an_edited_config_is_not_exported_as_it_was(user):
    write_files("m", {"model.safetensors": weights(), "config.json": {"eps": 1}})
    user.open("m")
    export = user.visit("Export")
    Path("m/config.json").write_text('{"eps": 0.5}')
    user.workspace(export.foot.ask)
    assert "have changed" in export.result.notes.text() and not export.foot.path().exists()
    user.command("Reload")
    Path("m/train.log").write_text("A run that goes on does not hold up the export.")
    user.workspace(export.foot.ask)
    assert json.loads((export.foot.path() / "config.json").read_text()) == {"eps": 0.5}


def test_saving_while_the_model_is_read_again_waits_for_that(user):
    write_files("m", {"model.safetensors": weights(), "config.json": {"eps": 1}})
    user.open("m")
    export = user.visit("Export")
    Path("m/config.json").write_text('{"eps": 0.5}')
    export.reload()
    user.workspace(export.foot.ask)
    assert json.loads((export.foot.path() / "config.json").read_text()) == {"eps": 0.5}


def test_a_bake_of_an_adapter_that_has_changed_cannot_be_saved(user):
    save_file({"fc.weight": torch.ones(4, 4)}, "base.safetensors")
    factors = {
        "base_model.model.fc.lora_A.weight": torch.ones(2, 4),
        "base_model.model.fc.lora_B.weight": torch.ones(4, 2),
    }
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 2}
    write_files("lora", {"adapter_model.safetensors": factors, "adapter_config.json": config})
    user.open("base.safetensors", "lora")
    user.workspace(user.window.bake)
    export = user.visit("Export")
    assert export.foot.path().name == "base-baked.safetensors" and export.foot.save.isEnabled()
    user.command("Back")
    write_files("lora", {"adapter_config.json": config | {"lora_alpha": 20}})
    assert user.command("Forward") is export
    assert "made from have changed" in export.result.notes.text() and not export.foot.save.isEnabled()


def test_reloading_offers_the_sets_of_weights_that_the_file_has_now(user):
    torch.save({"model": weights(), "ema": weights(1)}, "m.pt")
    user.open("m.pt")
    export = user.visit("Export")
    user.workspace(lambda: export.form.root.setCurrentIndex(export.form.root.findData("ema")))
    user.command("Reload")
    assert export.form.root.currentData() == "ema"
    torch.save({"student": weights(), "teacher": weights(1)}, "m.pt")
    user.command("Reload")
    menu = export.form.root
    assert [menu.itemData(number) for number in range(menu.count())] == [None, "student", "teacher", "."]
    assert menu.currentData() is None and not export.foot.save.isEnabled()


def test_a_batch_offers_to_replace_those_results_that_exist(user):
    write_files("zoo", {f"{name}.safetensors": weights() for name in "ab"})
    user.open("zoo")
    user.browser.library.table.selectAll()
    export = user.workspace(user.browser.library.export.click)
    write_files("zoo/exported", {"a.safetensors": weights(1)})
    user.workspace(export.foot.ask)
    assert export.foot.summary.text().startswith("Saved 1 of 2")
    press(user, "Replace")
    assert export.foot.summary.text().startswith("Saved 2 of 2") and "exists" not in export.result.notes.text()
    torch.testing.assert_close(load("zoo/exported/a.safetensors"), weights())


@pytest.fixture
def duplicates(user):
    write_files("zoo", {f"{name}.safetensors": weights() for name in "ab"})
    user.open("zoo")
    library = user.browser.library
    user.workspace(library.duplicates.click)
    assert user.cells(library.table) == ["1", "1"]
    return library


def test_a_changed_model_leaves_its_set_of_duplicates(user, duplicates):
    save_file(weights(1), "zoo/b.safetensors")
    user.command("Reload")
    assert not duplicates.duplicate_sets


@pytest.mark.parametrize(("changed", "gone"), [("a", []), ("b", []), ("other", ["b.safetensors"])])
def test_a_duplicate_is_compared_again_before_it_is_trashed(user, duplicates, trashed, changed, gone):
    user.browser.watcher.timer.stop()
    duplicates.commands.trash([duplicates.table.records[1].model])
    save_file(weights(1), f"zoo/{changed}.safetensors")
    press(user, "Send to the Trash")
    assert trashed() == gone


def test_wasted_space_says_that_it_is_out_of_date_and_is_found_again(user, duplicates):
    user.workspace(lambda: duplicates.bar.setCurrentIndex(2))
    assert "Duplicate" in user.cells(duplicates.waste.table, 2)
    os.remove("zoo/b.safetensors")
    user.workspace(user.browser.watcher.look_now)
    assert "have changed" in duplicates.waste.kinds.text()
    user.command("Reload")
    assert "Duplicate" not in user.cells(duplicates.waste.table, 2)
