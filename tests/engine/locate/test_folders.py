import json
import os
from pathlib import Path

import pytest
import torch
from helpers import assert_same, convert, problems, read, refusal, symlink, weights, write_shards
from safetensors.torch import save_file

from tensorloupe.engine import open_checkpoint, scan_paths


@pytest.mark.parametrize("entry", ["", "{stem}.{suffix}.index.json", "{stem}-00002-of-00002.{suffix}"])
@pytest.mark.parametrize(
    ("save", "stem", "suffix"), [(save_file, "model", "safetensors"), (torch.save, "pytorch_model", "bin")]
)
def test_shards_are_one_model(entry, save, stem, suffix):
    write_shards("mö del", weights(), save, stem, suffix)
    assert_same(read(Path("mö del", entry.format(stem=stem, suffix=suffix))), weights())


def test_numbered_shards_need_no_index():
    write_shards("m", weights())
    os.remove("m/model.safetensors.index.json")
    assert_same(read("m"), weights())


def test_a_missing_shard_is_named_and_stops_what_needs_it():
    write_shards("m", weights())
    os.remove("m/model-00002-of-00002.safetensors")
    assert "00002-of-00002" in problems("m")
    assert "00002-of-00002" in refusal(convert, "m", select=["layers"])
    assert list(convert("m", select=["embed"])) == ["embed.weight"]


@pytest.mark.parametrize("way", ["dots", "absolute", "link"])
def test_an_index_cannot_point_outside_its_folder(way):
    write_shards("m", weights())
    os.rename("m/model-00002-of-00002.safetensors", "private")
    symlink("../private", "m/link")
    name = {"dots": "../private", "absolute": os.path.abspath("private"), "link": "link"}[way]
    index = Path("m/model.safetensors.index.json")
    index.write_text(index.read_text().replace('"model-00002-of-00002.safetensors"', json.dumps(name)))
    assert "outside" in problems(index) and len(read(index)) == 2


def test_of_twins_the_safetensors_is_opened():
    Path("m").mkdir()
    save_file(weights(1), "m/model.safetensors")
    save_file(weights(2), "m/model.fp16.safetensors")
    torch.save(weights(3), "m/pytorch_model.bin")
    Path("m/tf_model.h5").write_bytes(b"\x89HDF\r\n\x1a\n")
    Path("m/config.json").write_text('\ufeff{"limit": Infinity}\r\n', "utf-8")
    assert_same(read("m"), weights(1))
    assert open_checkpoint("m").config == {"limit": float("inf")}
    assert open_checkpoint("m", "fp16").files == (Path("m/model.fp16.safetensors"),)
    (result,) = scan_paths("m")
    assert "tf_model.h5" in result.not_inspected


def test_a_folder_of_several_models_is_not_one():
    save_file(weights(), "a.safetensors")
    save_file(weights(), "b.safetensors")
    Path("config.json").write_text("{}")
    assert "a.safetensors, b.safetensors" in refusal(open_checkpoint, ".")


@pytest.mark.parametrize(("width", "layers", "used"), [(8, 3, True), (768, 3, False), (8, 12, False)])
def test_a_config_that_merely_lies_beside_a_file_has_to_agree(width, layers, used):
    save_file(weights(), "download.safetensors")
    Path("config.json").write_text(json.dumps({"hidden_size": width, "num_hidden_layers": layers}))
    assert (open_checkpoint("download.safetensors").config is not None) == used


@pytest.mark.parametrize(
    "names", [("net.epoch1.pt", "net.epoch2.pt"), ("model.safetensors", "adapter_model.safetensors")]
)
def test_different_models_in_a_folder_are_not_twins(names):
    os.mkdir("m")
    for seed, name in enumerate(names):
        (save_file if name.endswith("safetensors") else torch.save)(weights(seed), f"m/{name}")
    assert sorted(entry.path.name for entry in scan_paths("m")) == sorted(names)


def test_a_stray_model_in_a_models_folder_has_its_own_row():
    write_shards("m", weights())
    Path("m/config.json").write_text("{}")
    save_file(weights(1), "m/style.safetensors")
    assert [entry.path.name for entry in scan_paths("m")] == ["m", "style.safetensors"]
