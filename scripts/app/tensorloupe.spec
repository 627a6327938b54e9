"""PyInstaller's recipe for the application: three programs in one folder, which share their libraries."""

import sys
import sysconfig
from importlib.metadata import distributions
from pathlib import Path

from PyInstaller.utils.hooks import collect_data_files, collect_submodules, copy_metadata

from tensorloupe import resources
from tensorloupe.gui.services.importing import QT_MODULES

SCRIPTS = Path(SPECPATH).parent
PACKAGES = ("tensorloupe.engine", "tensorloupe.gui", "tensorloupe.resources")
BUILD_TOOLS = {"pip", "setuptools", "altgraph", "pefile", "pyinstaller", "pyinstaller-hooks-contrib"}


def windows_icon():
    from PySide6.QtGui import QImage, QPainter
    from PySide6.QtSvg import QSvgRenderer

    image = QImage(256, 256, QImage.Format.Format_ARGB32)
    image.fill(0)
    with QPainter(image) as painter:
        QSvgRenderer(str(resources.FOLDER / "icons/tensorloupe.svg")).render(painter)
    path = str(Path(workpath, "tensorloupe.ico"))
    image.save(path)
    return path


# These are imported by name, so no analysis would find them.
hidden = [module for package in PACKAGES for module in collect_submodules(package, on_error="raise")]
hidden += [f"PySide6.{module}" for module in QT_MODULES] + ["ml_dtypes", "numba", "check_window"]
hidden += collect_submodules("huggingface_hub", lambda name: name.count(".") < 2)
data = [file for package in PACKAGES for file in collect_data_files(package)]
# A package's metadata holds its licence.
data += [file for each in distributions() if each.name not in BUILD_TOOLS for file in copy_metadata(each.name)]

# Several of Windows' wheels bring the same DLL. An analysis keeps only one copy, but each package looks for its own.
libraries = [(str(path), path.parent.name) for path in Path(sysconfig.get_path("platlib")).glob("*.libs/*.dll")]

analysis = Analysis(
    [str(SCRIPTS / "app/start.py")],
    pathex=[str(SCRIPTS)],
    hiddenimports=hidden,
    datas=data,
    binaries=libraries,
    excludes=["tkinter", "setuptools", "pip", "pywin", "win32ui"],
    noarchive=True,  # Otherwise each program would hold its own copy of every module.
    # The keys of the caches of kernels and of verdicts are made from these sources.
    module_collection_mode=dict.fromkeys(("tensorloupe", "picklescan", "numba._version"), "py"),
)
icon = windows_icon() if sys.platform == "win32" else None
archive = PYZ(analysis.pure)
programs = [
    EXE(archive, analysis.scripts, name=name, console=name != "tensorloupe", icon=icon, exclude_binaries=True)
    for name in ("tensorloupe", "tensorloupe-cli", "tensorloupe-helper")
]
COLLECT(*programs, analysis.binaries, analysis.datas, name="tensorloupe")
