import errno
import json
import os
import shutil
import sys
from pathlib import Path

import onnx
import pytest
import torch
from helpers import symlink, weights, write_files
from safetensors.torch import load_file, save, save_file
from samples import onnx_model

from tensorloupe.engine import find_waste
from tensorloupe.engine.library import remedies
from tensorloupe.engine.locate.searching import find_models, locate
from tensorloupe.engine.places.disk import DiskPath

pytestmark = pytest.mark.usefixtures("trashed")
ZOO = [DiskPath("zoo")]


def half(seed=0):
    return {"fc.weight": torch.randn(300, 200, generator=torch.Generator().manual_seed(seed)).half()}


def write(*names, content=None):
    for name in names:
        write_files(Path("zoo", name).parent, {Path(name).name: content or save(half())})


def listed(folder="zoo"):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())


def offered():
    return {waste.path.name_from(ZOO[0]): waste for waste in find_waste("zoo") if waste.remedy == "trash"}


def model(name):
    return locate(DiskPath("zoo", name))


def test_identical_copies_are_ticked_and_the_last_one_is_never_offered(trashed):
    write("a.safetensors", "b.safetensors", "sub/c.safetensors")
    found = find_waste("zoo", "zoo/sub")
    assert [waste.is_ticked for waste in found] == [True, True]
    assert sum(waste.size for waste in found) == 2 * len(save(half()))
    assert not remedies.apply_remedies(found, ZOO).refused
    assert listed() == ["a.safetensors"] and trashed() == ["b.safetensors", "c.safetensors"]
    assert find_waste("zoo") == []


def test_other_copies_say_what_would_be_lost(trashed):
    write("a.safetensors", "side.safetensors")
    write("a.json", "a.png", content='{"activation text": "first"}')
    write("side.json", content='{"activation text": "second"}')
    save_file({"other.weight": half()["fc.weight"]}, "zoo/keys.safetensors", {"modelspec.trigger_phrase": "third"})
    torch.save({"state_dict": half(), "epoch": 3}, "zoo/p.pt")
    found = offered()
    assert not any(waste.is_ticked for waste in found.values()) and found["p.pt"].kind == "pickled twin"
    assert found["side.safetensors"].losses == ("triggers (second)", "side files (side.json)")
    assert found["keys.safetensors"].losses[:2] == ("triggers (third)", "key names (other.weight)")
    assert "saved values (epoch)" in found["p.pt"].losses
    assert not remedies.apply_remedies(list(found.values()), ZOO).refused
    assert trashed() == ["keys.safetensors", "p.pt", "side.json", "side.safetensors"]


def change_a_byte(name):
    status = os.stat(name)
    Path(name).write_bytes(Path(name).read_bytes()[:-1] + b"\x55")
    os.utime(name, ns=(status.st_atime_ns, status.st_mtime_ns))


CHANGES = {
    "the kept one goes": lambda copy: os.remove("zoo/a.safetensors"),
    "the kept one changes": lambda copy: change_a_byte("zoo/a.safetensors"),
    "the kept one becomes a link": lambda copy: (os.remove("zoo/a.safetensors"), symlink(copy, "zoo/a.safetensors")),
    "the copy changes": lambda copy: torch.save(half(1), f"zoo/{copy}"),
    "the copy gains a link": lambda copy: symlink(copy, "zoo/link"),
    "the copy gains a side file": lambda copy: write("b.civitai.info", content="{}"),
}


@pytest.mark.parametrize("copy", ["b.safetensors", "b.pt"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_duplicate_is_judged_again_before_it_goes(change, copy, trashed):
    write("a.safetensors")
    (torch.save if copy == "b.pt" else save_file)(half(), f"zoo/{copy}")
    found = offered()
    CHANGES[change](copy)
    assert remedies.apply_remedies([found[copy]], ZOO).refused
    assert Path("zoo", copy).exists() and trashed() == []


def test_links_their_targets_and_stores_are_never_offered(trashed):
    blob = f"ollama/blobs/sha256-{'a' * 64}"
    cached = "hub/models--me--m/snapshots/1/x.safetensors"
    write("free.safetensors", "target.safetensors", "hard.safetensors", blob, cached)
    Path("zoo/ollama/manifests").mkdir()
    symlink("target.safetensors", "zoo/link.safetensors")
    os.link("zoo/hard.safetensors", "zoo/hard2.safetensors")
    assert list(offered()) == ["free.safetensors"]
    [orphan] = [waste for waste in find_waste("zoo") if waste.kind == "orphaned blob"]
    assert remedies.apply_remedies([orphan], ZOO).refused
    models = [model(name) for name in ("target.safetensors", "link.safetensors", blob, cached)]
    assert (
        len(remedies.trash_models(models, ZOO).refused)
        == len(remedies.move_models(models, DiskPath("."), ZOO).refused)
        == 4
    )
    assert trashed() == []


def test_a_store_is_not_trusted_to_keep_the_last_copy():
    write("a.safetensors", f"ollama/blobs/sha256-{'a' * 64}", "$RECYCLE.BIN/S-1/old.safetensors")
    Path("zoo/ollama/manifests").mkdir()
    assert offered() == {}
    write("hub/models--me--m/snapshots/1/x.safetensors")
    assert not offered()["a.safetensors"].is_ticked


def test_a_linked_folder_makes_no_duplicates():
    write("real/a.safetensors")
    symlink("real", "zoo/alias")
    assert find_waste("zoo", "zoo/alias") == []


def test_folders_are_compared_whole_and_one_with_other_models_stays(trashed):
    for name in "abcde":
        write(f"{name}/model.safetensors")
        write(f"{name}/config.json", content="{}")
    write("c/.git/notes", content="mine")
    write("d/extra/lora.safetensors", content=save(half(1)))
    found = offered()
    assert {name: waste.losses for name, waste in found.items()} == {"b": (), "e": (), "c": ("side files (notes)",)}
    write("b/new.txt", content="written since")
    remedies.apply_remedies([found["e"], found["b"]], ZOO)
    assert trashed() == ["e"]


def test_a_pickled_twin_in_a_folder_goes_only_if_its_values_are_the_same(trashed):
    for name, seeds in (("same", (0, 0)), ("tuned", (1, 2))):
        write(f"{name}/config.json", content="{}")
        save_file(half(seeds[0]), f"zoo/{name}/model.safetensors")
        torch.save(half(seeds[1]), f"zoo/{name}/pytorch_model.bin")
    found = offered()
    assert list(found) == ["same/pytorch_model.bin"]
    remedies.apply_remedies(list(found.values()), ZOO)
    assert listed("zoo/same") == ["config.json", "model.safetensors"] and trashed() == ["pytorch_model.bin"]


def test_only_stalled_downloads_are_offered(trashed):
    write(
        "old.safetensors.part",
        "new.safetensors.crdownload",
        "film.mp4.part",
        "cut.safetensors",
        content=save(half())[:-9],
    )
    os.utime("zoo/old.safetensors.part", (1, 1))
    os.utime("zoo/film.mp4.part", (1, 1))
    found = find_waste("zoo")
    assert not any(waste.is_ticked for waste in found)
    remedies.apply_remedies(found, ZOO)
    assert trashed() == ["old.safetensors.part"]


@pytest.mark.skipif(sys.platform != "linux", reason="It blocks the trash of a Linux desktop.")
def test_what_the_trash_cannot_take_stays():
    write("a.safetensors")
    write_files(os.environ["XDG_DATA_HOME"], {"Trash": "a file in its way"})
    [message] = remedies.trash_models([model("a.safetensors")], ZOO).refused
    assert "trash cannot take" in message and listed() == ["a.safetensors"]


@pytest.mark.parametrize("nested", [False, True])
def test_pruning_and_halving_write_a_new_file(nested):
    network = torch.nn.Linear(20, 30)
    optimiser = torch.optim.Adam(network.parameters())
    network(torch.ones(20)).sum().backward()
    optimiser.step()
    state, ema = dict(network.state_dict()), {"weight": torch.ones(30, 20)}
    saved = {"model": state, "ema": ema} if nested else {"state_dict": state | {"model_ema.weight": ema["weight"]}}
    write("m.json", content=json.dumps({"activation text": "ink"}))
    torch.save(saved | {"optimizer": optimiser.state_dict()}, "zoo/m.ckpt")
    original = Path("zoo/m.ckpt").read_bytes()
    prune, halve = find_waste("zoo")
    assert (prune.size, halve.size) == (4 * (600 + 2 * 630 + 2), 2 * 630)
    for waste, name, dtype in ((prune, "pruned", torch.float32), (halve, "fp16", torch.float16)):
        assert not remedies.apply_remedies([waste], ZOO).refused
        expected = {key: tensor.to(dtype) for key, tensor in state.items()}
        torch.testing.assert_close(load_file(f"zoo/m-{name}.safetensors"), expected, rtol=0, atol=0)
        assert Path(f"zoo/m-{name}.json").exists() and remedies.apply_remedies([waste], ZOO).refused
    assert Path("zoo/m.ckpt").read_bytes() == original


def test_a_folder_is_halved_with_its_config_and_without_its_optimiser():
    write("m/config.json", content="{}")
    save_file(weights(), "zoo/m/model.safetensors")
    torch.save({"state": {0: {"exp_avg": torch.ones(99)}}}, "zoo/m/optimizer.pt")
    found = find_waste("zoo")
    assert {waste.remedy for waste in found} == {"prune", "halve"}
    assert len(remedies.apply_remedies(found, ZOO).done) == 1
    assert listed("zoo/m-fp16") == ["config.json", "model.safetensors"] and len(listed("zoo/m")) == 3
    assert [waste.remedy for waste in find_waste("zoo") if waste.kind == "float32"] == [None]


def test_every_shard_of_the_copy_that_stays_is_compared_again(trashed):
    for name in "ab":
        write(f"{name}-00001-of-00002.safetensors")
        save_file({"other": torch.ones(9).half()}, f"zoo/{name}-00002-of-00002.safetensors")
    [waste] = find_waste("zoo")
    assert waste.is_ticked
    change_a_byte("zoo/a-00002-of-00002.safetensors")
    assert remedies.apply_remedies([waste], ZOO).refused and trashed() == []


def test_a_second_network_is_not_called_training_state():
    Path("zoo").mkdir()
    torch.save({"model": weights(), "discriminator": {"fc.weight": torch.ones(9, 9)}, "ema": weights()}, "zoo/gan.pt")
    assert find_waste("zoo") == []


def test_side_files_travel_and_shared_ones_stay_too(trashed):
    write("a.safetensors", "a.civitai.info", "a.preview.png", "ab.json", "s.safetensors", "s.ckpt", "s.json")
    remedies.rename_model(model("a.safetensors"), "ink.v2", ZOO)
    Path("to").mkdir()
    assert not remedies.move_models([model("ink.v2.safetensors"), model("s.ckpt")], DiskPath("to"), ZOO).refused
    assert listed("to") == ["ink.v2.civitai.info", "ink.v2.preview.png", "ink.v2.safetensors", "s.ckpt", "s.json"]
    assert listed() == ["ab.json", "s.json", "s.safetensors"]
    write("s.pt")
    remedies.trash_models([model("s.pt")], ZOO)
    assert trashed() == ["s.pt"]


@pytest.mark.parametrize("stem", ["b", "c", "a", "", "../x", "x.", "NUL"])
def test_a_rename_replaces_nothing(stem):
    write("a.safetensors", "a.json", "b.safetensors")
    write("c.json", content="another model's")
    before = listed()
    assert remedies.rename_model(model("a.safetensors"), stem, ZOO).refused and listed() == before


def test_a_failed_rename_is_undone():
    write("a.pt", "a.civitai.info")
    assert remedies.rename_model(model("a.pt"), "x" * 250, ZOO).refused  # Only the side file's name is too long.
    assert listed() == ["a.civitai.info", "a.pt"]


def test_a_move_to_another_drive_copies_and_then_trashes(monkeypatch, trashed):
    def rename(source, target, real=os.rename):
        if "zoo" in Path(os.fsdecode(source)).parts and "to" in Path(os.fsdecode(target)).parts:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        real(source, target)

    write("a.safetensors", "a.png", "m/model.safetensors", "m/.hidden/x")
    write("m/config.json", content="{}")
    shutil.copytree("zoo", "before")
    Path("to").mkdir()
    monkeypatch.setattr(os, "rename", rename)
    assert not remedies.move_models([model("a.safetensors"), model("m")], DiskPath("to"), ZOO).refused
    assert listed("to") == listed("before") and trashed() == ["a.png", "a.safetensors", "m"]
    assert all(Path("to", name).read_bytes() == Path("before", name).read_bytes() for name in listed("to"))


def test_external_data_is_left_alone(trashed):
    Path("zoo").mkdir()
    onnx.save(onnx_model(), "zoo/a.onnx", save_as_external_data=True, location="weights.bin")
    shutil.copy("zoo/a.onnx", "zoo/b.onnx")
    assert offered() == {} and remedies.trash_models([model("b.onnx")], ZOO).refused and trashed() == []


def test_a_folder_does_not_take_other_models_to_the_trash(trashed):
    write("m/model.safetensors", "m/ink.safetensors", "m/loras/oil.safetensors")
    write("m/config.json", content="{}")
    [message] = remedies.trash_models([model("m")], ZOO).refused
    assert "ink.safetensors" in message and "loras/oil.safetensors" in message and trashed() == []
    outcome = remedies.trash_models(list(find_models(ZOO[0])), ZOO)
    assert len(outcome.done) == 3 and listed() == []


def test_a_part_of_another_model_is_not_ticked_and_a_loose_copy_goes_first():
    write("loose.safetensors", "a/codec.safetensors", "b/codec.safetensors")
    os.utime("zoo/loose.safetensors", (1, 1))
    for seed, name in enumerate("ab", 1):
        write(f"{name}/model.safetensors", content=save(half(seed)))
        write(f"{name}/config.json", content="{}")
    found = offered()
    assert found.keys() == {"loose.safetensors", "b/codec.safetensors"} and found["loose.safetensors"].is_ticked
    assert not found["b/codec.safetensors"].is_ticked and "model b" in found["b/codec.safetensors"].note


def test_a_side_file_goes_with_the_model_that_has_most_of_its_name(trashed):
    write("a.safetensors", "a.png", "a.preview.safetensors", "a.preview.png", "a.metadata.pt", "a.metadata.json")
    others = [name for name in listed() if name.count(".") > 1]
    assert remedies.rename_model(model("a.safetensors"), "b", ZOO).done and listed() == [
        *others,
        "b.png",
        "b.safetensors",
    ]
    Path("to").mkdir()
    write("a.safetensors")
    assert remedies.move_models([model("a.safetensors")], DiskPath("to"), ZOO).done and listed("to") == [
        "a.safetensors"
    ]
    write("a.safetensors")
    remedies.trash_models([model("a.safetensors")], ZOO)
    assert trashed() == ["a.safetensors"]


def test_halving_spares_the_tensors_that_are_too_small_for_float16():
    state = weights() | {"flushed": torch.full((4,), 1e-9), "coarse": torch.rand(50) * 1e-7}
    Path("zoo").mkdir()
    save_file(state, "zoo/m.safetensors")
    [message] = remedies.apply_remedies(find_waste("zoo"), ZOO).done
    assert "flushed" in message and "coarse" in message
    expected = state | {name: tensor.half() for name, tensor in weights().items() if tensor.is_floating_point()}
    torch.testing.assert_close(load_file("zoo/m-fp16.safetensors"), expected, rtol=0, atol=0)
