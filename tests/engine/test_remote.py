"""Models at an address, on a server of our own."""

import gzip
import json
import logging
import os
import shutil
import threading
import time
from contextlib import suppress

import numpy as np
import pytest
from file_server import COMMIT, serving
from huggingface_hub import constants
from safetensors.numpy import load_file, save_file

from tensorloupe.engine import TensorloupeError, open_checkpoint, scan_paths
from tensorloupe.engine.cli import run
from tensorloupe.engine.places.disk import as_location
from tensorloupe.engine.places.remote import client
from tensorloupe.engine.places.remote.addresses import parse_typed
from tensorloupe.engine.support import fetching, jobs

WEIGHTS = {f"layer.{n}.weight": np.random.default_rng(n).random((500, 500), "f4") for n in range(6)}


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A server that is also the Hub, with the repository `me/model`."""
    repository = tmp_path / "served/me/model"
    repository.mkdir(parents=True)
    save_file(WEIGHTS, repository / "model.safetensors")
    (repository / "config.json").write_text('{"n_head": 12}')
    with serving(tmp_path / "served") as server:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("HF_TOKEN", "hf_made_up")
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(client, "PAUSES", (0.01, 0.01))
        server.repository, server.file = repository, f"{server.url}/me/model/model.safetensors"
        yield server


def shard(folder, count):
    names = {f"w.{n}": f"model-{n + 1:05}-of-{count:05}.safetensors" for n in range(count)}
    folder.mkdir(parents=True)
    for name, file in names.items():
        save_file({name: np.ones(4, "f4")}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": names}))
    return names


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (" me/model.v2 ", "hf://me/model.v2"),
        ("hf://me/model@refs/pr/1/a/b.gguf", "hf://me/model@refs%2Fpr%2F1/a/b.gguf"),
        ("huggingface.co/me/model?library=x", "hf://me/model"),
        ("https://hf.co/me/model/tree/v1/unet", "hf://me/model@v1/unet"),
        ("https://huggingface.co/me/model/resolve/main/a%20b.pt?download=true", "hf://me/model/a b.pt"),
        ("https://huggingface.co/datasets/me/x/blob/main/a.pt", "hf://datasets/me/x/a.pt"),
        ("https://huggingface.co.example.org/me/model", "https://huggingface.co.example.org/me/model"),
        ("https://me:secret@example.org/a.pt?signature=secret", "https://example.org/a.pt"),
    ],
)
def test_addresses_are_read_as_people_give_them(typed, meant):
    assert str(parse_typed(typed)) == meant


@pytest.mark.parametrize("typed", ["", "word", "hf://../x", "ftp://example.org/a", "http://[", "http://a:secret/"])
def test_what_is_no_address_is_refused(typed):
    with pytest.raises(TensorloupeError, match="no address"):
        parse_typed(typed)


def test_a_listing_takes_one_request_and_a_tensor_only_its_bytes(server):
    model = open_checkpoint(server.file)
    assert len(server.requests) == 1
    assert np.array_equal(model.tensors["layer.3.weight"].numpy(), WEIGHTS["layer.3.weight"])
    assert server.sent < 1.4e6


def test_any_ranges_read_as_the_file_does(server):
    data, blob = (server.repository / "model.safetensors").read_bytes(), parse_typed(server.file).open_blob()
    random = np.random.default_rng(0)
    for _ in range(40):
        start = int(random.integers(len(data)))
        length = min(len(data) - start, int(2 ** random.uniform(0, 22)))
        assert blob.read(start, length) == data[start : start + length]
    offsets, out = [5, 900, 400_000, 7, 3_000_000, 3_000_004], bytearray(48)
    blob.read_runs(memoryview(out), offsets, 8)
    assert out == b"".join(data[at : at + 8] for at in offsets)


def test_an_export_is_exact_says_what_it_fetches_and_keeps_no_secret(server, tmp_path, capsys, caplog):
    caplog.set_level(logging.DEBUG)
    address = server.file.replace("//", "//me:secret@") + "?signature=secret"
    assert run(["convert", address, str(tmp_path / "out.safetensors")]) == 0
    assert all(np.array_equal(WEIGHTS[name], got) for name, got in load_file(tmp_path / "out.safetensors").items())
    for command in ("info", "scan"):
        run([command, address, "--json"])
    printed = capsys.readouterr()
    assert "Fetching about 6" in printed.err
    assert "secret" not in printed.out + printed.err + caplog.text
    assert b"secret" not in (tmp_path / "out.safetensors").read_bytes()
    assert "hf_made_up" not in str(server.requests)


@pytest.mark.parametrize("command", ["", "info LOCAL", "convert LOCAL", "copy LOCAL"])
def test_a_misplaced_address_is_refused_and_keeps_no_secret(server, tmp_path, monkeypatch, capsys, command):
    monkeypatch.chdir(tmp_path)
    address = server.file.replace("//", "//me:secret@") + "?signature=secret"
    words = [word.replace("LOCAL", str(server.repository)) for word in command.split()]
    with suppress(SystemExit):
        assert run([*words, address]) == 2
    printed = capsys.readouterr()
    assert printed.err and "secret" not in printed.out + printed.err and not list(tmp_path.glob("http*"))


def test_every_command_takes_an_address(server, tmp_path, capsys):
    local = str(server.repository)
    assert run(["diff", "hf://me/model", local]) == run(["stats", "hf://me/model"]) == 0
    assert run(["graph", "hf://me/model"]) == run(["recipes", "hf://me/model"]) == 0
    assert run(["copy", "hf://me/model", str(tmp_path / "copy")]) == 0
    assert sorted(os.listdir(tmp_path / "copy")) == ["config.json", "model.safetensors"]
    capsys.readouterr()
    assert run(["convert", server.file, str(tmp_path / "half.safetensors"), "--dtype", "float16"]) == 0
    assert "Fetching about 6" in capsys.readouterr().err
    assert run(["scan", "hf://me/other"]) == run(["scan", f"{server.url}/absent.pt"]) == 2


def test_a_scan_asks_for_nothing_but_the_given_file(server):
    shutil.copy(server.repository / "model.safetensors", server.folder / "pytorch_model.bin")
    assert [entry.verdict for entry in scan_paths(f"{server.url}/pytorch_model.bin")] == ["safe"]
    assert {path for path, _ in server.requests} == {"/pytorch_model.bin"}


def test_work_that_did_not_say_what_it_fetches_is_made_to(server, monkeypatch):
    monkeypatch.setattr(fetching, "ALLOWANCE", 1 << 20)
    job, sizes = jobs.Job(), []
    job.before_fetching = lambda size: (sizes.append(size), job.cancel())
    with pytest.raises(jobs.Cancelled):
        job.run(lambda: parse_typed(server.file).open_blob().read(0, 6_000_000))
    assert sizes[0] > 6e6 and server.sent < 1e6


def test_a_changed_file_is_refused(server):
    model = open_checkpoint(server.file)
    os.utime(server.repository / "model.safetensors", (1, 1))
    with pytest.raises(TensorloupeError, match="changed"):
        model.tensors["layer.3.weight"].numpy()


def test_a_server_without_ranges_is_not_downloaded_from(server):
    server.has_ranges, before = False, fetching.total()
    with pytest.raises(TensorloupeError, match="ignores requests for a range"):
        open_checkpoint(server.file)
    assert fetching.total() == before


def test_retry_after_is_honoured(server):
    server.intercept = lambda _: (429, {"Retry-After": "1"}) if len(server.requests) == 1 else None
    start = time.monotonic()
    assert len(open_checkpoint(server.file).tensors) == 6
    assert time.monotonic() - start >= 1


def test_a_silent_server_times_out_and_can_be_cancelled(server, monkeypatch):
    server.delay, job = 30, jobs.Job()
    threading.Timer(0.1, job.cancel).start()
    with pytest.raises(jobs.Cancelled):
        job.run(lambda: open_checkpoint(server.file))
    monkeypatch.setattr(client, "TIMEOUT", 0.05)
    with pytest.raises(TensorloupeError, match="silent"):
        open_checkpoint(server.file)


def test_an_index_leads_nowhere_but_into_its_folder(server):
    names = shard(server.folder / "sharded", 2)
    names |= {"a": server.file, "b": "../me/model/model.safetensors", "c": "/me/model/model.safetensors"}
    (server.folder / "sharded/model.safetensors.index.json").write_text(json.dumps({"weight_map": names}))
    model = open_checkpoint(f"{server.url}/sharded/model.safetensors.index.json")
    assert list(model.tensors) == ["w.0", "w.1"] and len(model.problems) == 3
    assert not [path for path, _ in server.requests if "/me/" in path or not path.startswith("/sharded/")]


def test_a_verdict_that_needs_a_download_is_unverified(server, monkeypatch):
    monkeypatch.setattr(fetching, "ALLOWANCE", 1 << 20)
    (server.folder / "m.safetensors.gz").write_bytes(
        gzip.compress((server.repository / "model.safetensors").read_bytes(), 1)
    )
    [entry] = scan_paths(f"{server.url}/m.safetensors.gz")
    assert entry.verdict == "unverified" and "not fetched" in entry.findings[0].reason


def test_a_repository_is_pinned_and_its_verdict_covers_every_file(server):
    assert open_checkpoint("hf://me/model").config == {"n_head": 12}
    assert all(f"/resolve/{COMMIT}/" in path for path, _ in server.requests[1:])
    assert [entry.verdict for entry in scan_paths("hf://me/model")] == ["safe"]
    (server.repository / "pytorch_model.bin").write_bytes(b"\x80\x02cos\nsystem\nX\x04\0\0\0true\x85R.")
    assert [entry.verdict for entry in scan_paths("hf://me/model")] == ["dangerous"]


def test_shards_are_read_side_by_side(server):
    shard(server.folder / "me/sharded", 8)
    all_asked = threading.Barrier(8, timeout=10)
    server.intercept = lambda path: "-of-" in path and all_asked.wait() and None
    assert len(open_checkpoint("hf://me/sharded").tensors) == 8


def test_the_shapes_that_quantised_layers_state_are_read_side_by_side(server):
    stored = {}
    for number in range(4):
        stored[f"layers.{number}.weight_packed"] = np.zeros((512, 128), "i4")
        stored[f"layers.{number}.weight_scale"] = np.ones((512, 1), "f4")
        stored[f"layers.{number}.weight_shape"] = np.array([512, 1024], "i4")
    save_file(stored, server.folder / "packed.safetensors")
    checkpoint = open_checkpoint(f"{server.url}/packed.safetensors")
    all_asked = threading.Barrier(4, timeout=10)
    server.intercept = lambda path: all_asked.wait() and None
    server.requests.clear()
    assert {weight.shape for weight in checkpoint.weights.values()} == {(512, 1024)} and len(server.requests) == 4


def test_the_token_stays_with_the_hub_and_an_expired_redirect_is_renewed(server):
    with serving(server.folder) as store:
        signature = ["first"]
        server.intercept = lambda path: (
            path.endswith(".safetensors")
            and (302, {"Location": f"{store.url}/me/model/model.safetensors?{signature[0]}"})
        )
        store.intercept = lambda path: not path.endswith(signature[0]) and (403, {})
        model = open_checkpoint("hf://me/model")
        signature[0] = "second"
        assert np.array_equal(model.tensors["layer.3.weight"].numpy(), WEIGHTS["layer.3.weight"])
    assert all(headers["Authorization"] == "Bearer hf_made_up" for _, headers in server.requests)
    assert store.requests and "hf_made_up" not in str(store.requests)


def test_the_hubs_refusals_are_explained(server):
    with pytest.raises(TensorloupeError, match="no such repository"):
        open_checkpoint("hf://me/other")
    server.intercept = lambda path: "/resolve/" in path and (403, {"X-Error-Code": "GatedRepo"})
    with pytest.raises(TensorloupeError, match="gated"):
        open_checkpoint("hf://me/model")


def test_a_cached_model_opens_from_the_cache(server, monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(TensorloupeError, match="offline"):
        open_checkpoint("hf://me/model")
    assert not server.requests
    cached = tmp_path / "cache/models--me--model"
    shutil.copytree(server.repository, cached / "snapshots" / COMMIT)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(COMMIT)
    for is_offline in (False, True):
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", is_offline)
        server.requests.clear()
        tensor = open_checkpoint("hf://me/model").tensors["layer.3.weight"]
        assert np.array_equal(tensor.numpy(), WEIGHTS["layer.3.weight"])
        assert not [path for path, _ in server.requests if is_offline or "safetensors" in path]
    [entry] = scan_paths("hf://me/model")
    assert "out of reach" in entry.not_inspected[0]


def test_an_address_that_was_pasted_with_a_space_is_still_an_address():
    assert as_location(" https://example.invalid/m.pt?sig=secret ").is_remote
