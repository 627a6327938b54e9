import os
import threading
from pathlib import Path

import pytest
import torch
import transformers
from helpers import assert_same, convert, load, run_in_shell, small_vit, values, weights
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QInputDialog, QMessageBox, QPushButton
from safetensors.torch import save_file

from tensorloupe.engine import open_checkpoint, remap_checkpoint
from tensorloupe.engine.export import writer
from tensorloupe.engine.recipes import edits
from tensorloupe.engine.support import user_folders


def test_a_recipe_that_needs_a_value(user):
    small_vit().save_pretrained("m")
    expected = convert("m", "vit-hf-to-libai")
    os.remove("m/config.json")
    user.open("m")
    export = user.workspace(user.window.export)
    export.form.recipe.setCurrentText("ViT: Hugging Face to LiBai")
    user.wait()
    assert "num_heads" in export.result.notes.text() and not export.foot.save.isEnabled()
    export.form.editors["num_heads"][0].setText("4")
    assert "blocks.0.self_attention.query_key_value.weight" in user.cells(export.table, 2)
    export.foot.save.click()
    user.wait()
    assert_same(load(export.foot.target.text()), expected)


def test_choosing_a_root_and_replacing_a_file(user):
    torch.save({"model": weights(1), "ema": weights(2)}, "m.pt")
    user.open("m.pt")
    export = user.workspace(user.window.export)
    assert not export.foot.save.isEnabled()
    export.form.root.setCurrentIndex(export.form.root.findData("ema"))
    export.form.dtype.setCurrentText("float16")
    user.wait()
    Path("m.safetensors").write_text("mine")
    export.foot.save.click()
    user.wait()
    assert Path("m.safetensors").read_text() == "mine"
    next(button for button in export.findChild(QMessageBox).buttons() if button.text() == "Replace").click()
    user.wait()
    assert_same(load("m.safetensors"), {name: tensor.half() for name, tensor in weights(2).items()})


def test_fixing_a_prefix_from_a_pasted_error(user):
    layer = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.Linear(3, 1))
    torch.save(wrapped := {f"module.{name}": tensor for name, tensor in layer.state_dict().items()}, "m.pt")
    with pytest.raises(RuntimeError) as error:
        layer.load_state_dict(wrapped)
    user.open("m.pt")
    export = user.workspace(user.window.export)
    user.workspace(lambda: export.fitting.pasted.setPlainText(str(error.value)))
    assert export.result.counts["missing"].text() == "4 missing" and "A GUESS" in export.fitting.page.toPlainText()
    user.workspace(export.fitting.apply.click)
    assert "It fits." in export.fitting.page.toPlainText()
    user.workspace(export.steps.undo.click)
    assert user.cells(export.table, 2)[0] == "module.0.bias"
    user.workspace(export.steps.redo.click)
    user.workspace(export.foot.save.click)
    assert_same(load("m.safetensors"), layer.state_dict())


def test_cancelling_an_export(user, monkeypatch):
    torch.save(weights(), "m.pt")
    user.open("m.pt")
    export, gate, check = user.workspace(user.window.export), threading.Event(), writer.check_header
    monkeypatch.setattr(writer, "check_header", lambda *arguments: (gate.wait(20), check(*arguments)))
    export.foot.save.click()
    user.qtbot.waitUntil(user.window.status.cancel.isVisible)
    user.window.status.cancel.click()
    user.workspace(gate.set)
    assert export.foot.summary.text() == "Cancelled. Nothing was written." and os.listdir() == ["m.pt"]


def test_steps_by_hand_and_the_command_line_that_does_the_same(user, saved_as):
    save_file(weights(), "m", {"author": "me"})
    user.open("m")
    export = user.workspace(user.window.export)
    user.workspace(lambda: export.show_tab("Steps"))
    user.workspace(lambda: export.steps.tree.topLevelItem(3).setText(0, "blocks"))
    export.table.selectRow(user.cells(export.table, 2).index("embed.weight"))
    user.workspace(next(each for each in export.steps.menu.actions() if "Transpose" in each.text()).trigger)
    export.table.selectRow(user.cells(export.table, 2).index("embed.weight"))
    user.wait()
    assert user.tab("Map", export.detail).whole.values == pytest.approx(weights()["embed.weight"].t().numpy())
    export.metadata.strip.click()
    user.workspace(lambda: export.form.drop.setText("bias"))
    export.result.counts["dropped"].click()
    assert user.cells(export.table) == ["head.bias"]

    saved_as("steps.toml")
    user.workspace(export.copy_command)
    run_in_shell(QGuiApplication.clipboard().text())
    expected = {name.replace("layers", "blocks"): t for name, t in weights().items() if "bias" not in name}
    expected["embed.weight"] = expected["embed.weight"].t()
    assert_same(load("m.safetensors"), expected)
    assert open_checkpoint("m.safetensors").metadata == {"format": "pt"}
    user.workspace(export.save_recipe)
    assert_same(convert("m", "steps.toml"), expected)


def test_collisions_and_mistakes_are_shown_in_place(user):
    save_file(weights(), "m")
    user.open("m")
    export = user.workspace(user.window.export)
    user.workspace(lambda: export.steps.add([edits.find_and_replace("[0-9]", "n")]))
    assert user.cells(export.table, 5) == ["colliding"] * 3 and not export.foot.save.isEnabled()
    user.workspace(lambda: export.steps.add([edits.find_and_replace("(", "")]))
    assert [mark.cursor.blockNumber() for mark in export.steps.editor.extraSelections()] == [5]
    user.workspace(export.steps.undo.click)
    user.workspace(export.steps.undo.click)
    user.workspace(lambda: export.steps.add([edits.find_and_replace("fc", r"\9")]))
    assert [mark.cursor.blockNumber() for mark in export.steps.editor.extraSelections()] == [2]
    assert len(user.cells(export.table)) == 5 and not export.table.isEnabled()


def test_another_destination_keeps_the_plan(user):
    save_file(weights(), "m")
    user.open("m")
    export = user.workspace(user.window.export)
    plan = export.preview.plan
    export.foot.target.clear()
    user.workspace(lambda: user.qtbot.keyClicks(export.foot.target, "a.pt"))
    assert "nly safetensors" in export.result.notes.text() and not export.foot.save.isEnabled()
    user.workspace(lambda: user.qtbot.keyClicks(export.foot.target, ".safetensors"))
    user.workspace(export.foot.save.click)
    assert export.preview.plan is plan and os.path.exists("a.pt.safetensors")


def test_a_batch_from_the_library(user):
    Path("zoo").mkdir()
    for seed in range(2):
        torch.save(weights(seed), f"zoo/m{seed}.pt")
    user.open("zoo")
    user.browser.library.table.selectAll()
    export = user.workspace(user.browser.library.export.click)
    user.workspace(export.foot.save.click)
    assert_same(load("zoo/exported/m1.safetensors"), weights(1))
    assert export.foot.summary.text().startswith("Saved 2 of 2 models")


def test_a_saved_recipe_does_what_the_window_does_or_is_refused(user, saved_as):
    small_vit().save_pretrained("vit")
    user.open("vit")
    export = user.workspace(user.window.export)
    saved_as("r.toml")
    user.workspace(export.save_recipe)
    assert "nothing to save" in export.result.notes.text()
    user.workspace(lambda: export.form.recipe.setCurrentIndex(export.form.recipe.findData("vit-hf-to-libai")))
    export.form.editors["num_heads"][0].setText("1")
    export.steps.editor.clear()
    user.workspace(lambda: export.steps.add([edits.change_prefix("", "net.")]))
    for action in (export.copy_command, export.save_recipe, export.copy_command, export.save_recipe):
        user.workspace(action)
        assert ("vit-hf-to-libai" in Path("r.toml").read_text()) == (action == export.save_recipe)
    assert_same(convert("vit", "r.toml"), values(export.preview.plan))
    assert remap_checkpoint(open_checkpoint("vit"), "r.toml").config["num_heads"] == 1

    user.workspace(lambda: export.steps.editor.setPlainText('version = 1\n[rename]\n"head.*" = "top.*"'))
    assert export.save_recipe() is None and "[[step]]" in export.result.notes.text()


def test_replacing_is_of_the_file_that_was_asked_about(user):
    torch.save(weights(), "m.pt")
    for name in ("asked", "other"):
        Path(f"{name}.safetensors").write_text("mine")
    user.open("m.pt")
    export, gate = user.workspace(user.window.export), threading.Event()
    user.window.worker.submit("write", lambda: gate.wait(20), lambda _: None)
    for keys in ("asked.safetensors\r", "other.safetensors"):  # Enter comes before the preview does
        export.foot.target.selectAll()
        user.qtbot.keyClicks(export.foot.target, keys)
        user.qtbot.waitUntil(lambda: not export.planner.busy)
    user.workspace(gate.set)
    next(button for button in export.findChild(QMessageBox).buttons() if button.text() == "Replace").click()
    user.wait()
    assert_same(load("asked.safetensors"), weights())
    assert Path("other.safetensors").read_text() == "mine"


def test_a_batch_is_written_by_the_recipe_as_it_was_previewed(user):
    def write_recipe(prefix):
        (user_folders.user_folder("recipes") / "mine.toml").write_text(f'version = 1\n[rename]\n"*" = "{prefix}.*"')

    for folder in (Path("zoo"), user_folders.user_folder("recipes")):
        folder.mkdir(parents=True)
    for name in "ab":
        torch.save({"w": torch.ones(2)}, f"zoo/{name}.pt")
    write_recipe("old")
    user.open("zoo")
    user.browser.library.table.selectAll()
    export = user.workspace(user.window.export)
    user.workspace(lambda: export.form.recipe.setCurrentText("mine"))
    write_recipe("new")
    user.workspace(lambda: user.qtbot.keyClicks(export.foot.target, ".safetensors"))
    assert "Name a folder" in export.result.notes.text()
    user.workspace(lambda: user.qtbot.keyClicks(export.foot.target, "2"))
    write_recipe("newer")
    user.workspace(export.foot.save.click)
    assert list(load(Path(export.foot.target.text(), "b.safetensors"))) == user.cells(export.table, 2) == ["new.w"]


def test_escape_closes_the_row_first_and_loses_no_steps(user):
    save_file(weights(), "m")
    user.open("m")
    export = user.workspace(user.window.export)
    user.workspace(lambda: export.steps.add([edits.change_prefix("", "net.")]))
    export.table.selectRow(0)
    assert user.command("Step Out") is export and user.command("Step Out") is user.browser
    user.visit("Export")
    user.command("Close")
    export = user.workspace(user.window.export)
    assert export.steps.isVisible() and user.cells(export.table, 2)[0] == "net.embed.weight"


@pytest.mark.parametrize(
    ("names", "suggestion"),
    [(["module.a.w", "module.a.x"], "module."), (["a.w", "b.w"], ""), (["/graph/w", "fc.w"], ""), (["w"], "")],
)
def test_the_prefix_that_all_names_share_is_offered_for_stripping(user, monkeypatch, names, suggestion):
    offered = []
    monkeypatch.setattr(QInputDialog, "getText", lambda *_, text, flags: (offered.append(text), False))
    save_file({name: torch.ones(1) for name in names}, "m")
    user.open("m")
    export = user.workspace(user.window.export)
    user.workspace(next(each for each in export.steps.menu.actions() if "Strip" in each.text()).trigger)
    assert offered == [suggestion]


def listed_steps(export):
    return [export.steps.list.item(row).text() for row in range(export.steps.list.count())]


def test_the_list_follows_the_recipe_and_removing_a_step_keeps_the_comments(user):
    save_file(weights(), "m")
    user.open("m")
    export = user.workspace(user.window.export)
    steps = export.steps
    typed = '# mine\nversion = 1\n\n[[step]]\ndrop = "bias"\n# about the next\n'
    user.workspace(lambda: steps.editor.setPlainText(typed))
    user.workspace(lambda: steps.add([edits.change_prefix("", "net.")]))
    assert listed_steps(export) == ["1. drop names that match bias", "2. add the prefix net."]
    both = steps.editor.toPlainText()
    assert both.startswith(typed)

    steps.list.setCurrentRow(0)
    user.workspace(steps.remove.click)
    assert listed_steps(export) == ["1. add the prefix net."] and "net.head.bias" in user.cells(export.table, 2)
    assert steps.editor.toPlainText() == both.replace('\n[[step]]\ndrop = "bias"\n', "")
    user.workspace(steps.undo.click)
    assert steps.editor.toPlainText() == both

    user.workspace(lambda: steps.editor.appendPlainText("[[step"))
    assert not steps.list.isEnabled() and not steps.remove.isEnabled() and len(listed_steps(export)) == 2
    assert export.result.notes.text().startswith("The recipe in the Steps tab is not valid TOML")


def test_saving_a_recipe_says_which_choices_it_cannot_hold(user, saved_as):
    torch.save({"model": weights(1), "ema": weights(2)}, "m.pt")
    user.open("m.pt")
    export = user.workspace(user.window.export)
    export.form.root.setCurrentIndex(export.form.root.findData("ema"))
    export.form.dtype.setCurrentText("float16")
    user.workspace(lambda: export.form.drop.setText("bias"))
    saved_as("r.toml")
    user.workspace(export.save_recipe)
    assert "cannot hold the choice of weights, the dtype." in export.result.notes.text()
    assert "the choice of weights, the dtype." in Path("r.toml").read_text().splitlines()[0]
    assert "head.bias" not in convert("m.pt", "r.toml", root="ema")


def test_a_bare_state_dict_gets_its_config_once_the_open_settings_are_answered(user):
    config = transformers.BertConfig(hidden_size=128, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2)
    torch.save(transformers.BertModel(config).state_dict(), "bare.pth")
    user.open("bare.pth")
    workspace = user.workspace(lambda: user.window.export(tab="Config"))
    workspace.config.choose("transformers/bert")
    user.wait()
    assert not workspace.foot.save.isEnabled()
    likely = [each for each in workspace.config.findChildren(QPushButton) if each.isVisible() and each.text() == "2"]
    likely[0].click()
    user.wait()
    assert not workspace.foot.save.isEnabled()
    workspace.config.accept.click()
    workspace.foot.ask()
    user.wait()
    assert transformers.BertConfig.from_pretrained(workspace.foot.path()).num_attention_heads == 2


@pytest.mark.parametrize("classes", [2, 7])
def test_a_head_of_another_size_is_cut_or_padded_in_one_click(user, classes):
    source = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 4))
    torch.save(source.state_dict(), "source.pt")
    torch.save(torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, classes)).state_dict(), "target.pt")
    user.open("source.pt")
    workspace = user.workspace(lambda: user.window.export(tab="Target"))
    workspace.fitting.use_file(Path("target.pt"))
    user.wait()
    workspace.fitting.resize_head.click()
    user.wait()
    assert workspace.preview.fit.is_exact
    weight = workspace.preview.plan.tensors["1.weight"].torch()
    assert torch.equal(weight[:4], source[1].weight[:classes]) and not weight[4:].any()
    workspace.steps.editor.undo()
    user.wait()
    workspace.fitting.drop_head.click()
    user.wait()
    assert list(workspace.preview.plan.tensors) == ["0.weight", "0.bias"]
