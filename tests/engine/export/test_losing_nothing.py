"""No export, batch or search for duplicates costs the user a file or its privacy."""

import os
import threading
import time
from pathlib import Path

import pytest
from helpers import assert_same, load, read, symlink, weights, write_files, write_model, write_shards

from tensorloupe.engine import (
    TensorloupeError,
    export_checkpoint,
    export_each,
    find_duplicates,
    open_checkpoint,
    scan_paths,
)
from tensorloupe.engine.library.entries import total_size

posix_only = pytest.mark.skipif(os.name == "nt", reason="Windows has no file modes")


@pytest.mark.parametrize("link", [symlink, os.link])
def test_a_link_is_no_duplicate_and_takes_no_space(link):
    write_files(".", {"real.safetensors": weights()})
    link("real.safetensors", "a-link.safetensors")
    paths = ["a-link.safetensors", "real.safetensors"]
    assert find_duplicates(paths) == []
    assert total_size(scan_paths(".")) == os.path.getsize("real.safetensors")
    write_files(".", {"copy.safetensors": weights()})
    (group,) = find_duplicates([*paths, "copy.safetensors"])
    assert len(group) == 2 and not any(path.is_symlink() for path in group)


def test_a_model_that_borrows_one_shard_is_no_duplicate_of_the_lender():
    for name in "ab":
        write_shards(name, weights())
    os.remove("a/model-00002-of-00002.safetensors")
    os.link("b/model-00002-of-00002.safetensors", "a/model-00002-of-00002.safetensors")
    assert find_duplicates(["a", "b", "b/model.safetensors.index.json"]) == []


@pytest.mark.parametrize("second", ["models/bert/model.safetensors", "alias/model.safetensors", "link.safetensors"])
@pytest.mark.parametrize("max_shard_size", [None, 500])
def test_a_batch_never_replaces_a_file_of_another_source(second, max_shard_size):
    write_model("downloads/bert", seed=1)
    write_model("models/bert", seed=2)
    symlink("models/bert", "alias")
    symlink("models/bert/model.safetensors", "link.safetensors")
    results = dict(export_each(["downloads/bert", second], "models", force=True, max_shard_size=max_shard_size))
    assert "is taken by" in str(results[Path("downloads/bert")])
    assert_same(load("models/bert"), weights(2))


@pytest.mark.parametrize("force", [False, True])
def test_two_exports_to_one_place_neither_both_win_nor_mix(force, monkeypatch):
    replace, outcomes = os.replace, {}
    monkeypatch.setattr(os, "replace", lambda *paths: (time.sleep(0.02), replace(*paths)))

    def export(seed):
        try:
            export_checkpoint(open_checkpoint(f"{seed}.safetensors"), "out", max_shard_size=300 * seed, force=force)
            outcomes[seed] = "saved"
        except TensorloupeError as error:
            outcomes[seed] = str(error)

    write_files(".", {f"{seed}.safetensors": weights(seed) for seed in (1, 2)})
    threads = [threading.Thread(target=export, args=(seed,)) for seed in (1, 2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert list(outcomes.values()).count("saved") == (2 if force else 1)
    last_saved = [seed for seed, outcome in outcomes.items() if outcome == "saved"]
    assert any(read("out")["head.bias"].equal(weights(seed)["head.bias"]) for seed in last_saved)
    assert {path.name for path in open_checkpoint("out").files} == set(os.listdir("out"))


@posix_only
@pytest.mark.parametrize("max_shard_size", [None, 500])
def test_a_private_file_stays_private_when_it_is_replaced_or_resharded(max_shard_size):
    write_model("m")
    for name in os.listdir("m"):
        os.chmod(f"m/{name}", 0o600)
    export_checkpoint(open_checkpoint("m"), "m", force=True, max_shard_size=max_shard_size)
    replaced = [path for path in Path("m").iterdir() if "index" not in path.name]
    assert {path.stat().st_mode & 0o777 for path in replaced} == {0o600}
