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

RESOURCES = files("tensorloupe.resources")
PROGRAM_ID = "Tensorloupe.Model"


def add() -> Path:
    """Add the launcher for this user, and return its path."""
    return _add_on_windows() if sys.platform == "win32" else _add_on_linux()


def _add_on_windows() -> Path:
    """Make a shortcut in the Start menu, and offer the program for each suffix without becoming its default."""
    program = Path(sysconfig.get_path("scripts"), "tensorloupe.exe")
    if not program.exists():  # It was installed for this user alone.
        program = Path(sysconfig.get_path("scripts", "nt_user"), program.name)
    if not program.exists():
        raise FileNotFoundError(errno.ENOENT, "The program is not installed here", str(program))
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


def _add_on_linux() -> Path:
    """Install the desktop entry, the MIME types and the icon for this user, and return the entry's path."""
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    entry = data / "applications/tensorloupe.desktop"
    python = _escaped_for_exec(sys.executable)
    sources = {
        entry: "desktop/tensorloupe.desktop",
        data / "mime/packages/tensorloupe.xml": "desktop/tensorloupe.xml",
        data / "icons/hicolor/scalable/apps/tensorloupe.svg": "icons/tensorloupe.svg",
    }
    for path, source in sources.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text((RESOURCES / source).read_text("utf-8").replace("PYTHON", python), "utf-8")
    for tool, folder in (("update-mime-database", data / "mime"), ("update-desktop-database", entry.parent)):
        if shutil.which(tool):
            subprocess.run([tool, folder], capture_output=True, check=False)
    return entry


def _escaped_for_exec(argument: str) -> str:
    """Escape an argument for use between double quotes in a desktop entry's `Exec` key."""
    quoted = re.sub(r'(["`$\\])', r"\\\1", argument)
    # The file format then has its own escapes, for backslashes and for field codes such as %F.
    return quoted.replace("\\", "\\\\").replace("%", "%%")
