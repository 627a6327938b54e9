"""Every command works on every format where torch cannot be imported, in helper processes too."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import samples
from helpers import weights
from safetensors.torch import save_file

from tensorloupe.engine.library import many_models

RUN_COMMANDS = """
import json, sys
from tensorloupe.engine.cli import run
for arguments, statuses in json.load(sys.stdin):
    assert run(arguments) in statuses, arguments
"""


@pytest.fixture
def without_torch(tmp_path_factory, monkeypatch):
    """Return a function that runs a program in a Python that finds no torch, and returns its output."""
    site = tmp_path_factory.mktemp("site")
    (site / "sitecustomize.py").write_text("import sys\nsys.modules['torch'] = None")
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)

    def run(program, given=None):
        command = [sys.executable, "-X", "utf8", "-c", program]
        done = subprocess.run(command, input=json.dumps(given), capture_output=True, encoding="utf-8")
        assert done.returncode == 0 and "torch halted" not in done.stdout + done.stderr, done.stderr
        return done.stdout + done.stderr

    return run


def test_every_command(without_torch):
    commands = []
    Path("zoo").mkdir()
    for name, write in (samples.WRITERS | samples.WRAPPERS).items():
        write(Path("zoo", name))
        commands += [([command, f"zoo/{name}"], (0, 1)) for command in ("info", "stats")]
        # Some of the samples have no graph, or hold what safetensors cannot. A want of torch would raise.
        commands += [(["graph", f"zoo/{name}"], (0, 1, 2)), (["convert", f"zoo/{name}", f"out/{name}"], (0, 2))]
    assert len(os.listdir("zoo")) >= many_models.MANY
    for seed, name in enumerate("ab"):
        save_file(weights(seed), name)
    lines = ["scan zoo", "diff a b", "track a b", "merge a b mean", "extract a b lora --rank 2", "recipes a"]
    lines += ["copy a copied", "convert a half.safetensors --dtype bfloat16 --verify"]
    without_torch(RUN_COMMANDS, commands + [(line.split(), (0, 1)) for line in lines])
    assert {"torch-zip", "torchscript", "torch-mobile"} <= set(os.listdir("out"))


def test_operators_are_checked_only_against_a_list(without_torch):
    samples.mobile("m.ptl")
    Path("few.txt").write_text("aten::relu")
    assert "not checked, since this installation has no torch" in without_torch(
        RUN_COMMANDS, [(["info", "m.ptl"], [0])]
    )
    assert "few.txt lacks" in without_torch(RUN_COMMANDS, [(["info", "m.ptl", "--operators", "few.txt"], [1])])
    program = """
from tensorloupe.engine import TensorloupeError, check_operators
try:
    check_operators("m.ptl")
except TensorloupeError as error:
    print(error)
"""
    assert "Check them against a list" in without_torch(program)
