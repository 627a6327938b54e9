import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

os.environ["QT_QPA_PLATFORM"] = "offscreen"
if sys.platform == "win32":  # There, that platform finds no font by itself.
    os.environ.setdefault("QT_QPA_FONTDIR", os.path.expandvars(r"%WINDIR%\Fonts"))
# All tests share their compiled kernels, or each would wait for the compiler.
os.environ.setdefault("TENSORLOUPE_KERNEL_CACHE", str(Path(__file__).parents[1] / ".pytest_cache" / "kernels"))


@pytest.fixture(autouse=True)
def scratch(tmp_path, tmp_path_factory, monkeypatch):
    """Each test has its own working folder, settings and cache."""
    monkeypatch.chdir(tmp_path)
    home = tmp_path_factory.mktemp("home")
    for variable in ("XDG_CONFIG_HOME", "XDG_CACHE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
        monkeypatch.setenv(variable, str(home / variable))


@pytest.fixture
def trashed(tmp_path_factory, monkeypatch):
    """Give the test a trash of its own, and return a function that lists the names in it."""
    home = tmp_path_factory.mktemp("owner")
    if sys.platform != "linux":  # There the trash cannot be redirected, so a folder stands in for it.
        library = "send2trash.win.modern" if sys.platform == "win32" else "send2trash"
        monkeypatch.setattr(f"{library}.send2trash", lambda path: shutil.move(path, tempfile.mkdtemp(dir=home)))
        return lambda: sorted(path.name for path in home.glob("*/*"))
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("XDG_DATA_HOME", str(home / "data"))
    (home / "data").mkdir()
    monkeypatch.setitem(sys.modules, "gi", None)  # GLib would remember the first home that it saw.
    for name in [name for name in sys.modules if name.startswith("send2trash")]:  # It reads these as it is imported.
        del sys.modules[name]
    return lambda: sorted(path.name for path in home.glob("data/Trash/files/*"))


@pytest.fixture
def toy_model(tmp_path_factory, monkeypatch):
    """Install the toy format through its entry point, and write `m.toy`, which holds `weights()`."""
    from helpers import weights, write_files

    from tensorloupe.engine.readers import registry

    site = tmp_path_factory.mktemp("site")
    package = {
        "METADATA": "Name: toy\nVersion: 1\n",
        "entry_points.txt": "[tensorloupe.formats]\ntoy = toy_format:Toy\n",
    }
    write_files(site / "toy-1.dist-info", package)
    monkeypatch.syspath_prepend(site)
    header = json.dumps({"maker": "Toy Works", "shapes": {name: tensor.shape for name, tensor in weights().items()}})
    values = b"".join(tensor.numpy().tobytes() for tensor in weights().values())
    write_files(".", {"m.toy": header.encode() + b"\n" + values + b"TOY!"})
    registry.added_formats.cache_clear()
    yield "m.toy"
    registry.added_formats.cache_clear()
