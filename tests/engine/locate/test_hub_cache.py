import os
import shutil
from pathlib import Path

import onnx
import pytest
import torch
from helpers import (
    Calls,
    assert_same,
    convert,
    names_below,
    put_in_cache,
    read,
    refusal,
    symlink,
    weights,
    write_files,
    write_model,
    write_shards,
)
from samples import onnx_model

from tensorloupe.engine import export_checkpoint, open_checkpoint, scan_paths


def rows(path="hub"):
    return [(entry.name, entry.verdict) for entry in scan_paths(path)]


@pytest.mark.parametrize("shared", [False, True])
def test_a_cache_holds_each_model_once_and_its_folder_opens_it(shared):
    write_shards("m", weights())
    write_files("m", {"config.json": {"a": 1}, "tokenizer.model": b"\n\5hello" * 9})
    repository = put_in_cache("owner/name", "m", shared=shared)
    write_files(repository, {f"blobs/{'b' * 64}.incomplete": Path("m/model-00001-of-00002.safetensors").read_bytes()})
    for path in ("hub", repository, repository / "snapshots"):
        assert rows(path) == [("owner/name", "safe")]
    export = export_checkpoint(open_checkpoint(repository), "out")
    assert_same(read("out"), weights())
    assert names_below("out") == {"config.json", "model.safetensors", "tokenizer.model"}
    assert "has not finished" in export.notes[-1]


def test_an_unfinished_download_is_called_that():
    repository = Path("hub/models--owner--name")
    write_files(repository, {"blobs/abc.incomplete": b"\x10" + bytes(7) + b'{"w"'})
    assert rows() == []
    for path in (repository, repository / "blobs/abc.incomplete"):
        assert "not finished" in refusal(open_checkpoint, path)


def test_the_main_revision_is_the_model_and_the_verdict_covers_the_others():
    write_model("new", seed=1)
    write_model("old", seed=2)
    repository = put_in_cache("owner/name", "new", "b" * 40)
    put_in_cache("owner/name", "old", "a" * 40, branch="v1")
    assert rows() == [("owner/name", "safe")]
    assert_same(read(repository), weights(1))
    write_files("older", {"training_args.bin": Calls(os.system, "x")})
    put_in_cache("owner/name", "older", "c" * 40, branch="v0")
    assert rows() == [("owner/name", "dangerous")]


def test_weights_are_found_when_the_newest_revision_has_only_a_config():
    write_model("old")
    write_files("new", {"config.json": {}})
    put_in_cache("owner/name", "old", "a" * 40)
    repository = put_in_cache("owner/name", "new", "b" * 40)
    assert_same(convert(repository), weights())


def test_a_repository_of_several_models_names_each():
    write_files("m", {"a.safetensors": weights(1), "b.safetensors": weights(2)})
    repository = put_in_cache("owner/name", "m")
    assert rows() == [("owner/name/a.safetensors", "safe"), ("owner/name/b.safetensors", "safe")]
    assert "several models" in refusal(open_checkpoint, repository)


def test_a_repository_of_onnx_variants_is_one_model():
    write_files("m", {"config.json": {"a": 1}, "onnx/keep": ""})
    onnx.save(onnx_model(), "m/onnx/model.onnx")
    shutil.copy("m/onnx/model.onnx", "m/onnx/model_quantized.onnx")
    repository = put_in_cache("owner/name", "m")
    assert [name for name, _ in rows()] == ["owner/name"]
    checkpoint = open_checkpoint(repository)
    assert checkpoint.config == {"a": 1}
    assert [file.name for file in checkpoint.model_files.with_role("twin")] == ["onnx/model_quantized.onnx"]


def test_a_link_out_of_the_cache_is_still_not_followed():
    write_model("m")
    snapshot = put_in_cache("owner/name", "m") / "snapshots" / ("a" * 40)
    torch.save("private", "private")
    write_files("hub/blobs/ab", {"notes": "private"})
    symlink(os.path.abspath("hub/blobs/ab/notes"), snapshot / "vocab.txt")
    export_checkpoint(open_checkpoint(snapshot), "out")
    assert "vocab.txt" not in names_below("out")
