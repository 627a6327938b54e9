"""`tensorloupe --add-launcher`: an entry in a Linux desktop's menu, and under "Open with" for model files."""

import os
import re
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

RESOURCES = files("tensorloupe.resources")


def add() -> Path:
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
