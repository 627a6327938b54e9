"""Every job works on a location that is not a disk."""

import shutil
from pathlib import Path

import pytest
import samples
import torch
from file_server import serving
from helpers import assert_same, load, names_below, values, verdict, weights, write_files, write_model, write_shards
from huggingface_hub import constants

from tensorloupe.engine import (
    check_health,
    copy_checkpoint,
    export_checkpoint,
    file_tree,
    find_duplicates,
    open_checkpoint,
    scan_paths,
)
from tensorloupe.engine.library import many_models
from tensorloupe.engine.places.disk import DiskPath
from tensorloupe.engine.readers.containers.zip_archive import ZipArchive


def in_memory(folder):
    tree = file_tree("memory", {name: Path(folder, name).read_bytes() for name in names_below(folder)})
    shutil.rmtree(folder)
    return tree


def in_a_zip(folder):
    archive = shutil.make_archive("models", "zip", folder)
    shutil.rmtree(folder)
    return ZipArchive(DiskPath(archive).open_blob()).as_folder()


def write_pipeline(path):
    write_model(path / "unet")
    write_files(path, {"model_index.json": {"unet": ["diffusers", "UNet"]}})


def write_distributed(path):
    import torch.distributed.checkpoint as dcp

    dcp.save(weights(), checkpoint_id=path, no_dist=True)


def write_onnx_with_data(path):
    import onnx

    path.mkdir()
    onnx.save(samples.onnx_model(), path / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)


FOLDERS = {
    "shards": lambda path: write_shards(path, weights()),
    "pipeline": write_pipeline,
    "distributed": write_distributed,
    "external data": write_onnx_with_data,
}


def described(path):
    checkpoint = open_checkpoint(path)
    hashes = {name: tensor.sha256() for name, tensor in checkpoint.tensors.items()}
    return checkpoint.format, hashes, checkpoint.problems, verdict(path).verdict, check_health(checkpoint).tensors


@pytest.mark.parametrize("move", [in_memory, in_a_zip])
@pytest.mark.parametrize("kind", [*samples.WRITERS, *FOLDERS])
def test_every_sample_opens_as_it_does_from_the_disk(kind, move):
    Path("zoo").mkdir()
    (samples.WRITERS | FOLDERS)[kind](Path("zoo/m"))
    name = "m/m.onnx" if kind == "external data" else "m"
    expected = described(f"zoo/{name}")
    assert described(move("zoo") / name) == expected


@pytest.mark.parametrize("kind", [*samples.WRITERS, *FOLDERS])
def test_every_sample_opens_from_the_hub_as_it_does_from_the_disk(kind, monkeypatch):
    Path("me/zoo").mkdir(parents=True)
    (samples.WRITERS | FOLDERS)[kind](Path("me/zoo/m"))
    name = "me/zoo/m/m.onnx" if kind == "external data" else "me/zoo/m"
    with serving(Path.cwd()) as server:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        assert described(f"hf://{name}") == described(name)
        if Path(name).is_file():
            assert described(f"{server.url}/{name}") == described(name)


@pytest.mark.parametrize("write", [export_checkpoint, copy_checkpoint])
def test_a_model_is_written_to_the_disk_with_its_side_files(write):
    write_model("m", {"vocab.txt": "a", "modules.json": [{"path": "2_Dense"}], "2_Dense/model.safetensors": weights(1)})
    names = names_below("m")
    write(open_checkpoint(in_memory("m")), "out")
    assert names_below("out") == names
    assert_same(load("out/2_Dense"), weights(1))


def test_a_library_too_large_for_one_process():
    write_files("zoo", {f"{number}.pt": {"w": torch.full((2,), number % 23)} for number in range(many_models.MANY)})
    zoo = in_memory("zoo")
    entries = list(scan_paths(zoo))
    assert [entry.verdict for entry in entries] == ["safe"] * many_models.MANY
    assert find_duplicates(entry.path for entry in entries) == [[zoo / "0.pt", zoo / "23.pt"]]
    assert values(open_checkpoint(entries[5].path))["w"][0] == 5


def test_what_is_on_a_disk_is_still_a_path():
    write_model("m")
    checkpoint = open_checkpoint("m")
    assert checkpoint.path == Path("m") and checkpoint.files[0].read_bytes() == Path("m/model.safetensors").read_bytes()
