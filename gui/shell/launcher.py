"""`tensorloupe --add-launcher`: an entry in the menu of Linux or Windows, and under "Open with" for model files."""

import errno
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from importlib.resources import files
from pathlib import Path

from PySide6.QtCore import QFile, QSettings, QStandardPaths

from tensorloupe.engine.api.core import TensorloupeError, from_os

RESOURCES = files("tensorloupe.resources")
PROGRAM_ID = "Tensorloupe.Model"
IS_APPLICATION = getattr(sys, "frozen", False)  # This is true in what `make app` builds.


def add() -> Path:
    """Add the launcher for this user, and return its path."""
    if sys.platform == "darwin":
        raise TensorloupeError("There is no launcher for macOS.", "Start tensorloupe from a terminal.")
    try:
        return _add_on_windows() if sys.platform == "win32" else _add_on_linux()
    except OSError as error:
        raise from_os(error, error.filename) from error


def _add_on_windows() -> Path:
    """Make a shortcut in the Start menu, and offer the program for each suffix without becoming its default."""
    program = _program_on_windows()
    menu = QStandardPaths.writableLocation(QStandardPaths.StandardLocation.ApplicationsLocation)
    shortcut = Path(menu, "Tensorloupe.lnk")
    shortcut.unlink(missing_ok=True)
    if not QFile.link(str(program), str(shortcut)):
        raise PermissionError(errno.EACCES, "The shortcut cannot be made", str(shortcut))
    classes = QSettings(r"HKEY_CURRENT_USER\Software\Classes", QSettings.Format.NativeFormat)
    classes.setValue(f"{PROGRAM_ID}/Default", "Model checkpoint")
    classes.setValue(f"{PROGRAM_ID}/Application/ApplicationName", "Tensorloupe")
    classes.setValue(f"{PROGRAM_ID}/shell/open/command/Default", f'"{program}" "%1"')
    for suffix in re.findall(r'pattern="\*(\.\w+)"', (RESOURCES / "desktop/tensorloupe.xml").read_text("utf-8")):
        classes.setValue(f"{suffix}/OpenWithProgids/{PROGRAM_ID}", "")
    classes.sync()
    return shortcut


def _program_on_windows() -> Path:
    """Return the `tensorloupe.exe` of the application, of this environment, or of an installation for one user."""
    if IS_APPLICATION:
        return Path(sys.executable).with_name("tensorloupe.exe")
    candidates = [Path(sysconfig.get_path("scripts", scheme), "tensorloupe.exe") for scheme in ("nt", "nt_user")]
    if program := next(filter(Path.exists, candidates), None):
        return program
    raise FileNotFoundError(errno.ENOENT, "The program is not installed here", str(candidates[0]))


def _command_on_linux() -> str:
    """Return the start of the desktop entry's `Exec` key."""
    if IS_APPLICATION:
        return _quoted_for_exec(str(Path(sys.executable).with_name("tensorloupe")))
    # -P keeps the folder of a downloaded model off Python's import path.
    return f"{_quoted_for_exec(sys.executable)} -P -m tensorloupe.gui"


def _add_on_linux() -> Path:
    """Install the desktop entry, the MIME types and the icon for this user, and return the entry's path."""
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    entry = data / "applications/tensorloupe.desktop"
    sources = {
        entry: "desktop/tensorloupe.desktop",
        data / "mime/packages/tensorloupe.xml": "desktop/tensorloupe.xml",
        data / "icons/hicolor/scalable/apps/tensorloupe.svg": "icons/tensorloupe.svg",
    }
    for path, source in sources.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text((RESOURCES / source).read_text("utf-8").replace("COMMAND", _command_on_linux()), "utf-8")
    for tool, folder in (("update-mime-database", data / "mime"), ("update-desktop-database", entry.parent)):
        if shutil.which(tool):
            subprocess.run([tool, folder], capture_output=True, check=False)
    return entry


def _quoted_for_exec(argument: str) -> str:
    """Quote an argument for a desktop entry's `Exec` key."""
    quoted = re.sub(r'(["`$\\])', r"\\\1", argument)
    # The file format then has its own escapes, for backslashes and for field codes such as %F.
    return '"' + quoted.replace("\\", "\\\\").replace("%", "%%") + '"'
