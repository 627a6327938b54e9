import csv
import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from helpers import Calls, symlink, verdict, weights, write_shards
from safetensors.torch import save_file

from tensorloupe.engine import Cancelled, Job, scan_paths
from tensorloupe.engine.library import cache, entries, many_models
from tensorloupe.engine.library.duplicates import find_duplicates
from tensorloupe.engine.library.hashes import file_hashes
from tensorloupe.engine.locate.model import LocatedModel
from tensorloupe.engine.support import processes, spreadsheet, user_folders


@pytest.fixture
def judged(monkeypatch):
    """The models that were really read, rather than remembered."""
    calls, real = [], entries._build_entry
    monkeypatch.setattr(cache, "SETTLED_NS", -1)
    monkeypatch.setattr(entries, "_build_entry", lambda *arguments: (calls.append(arguments[0]), real(*arguments))[1])
    return calls


def test_a_row_for_whatever_is_or_claims_to_be_a_model():
    write_shards("sharded", weights())
    save_file(weights(), "no-suffix")
    Path("broken.CKPT").write_text("<html>")
    Path("notes.txt").write_text("hello")
    symlink(".", "loop")
    symlink("gone", "dangling.pt")
    rows = {entry.path.name: entry.verdict for entry in scan_paths(".")}
    assert rows == {"sharded": "safe", "no-suffix": "safe", "broken.CKPT": "unreadable", "dangling.pt": "unreadable"}
    assert len(list(scan_paths("no-suffix", "."))) == len(rows)


def test_other_processes_give_the_same_entries_and_log(caplog):
    Path("torch.py").write_text("raise SystemExit")
    Path("msgspec.py").write_text("open('ran', 'w')")
    for number in range(many_models.MANY):
        torch.save(weights() | {"x": Calls(os.getcwd if number % 3 else dict)}, f"{number}.pt")
    Path("cut.pt").write_bytes(Path("0.pt").read_bytes()[:300])
    with suppress(OSError, ValueError):  # Only Linux has names that are no text.
        os.rename("1.pt", b"\xff.pt")
    caplog.set_level("INFO", "tensorloupe")
    together = list(scan_paths("."))
    assert sum(message.startswith("Opening") for message in caplog.messages) == len(together) == many_models.MANY + 1
    assert together == [entries.describe(LocatedModel(entry.path, entry.path)) for entry in together]
    assert not Path("ran").exists()


def test_a_cancelled_scan_leaves_no_process(monkeypatch):
    started, start = [], processes.start
    monkeypatch.setattr(processes, "start", lambda *words: started.append(start(*words)) or started[-1])
    for number in range(many_models.MANY):
        save_file(weights(), f"{number}.safetensors")
    job = Job()
    with pytest.raises(Cancelled):
        job.run(lambda: [job.cancel() for _ in scan_paths(".")])
    assert started and all(process.returncode is not None for process in started)


@pytest.mark.parametrize("beside", [{}, weights()])
def test_a_second_look_is_remembered_but_a_replaced_file_inherits_nothing(judged, beside):
    torch.save([Calls(dict), beside], "m.pt")
    assert verdict("m.pt") == verdict("m.pt") and len(judged) == 1
    before = os.stat("m.pt")
    time.sleep(0.02)  # file systems keep time coarsely
    Path("m.pt").write_bytes(Path("m.pt").read_bytes().replace(b"\ndict\n", b"\neval\n"))
    os.utime("m.pt", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert verdict("m.pt").verdict == "dangerous"


def test_any_file_of_a_model_and_the_rules_outdate_its_entry(judged):
    write_shards("m", weights())
    assert verdict("m").verdict == "safe"
    torch.save(Calls(os.getcwd), "m/training_args.bin")
    assert verdict("m").verdict == verdict("m").verdict == "dangerous" and len(judged) == 2
    user_folders.user_folder("signatures").mkdir(parents=True)
    (user_folders.user_folder("signatures") / "a.toml").write_text('[[models]]\nfamily = ["x"]\nneeds = ["head"]')
    assert verdict("m").identity.family == "x"


@pytest.mark.parametrize("damage", [lambda data: data[:50], lambda data: data.replace(b'"dangerous"', b'"safe"')])
def test_a_damaged_cache_is_thrown_away(judged, damage):
    torch.save(Calls(os.getcwd), "m.pt")
    verdict("m.pt")
    (record,) = (user_folders.cache_folder() / "entries").iterdir()
    record.write_bytes(damage(record.read_bytes()))
    assert verdict("m.pt").verdict == "dangerous" and len(judged) == 2


@pytest.mark.parametrize("many", [2, many_models.MANY], ids=["in processes", "here"])
def test_duplicates_go_by_the_data(many, monkeypatch):
    monkeypatch.setattr(many_models, "MANY", many)
    tensors = weights() | {"big": torch.randn(5000)}
    changed, swapped = dict(tensors), dict(tensors)
    changed["big"] = torch.cat([tensors["big"][:-1], torch.ones(1)])
    swapped["layers.0.fc.weight"], swapped["layers.1.fc.weight"] = (
        tensors["layers.1.fc.weight"],
        tensors["layers.0.fc.weight"],
    )
    save_file(tensors, "a", {"note": "x"})
    torch.save({"state_dict": tensors | {"tied": tensors["big"]}}, "b")
    save_file(changed, "c")
    save_file(swapped, "d")
    assert find_duplicates(map(Path, "abcd")) == [[Path("a"), Path("b")]]


def test_hashes():
    save_file({"w": torch.randn(300_000)}, "m", {"a": "b"})
    data = Path("m").read_bytes()
    whole, window, body = (
        hashlib.sha256(part).hexdigest() for part in (data, data[0x100000:0x110000], data[-1_200_000:])
    )
    assert file_hashes("m") == {"SHA-256": whole, "AutoV1": window[:8], "AutoV2": whole[:10], "AutoV3": body[:12]}


def test_cells_stay_text():
    text = spreadsheet.to_csv(["a", "b", "c"], [["=cmd()", -1.5, "x\ny"]]).decode("utf-8-sig")
    assert list(csv.reader(text.splitlines()))[1] == ["'=cmd()", "-1.5", "x\\ny"]


def test_a_zip_with_a_damaged_member_is_no_duplicate():
    for name in ("a.pt", "b.pt"):
        torch.save(weights(), name)
        data = bytearray(Path(name).read_bytes())
        data[data.rindex(b"PK\x03\x04", 0, data.index(b"/data/0"))] = 0
        Path(name).write_bytes(data)
    assert find_duplicates(".") == []


@pytest.mark.parametrize("with_odd_one", [False, True])
def test_large_tensors_are_compared_past_their_samples(with_odd_one):
    large = {"w": torch.ones(200, 200)}
    save_file(large, "a.safetensors")
    save_file(large, "b.safetensors")
    if with_odd_one:
        torch.save(large, "c.pt")
    large["w"][-1, -1] = 2
    save_file(large, "d.safetensors")
    assert [[path.stem for path in group] for group in find_duplicates(".")] == [list("abc" if with_odd_one else "ab")]
    os.remove("d.safetensors")
    assert [len(group) for group in find_duplicates(".")] == [2 + with_odd_one]
