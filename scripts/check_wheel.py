"""Build the wheel, install it outside the checkout, and do the main job with it in the window, without torch."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PACKAGES = ("engine", "gui", "resources")
HOMES = ("XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA")
MAIN_JOB = f"""
import pathlib, runpy, sys
from tensorloupe import engine

assert pathlib.Path(engine.__file__).is_relative_to(pathlib.Path.cwd().resolve())
sys.modules["torch"] = None
runpy.run_path({str(Path(__file__).resolve().with_name("check_window.py"))!r})
"""

with tempfile.TemporaryDirectory() as name:
    source, site = Path(name, "source"), Path(name, "site").resolve()
    for package in PACKAGES:
        shutil.copytree(package, source / package, ignore=shutil.ignore_patterns("__pycache__"))
    files = [path.relative_to(source) for path in source.rglob("*") if path.is_file()]
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(file, source)
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, source], check=True)
    if missing := [str(file) for file in files if not (site / "tensorloupe" / file).exists()]:
        sys.exit(f"The wheel lacks {', '.join(missing)}")
    environment = os.environ | dict.fromkeys(HOMES, name)
    subprocess.run([sys.executable, "-c", MAIN_JOB], cwd=site, env=environment, check=True)
    print(f"The wheel has all {len(files)} files, and does the main job.")
