import json
import os
import threading
from pathlib import Path

import onnx
import torch
from helpers import Calls, weights
from PySide6.QtCore import Qt
from PySide6.QtGui import QGuiApplication
from safetensors.torch import save_file
from samples import onnx_model

from tensorloupe.gui.files.tree import REMARK

STEM = "lora_unet_mid_block_attentions_0_transformer_blocks_0_attn2_to_k"


def write_zoo():
    Path("zoo/loras").mkdir(parents=True)
    for name, width in (("old", 768), ("new", 2048)):
        tensors = {f"{STEM}.lora_down.weight": torch.ones(4, width), f"{STEM}.lora_up.weight": torch.ones(9, 4)}
        save_file(tensors, f"zoo/loras/{name}", {"modelspec.trigger_phrase": f"<b>{name}"})
    save_file(weights(), "zoo/a.safetensors")
    torch.save(weights(), "zoo/b.pt")


def test_filtering_duplicates_and_saving(user, saved_as):
    write_zoo()
    user.open("zoo")
    library = user.browser.library
    library.filter.setText("kind:adapter family:sdxl")
    assert user.cells(library.table, 9) == ["<b>new"]
    saved_as("models.json")
    user.workspace(library.save)
    assert [row["identity"]["family"] for row in json.loads(Path("models.json").read_text())] == ["sdxl"]
    library.filter.clear()
    library.duplicates.click()
    assert user.cells(library.table, 2) == ["a.safetensors", "b.pt"]


def test_changes_on_disk_are_followed(user):
    write_zoo()
    user.open("zoo")
    os.remove("zoo/a.safetensors")
    torch.save(Calls(os.getcwd), "zoo/b.pt")
    save_file(weights(), "zoo/c.safetensors")
    user.workspace(user.browser.watcher.look_again)
    user.browser.library.refresh()
    rows = dict(zip(*(user.cells(user.browser.library.table, column) for column in (1, 0)), strict=True))
    assert rows == {"b.pt": "Dangerous", "c.safetensors": "Safe", "loras/new": "Safe", "loras/old": "Safe"}


def test_the_card_the_modules_and_the_hashes(user):
    write_zoo()
    user.open("zoo/loras/new")
    page = user.tab("Card").page
    page.links[0]()
    assert "<b>new" in page.toPlainText() and QGuiApplication.clipboard().text() == "<b>new"
    assert user.cells(user.tab("Modules").table, 2) == ["4"]
    page = user.tab("Overview").page
    user.workspace(page.links[-1])
    assert "AutoV3" in page.toPlainText() and "Compute" not in page.toPlainText()
    user.follow(STEM)
    assert user.browser.tensors.table.current().name == f"{STEM}.lora_down.weight"


def test_what_was_opened_before_its_folder_is_in_the_library(user):
    write_zoo()
    for path in ("zoo/b.pt", "zoo/loras", "zoo"):
        user.open(path)
    assert sorted(user.cells(user.browser.library.table, 1)) == ["a.safetensors", "b.pt", "loras/new", "loras/old"]
    assert user.browser.files.topLevelItemCount() == 1


def test_every_model_of_a_large_folder_is_judged(user):
    Path("zoo").mkdir()
    for number in range(130):
        torch.save(Calls(os.getcwd if number == 120 else dict), f"zoo/{number}.pt")
    user.open("zoo")
    user.browser.library.refresh()
    assert user.cells(user.browser.library.table) == ["Safe"] * 120 + ["Dangerous"] + ["Safe"] * 9


def test_triggers_are_guessed_from_the_captions(user):
    write_zoo()
    record = {"ss_tag_frequency": '{"a": {"ohwx": 9, "sky": 2}}', "ss_dataset_dirs": '{"a": {"img_count": 9}}'}
    save_file(weights(), "zoo/trained.safetensors", record)
    user.open("zoo")
    user.browser.library.filter.setText("ohwx")
    assert user.cells(user.browser.library.table, 9) == ["ohwx (a guess)"]


def test_external_data_is_watched_and_outlives_its_model(user):
    def verdicts():
        user.workspace(user.browser.watcher.look_again)
        return {path.name: item.entry.verdict for path, item in user.browser.files.items_by_path.items() if item.model}

    Path("zoo").mkdir()
    save_file(weights(), "zoo/other.safetensors")
    onnx.save(onnx_model(), "zoo/a.onnx", save_as_external_data=True, location="weights.bin")
    user.open("zoo")
    assert verdicts() == {"a.onnx": "safe", "other.safetensors": "safe"}
    torch.save(Calls(os.getcwd), "zoo/weights.bin")
    assert verdicts() == {"a.onnx": "dangerous", "other.safetensors": "safe"}
    os.remove("zoo/a.onnx")
    assert verdicts() == {"weights.bin": "dangerous", "other.safetensors": "safe"}


def test_a_cancelled_scan_says_so_and_goes_on_with_reload(user):
    write_zoo()
    gate = threading.Event()
    user.window.worker.submit("scan", lambda: gate.wait(20), lambda _: None)
    user.window.open([Path("zoo")])
    user.qtbot.waitUntil(lambda: user.browser.scans.channel.busy)
    user.browser.scans.channel.request.cancel()
    user.workspace(gate.set)
    assert user.browser.library.summary.after.text() == "4 not checked"
    user.workspace(user.browser.reload)
    user.workspace(user.browser.library.refresh)
    assert user.browser.library.summary.links["verdict:safe"].text() == "4 safe"


def test_a_row_gives_the_cause_of_a_problem_without_repeating_the_path(user):
    write_zoo()
    Path("zoo/a.safetensors").write_bytes(Path("zoo/a.safetensors").read_bytes()[:-10])
    Path("zoo/b.pt").write_text("<html><title>Log in</title>")
    user.open("zoo")
    user.browser.library.refresh()
    in_library = user.cells(user.browser.library.table, 9)
    items = {path.name: item for path, item in user.browser.files.items_by_path.items()}
    for name, cause in (("a.safetensors", "cut short by 10 bytes"), ("b.pt", "HTML page")):
        remark = items[name].data(0, REMARK)
        assert cause in remark and name not in remark and remark[0].isupper() and remark in in_library
        assert items[name].entry.problems[0] in items[name].data(0, Qt.ItemDataRole.AccessibleDescriptionRole)
