"""The empty window."""

from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtGui import QKeySequence
from PySide6.QtWidgets import QLabel

from tensorloupe.engine.api.browsing import display_name
from tensorloupe.engine.api.core import DiskPath
from tensorloupe.gui.services import settings
from tensorloupe.gui.widgets import icons
from tensorloupe.gui.widgets.controls import button
from tensorloupe.gui.widgets.labels import Label, cell_text, tooltip
from tensorloupe.gui.widgets.layouts import STRETCH, Panel, column, row

SHORTCUTS = {"Ctrl+O": "open", "Ctrl+F": "filter", "Ctrl+E": "export", "Ctrl+W": "close"}


class Welcome(Panel):
    def __init__(
        self,
        open_files: Callable[[], None],
        open_folder: Callable[[], None],
        open_sample: Callable[[], None],
        open_paths: Callable[[list[Path]], None],
    ) -> None:
        super().__init__()
        logo = QLabel(pixmap=icons.pixmap("tensorloupe", 88))
        logo.setContentsMargins(0, 0, 0, 8)
        native = QKeySequence.SequenceFormat.NativeText
        keys = "      ".join(f"{QKeySequence(key).toString(native)}  {what}" for key, what in SHORTCUTS.items())
        texts = [
            logo,
            Label("Drop a checkpoint or a folder here", "hero"),
            Label("See whether it is safe, what it is and what is inside. Nothing in a file is ever run.", "muted"),
        ]
        hints = Label(keys, "muted")
        for text in (*texts, hints):
            text.setAlignment(Qt.AlignmentFlag.AlignCenter)
        buttons = (button("Open files…", open_files, "primary"), button("Open a folder…", open_folder))
        actions = row(STRETCH, *buttons, button("Try a sample model", open_sample), STRETCH, margins=(0, 14, 0, 14))
        recent = []
        for path in settings.recent()[:4]:
            name = cell_text(display_name(DiskPath(path)))[:32].replace("&", "&&")
            recent.append(button(name, lambda path=path: open_paths([path]), "link"))  # type: ignore[misc]
            recent[-1].setToolTip(tooltip(str(path)))
        again = row(STRETCH, *([Label("Recent", "muted"), *recent] if recent else []), STRETCH)
        self.zone = Panel("dropZone", column(STRETCH, *texts, actions, again, STRETCH, hints, margins=24, spacing=10))
        self.setLayout(column(self.zone, margins=28))
