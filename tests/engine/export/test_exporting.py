import json
import os
from pathlib import Path

import pytest
import torch
from helpers import assert_same, convert, load, refusal, weights
from safetensors import safe_open
from safetensors.torch import save_file

from tensorloupe.engine import Cancelled, Job, Rename, export_checkpoint, open_checkpoint
from tensorloupe.engine.core.sources import derived
from tensorloupe.engine.export import reference, writer


def metadata(path="out.safetensors"):
    with safe_open(path, "pt") as file:
        return file.metadata()


def test_the_bytes_are_those_that_the_library_writes():
    save_file(weights() | {"ids": torch.arange(3), "half": torch.ones(3).half()}, "m", {"format": "pt"})
    convert("m")
    assert Path("out.safetensors").read_bytes() == Path("m").read_bytes()


def test_views_and_ties_across_many_blocks(monkeypatch):
    monkeypatch.setattr(writer, "BLOCK", 4096)
    base = torch.randn(300, 200)
    tensors = {"a": base, "b": base, "t": base.t(), "part": base[5::3, 7:], "wide": base[:1].expand(50, 200)}
    torch.save(tensors, "m.pt")
    assert_same(convert("m.pt"), tensors)
    assert "b" not in convert("m.pt", ties="once") and metadata()["b"] == "a"


@pytest.mark.parametrize("piece", [100, 5000])
def test_a_transpose_in_many_pieces(piece, monkeypatch):
    monkeypatch.setattr(writer, "BLOCK", 64)
    monkeypatch.setattr(derived, "TRANSPOSED", piece)
    tensors = {"t": torch.randn(70, 3000)[:, :90].t(), "p": torch.randn(5, 6, 7).permute(2, 0, 1)}
    torch.save(tensors, "m.pt")
    assert_same(convert("m.pt"), tensors)
    assert_same(convert("m.pt", dtype="float16"), {name: tensor.half() for name, tensor in tensors.items()})


def test_a_config_in_the_metadata_becomes_a_file():
    save_file(weights(), "m", {"config": '{"depth": 3}'})
    convert("m", target="out")
    assert json.loads(Path("out/config.json").read_text()) == {"depth": 3}
    assert metadata("out/model.safetensors") == {"format": "pt"}


def test_a_hash_survives_only_while_it_is_true():
    save_file(weights(), "m", {"sshs_model_hash": "abc", "note": "ü"})
    convert("m")
    assert metadata() == {"sshs_model_hash": "abc", "note": "ü", "format": "pt"}
    convert("m", dtype="float16")
    assert metadata() == {"note": "ü", "format": "pt"}


def test_refusals_write_nothing():
    save_file(weights(), "m")
    torch.save({"z": torch.ones(1, dtype=torch.complex128)}, "z.pt")
    Path("mine.safetensors").write_text("mine")
    before = sorted(os.listdir())
    assert "layers.fc.weight" in refusal(convert, "m", Rename(r"\.\d\.", "."))
    assert "complex128" in refusal(convert, "z.pt")
    assert "only safetensors" in refusal(convert, "m", target="out.gguf")
    assert "--force" in refusal(export_checkpoint, open_checkpoint("m"), "mine.safetensors")
    assert sorted(os.listdir()) == before and Path("mine.safetensors").read_text() == "mine"


@pytest.mark.parametrize("target", ["old.safetensors", "new/folder"])
def test_cancelling_keeps_the_old_file_and_leaves_nothing(target, monkeypatch):
    monkeypatch.setattr(writer, "BLOCK", 64)
    save_file(weights(), "m")
    Path("old.safetensors").write_text("mine")
    job = Job(lambda: job.done > 300 and job.cancel())
    with pytest.raises(Cancelled):
        job.run(lambda: export_checkpoint(open_checkpoint("m"), target, force=True))
    assert sorted(os.listdir()) == ["m", "old.safetensors"] and Path("old.safetensors").read_text() == "mine"


def test_resharding_removes_the_older_shards_and_nothing_else():
    save_file(weights(), "m")
    export_checkpoint(open_checkpoint("m"), "out", max_shard_size=300, verify=True)
    index = json.loads(Path("out/model.safetensors.index.json").read_text())
    assert len(set(index["weight_map"].values())) == 4 and index["metadata"]["total_size"] == 1172
    Path("out/notes.txt").write_text("mine")
    assert "--force" in refusal(export_checkpoint, open_checkpoint("m"), "out")
    export_checkpoint(open_checkpoint("out"), "out", force=True)
    assert sorted(os.listdir("out")) == ["model.safetensors", "notes.txt"]
    assert_same(load("out"), weights())


@pytest.mark.parametrize("job", [Job(), Job(give_way=lambda: None)], ids=["here", "apart"])
def test_the_library_has_the_last_word(job):
    def check(names):
        job.run(lambda: reference.check_names(Path("m"), names, reference.LONG_HEADER + 1))

    save_file({"é\n": torch.ones(1)}, "m")
    check({"é\n"})
    assert "names differ" in refusal(check, {"other"})
    Path("m").write_bytes(Path("m").read_bytes()[:-1])
    assert "not fully covered" in refusal(check, {"é\n"})
