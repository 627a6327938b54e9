"""Build the wheel, install it outside the checkout, and do the main job with it, window included."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PACKAGES = ("engine", "gui", "resources")
MAIN_JOB = """
from pathlib import Path
from PySide6.QtWidgets import QApplication
from tensorloupe import engine
from tensorloupe.gui.widgets import theme
from tensorloupe.gui.shell.window import Window

assert Path(engine.__file__).is_relative_to(Path.cwd().resolve())
app = QApplication()
theme.apply()
window = Window()
window.show()
window.open_sample()
while window.worker.busy:
    app.processEvents()
plan = engine.remap_checkpoint(window.browser.document.checkpoint, "vit-hf-to-libai")
assert engine.export_checkpoint(plan, "out", verify=True).written
window.close()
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
    homes = dict.fromkeys(("XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME"), name)
    environment = os.environ | homes | {"QT_QPA_PLATFORM": "offscreen"}
    subprocess.run([sys.executable, "-c", MAIN_JOB], cwd=site, env=environment, check=True)
    print(f"The wheel has all {len(files)} files, and does the main job.")
