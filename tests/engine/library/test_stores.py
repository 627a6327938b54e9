import json
import os
from pathlib import Path

import pytest
from helpers import weights, write_files
from safetensors.torch import save, save_file

from tensorloupe.engine import scan_paths
from tensorloupe.engine.library import cache, side_facts, stores
from tensorloupe.engine.places.disk import DiskPath


def manifest(**layers):
    listed = [
        {"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{digit * 64}"}
        for kind, digit in layers.items()
    ]
    return json.dumps({"layers": listed})


def write_ollama():
    write_files("store/blobs", {f"sha256-{digit * 64}": save(weights()) for digit in "abc"})
    write_files("store/blobs", {f"sha256-{'d' * 64}": "{{ .Prompt }}", f"sha256-{'e' * 64}-partial": save(weights())})
    write_files(
        "store/manifests/registry.ollama.ai/library/tiny", {"1b": manifest(model="a", projector="b", template="d")}
    )
    write_files("store/manifests/hf.co/me/tiny", {"Q4": manifest(model="a"), "gone": manifest(model="f")})


def test_ollama_gives_names_and_has_orphans():
    write_ollama()
    assert {entry.name: (entry.verdict, entry.is_orphan) for entry in scan_paths("store")} == {
        "hf.co/me/tiny:Q4, tiny:1b": ("safe", False),
        "tiny:1b (projector)": ("safe", False),
        "hf.co/me/tiny:gone": ("unreadable", False),
        f"sha256-{'c' * 64}": ("safe", True),
    }
    assert [entry.name for entry in scan_paths(f"store/blobs/sha256-{'b' * 64}")] == ["tiny:1b (projector)"]


@pytest.mark.parametrize("text", ["{", "[]", '{"layers": null}', '{"layers": [{"digest": "../../m"}]}'])
def test_nothing_is_called_an_orphan_while_a_manifest_is_unreadable(text):
    write_ollama()
    write_files("store/manifests/registry.ollama.ai/library/other", {"latest": text})
    assert [entry.is_orphan for entry in scan_paths("store")] == [False] * 4


def test_the_hubs_cache_shows_revisions():
    for commit in ("1" * 40, "2" * 40):
        write_files(
            f"hub/models--me--m/snapshots/{commit}", {"config.json": "{}", "model.safetensors": save(weights())}
        )
    write_files("hub/models--me--m/refs", {"main": "2" * 40, "refs/pr/3": "1" * 40})
    [entry] = scan_paths("hub")
    assert entry.revisions == ("2222222 (main)", "1111111 (refs/pr/3)")
    assert stores.manager_of(entry.path) == stores.HUB and stores.manager_of(DiskPath("hub")) is None


def test_only_the_stores_that_exist_are_offered(monkeypatch):
    write_ollama()
    Path("empty").mkdir()
    monkeypatch.setenv("OLLAMA_MODELS", os.path.abspath("store"))
    monkeypatch.setenv("HF_HUB_CACHE", os.path.abspath("empty"))
    found = stores.existing_stores()
    assert found[stores.OLLAMA] == Path("store").absolute() and stores.HUB not in found


def test_side_files_are_read_and_followed(monkeypatch):
    monkeypatch.setattr(cache, "SETTLED_NS", -1)
    save_file(weights(), "ink.v1.safetensors", {"modelspec.trigger_phrase": "own"})
    assert [entry.trigger_phrase for entry in scan_paths(".")] == ["own"]
    record = {"model": {"name": "<b>Ink"}, "baseModel": "SD 1.5", "trainedWords": ["ink,", "wash\n", 3]}
    write_files(".", {"ink.v1.civitai.info": json.dumps(record), "ink.v1.preview.png": "x", "ink.png": "x"})
    for path in (".", "ink.v1.safetensors"):
        [entry] = scan_paths(path)
        assert (entry.side.name, entry.side.base, entry.trigger_phrase) == ("<b>Ink", "SD 1.5", "ink, wash")
        assert entry.side.picture.name == "ink.v1.preview.png"
    write_files(".", {"ink.v1.json": '\ufeff{"activation text": "mine", "sd version": "Unknown"}'.encode()})
    [entry] = scan_paths(".")
    assert (entry.trigger_phrase, entry.side.base) == ("mine", "SD 1.5")
    monkeypatch.setattr(side_facts, "PICTURE_BYTES", 0)
    assert side_facts.picture_bytes(entry.side.picture) == b""


@pytest.mark.parametrize(
    "text", ["", "[1]", "[" * 9999, '{"model": 3, "trainedWords": {"a": 1}, "baseModel": null}'], ids=len
)
def test_a_damaged_side_file_gives_nothing(text):
    write_files(".", {"m.safetensors": save(weights()), "m.civitai.info": text})
    [entry] = scan_paths(".")
    assert (entry.verdict, entry.trigger_phrase, entry.side.name) == ("safe", None, "")
