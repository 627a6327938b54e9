"""What a listing may import. Imports are most of its time, so a new one has to be worth adding here."""

import subprocess
import sys

import pytest
import torch
from helpers import weights
from safetensors.torch import save_file

PROGRAM = """
import os, sys
from tensorloupe.engine import cli

os._exit = lambda status: None
before = set(sys.modules)
cli.main()
print(*set(sys.modules) - before, file=sys.stderr)
"""
MOST_MODULES = {"safetensors": 118, "torch": 133}
SLOW_STANDARD_MODULES = {"dataclasses", "hashlib", "inspect", "json", "logging", "shutil", "subprocess", "tomllib"}
SLOW_STANDARD_MODULES |= {"tempfile", "textwrap"}
PACKAGES = {"cli", "core", "locate", "places", "probes", "readers", "support", "weights"}
SHARED_READERS = {"common", "containers", "format", "formats", "pickles", "ranks", "registry"}


def imported_by_listing():
    for _ in range(2):  # The first run fills the cache folder.
        done = subprocess.run([sys.executable, "-c", PROGRAM, "info", "m"], capture_output=True, text=True, check=True)
    assert "tensors" in done.stdout
    return done.stderr.split()


def below(package, modules):
    return {name.removeprefix(f"{package}.").partition(".")[0] for name in modules if name.startswith(f"{package}.")}


@pytest.mark.parametrize(("reader", "save"), [("safetensors", save_file), ("torch", torch.save)])
def test_a_listing_imports_only_what_it_needs(reader, save):
    save(weights(), "m")
    modules = imported_by_listing()
    top_level = {name.partition(".")[0] for name in modules}
    libraries = {"tensorloupe", "msgspec"} | (set() if sys.platform == "linux" else {"platformdirs"})
    assert top_level - sys.stdlib_module_names == libraries
    assert sys.platform != "linux" or not top_level & SLOW_STANDARD_MODULES
    assert below("tensorloupe.engine", modules) <= PACKAGES
    assert below("tensorloupe.engine.readers", modules) - SHARED_READERS == {reader}
    assert sum(name.startswith("tensorloupe") for name in modules) <= MOST_MODULES[reader]
