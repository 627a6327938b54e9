import os
from pathlib import Path

import torch
from helpers import assert_same, convert, load, small_vit, weights
from PySide6.QtWidgets import QMessageBox


def test_a_recipe_that_needs_a_value(user):
    small_vit().save_pretrained("m")
    expected = convert("m", "vit-hf-to-libai")
    os.remove("m/config.json")
    user.open("m")
    export = user.workspace(user.window.export)
    export.form.recipe.setCurrentText("vit-hf-to-libai")
    user.wait()
    assert "num_heads" in export.notes.text() and not export.save.isEnabled()
    export.form.editors["num_heads"][0].setText("4")
    assert "blocks.0.self_attention.query_key_value.weight" in user.cells(export.table)
    export.save.click()
    user.wait()
    assert_same(load(export.target.text()), expected)


def test_choosing_a_root_and_replacing_a_file(user):
    torch.save({"model": weights(1), "ema": weights(2)}, "m.pt")
    user.open("m.pt")
    export = user.workspace(user.window.export)
    assert not export.save.isEnabled()
    export.form.root.setCurrentIndex(export.form.root.findData("ema"))
    export.form.dtype.setCurrentText("float16")
    user.wait()
    Path("m.safetensors").write_text("mine")
    export.save.click()
    user.wait()
    assert Path("m.safetensors").read_text() == "mine"
    next(button for button in export.findChild(QMessageBox).buttons() if button.text() == "Replace").click()
    user.wait()
    assert_same(load("m.safetensors"), {name: tensor.half() for name, tensor in weights(2).items()})
