import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import Calls, assert_same, load, weights
from safetensors.torch import save_file


def cli(*arguments, status=0):
    program = Path(sys.executable).with_name("tensorloupe-cli")
    done = subprocess.run([program, *arguments], capture_output=True, encoding="utf-8")
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done.stderr if status == 2 else json.loads(done.stdout) if "--json" in arguments else done.stdout


def test_info():
    torch.save({"state_dict": weights(), "loss": float("nan")}, "m.pt")
    info = cli("info", "m.pt", "--json", "--sha256")
    digest = hashlib.sha256(weights()["head.bias"].numpy().tobytes()).hexdigest()
    assert info["tensors"][-1] == {"name": "state_dict.head.bias", "dtype": "float32", "shape": [5], "sha256": digest}
    assert (info["format"], info["identity"]["kind"], info["values"]) == ("torch-zip", "unknown", {"loss": "nan"})
    assert all(name in cli("info", "m.pt") for name in weights())


def test_text_from_a_file_cannot_drive_the_terminal():
    save_file({"a\x1b[2J\u202e": torch.ones(1)}, "m", {"k\r": "\x9b1m"})
    assert all(line.isprintable() for line in cli("info", "m").split("\n"))


def test_scan():
    os.mkdir("zoo")
    torch.save(weights(), "zoo/good.pt")
    assert cli("scan", "zoo", "--json")[0]["verdict"] == "safe"
    torch.save(Calls(os.system, "touch ran"), "zoo/bad")
    assert "system('touch ran')" in cli("scan", "zoo", status=1)


def test_convert():
    save_file(weights(), "m")
    options = ("--rename", "^", "a.", "--rename", "^a", "b", "--drop", "embed")
    assert "b.head.bias" in cli("convert", "m", "out.safetensors", *options, "--dry-run") and os.listdir() == ["m"]
    assert cli("convert", "m", "out.safetensors", *options, "--json")["tensors"] == 4
    assert_same(load("out.safetensors"), {f"b.{name}": t for name, t in weights().items() if "embed" not in name})


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("info", "gone"), "gone"),
        (("scan", "gone"), "gone"),
        (("convert", "m", "o", "--rename", "(", ""), "not a regular expression"),
        (("convert", "m", "o", "--rename", "a", r"\9"), "replacement"),
        (("convert", "m", "o", "--recipe", "nope"), "vit-hf-to-libai"),
        (("convert", "m", "o", "--dtype", "int8"), "float16"),
        (("convert", "m", "o", "--max-shard-size", "big"), "5GB"),
        (("convert", "m", "m/o.safetensors"), str(Path("m/o.safetensors"))),
    ],
)
def test_one_plain_message(arguments, cause):
    save_file(weights(), "m")
    message = cli(*arguments, status=2)
    assert cause in message and message.count("\n") == 1


def test_stats_diff_and_hashes():
    save_file(weights(), "a")
    save_file(weights() | {"head.bias": torch.tensor([1, 0, torch.nan, 0, 3])}, "b")
    assert "Nothing looks wrong" in cli("stats", "a", "--histogram")
    row = next(row for row in cli("stats", "b", "--json", "--histogram", status=1)["tensors"] if row["nan"])
    assert (row["first_bad"], row["zeros"], sum(row["histogram"]["counts"])) == ([2], 2, 4)
    assert cli("diff", "a", "a") == "Same weights\n" and "1 NaN or Inf" in cli("diff", "a", "b", status=1)
    assert "under other names" in cli("diff", "a", "a", "--rename", "^", "x.", status=1)
    assert (
        cli("info", "a", "--hashes", "--json")["hashes"][0]["SHA-256"]
        == hashlib.sha256(Path("a").read_bytes()).hexdigest()
    )


def test_like_refuses_a_misfit():
    save_file(weights(), "target")
    save_file({f"module.{name}": tensor for name, tensor in weights().items()}, "m")
    assert "--rename" in cli("convert", "m", "out.safetensors", "--like", "target", status=2)
    assert not Path("out.safetensors").exists()
    cli("convert", "m", "out.safetensors", "--like", "target", "--rename", r"^module\.", "")


def test_diff_writes_a_recipe_but_never_over_a_model():
    renamed = {f"net.{name}": tensor for name, tensor in weights().items()}
    save_file(weights(), "a")
    save_file(renamed | {"new": torch.rand(3)}, "b")
    assert cli("diff", "a", "b", "--write-recipe", "r.toml", "--json", status=1)["unexplained"] == ["new"]
    assert "own files" in cli("diff", "a", "b", "--write-recipe", "b", "--force", status=2)
    cli("convert", "a", "c.safetensors", "--recipe", "r.toml")
    assert_same(load("c.safetensors"), renamed)
