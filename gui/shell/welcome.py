"""The page that the window shows while nothing is open."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtGui import QKeySequence
from PySide6.QtWidgets import QLabel, QLayout, QWidget

from tensorloupe.engine.api.browsing import display_name
from tensorloupe.engine.api.core import DiskPath
from tensorloupe.gui.services import settings
from tensorloupe.gui.widgets import icons
from tensorloupe.gui.widgets.controls import button
from tensorloupe.gui.widgets.labels import Label, cell_text, tooltip
from tensorloupe.gui.widgets.layouts import STRETCH, Panel, column, row

SHORTCUTS = {"Ctrl+O": "open", "Ctrl+F": "filter", "Ctrl+E": "export", "Ctrl+W": "close"}
RECENT_SHOWN = 4


class Welcome(Panel):
    """A drop zone, with buttons that open models and links to the recent ones."""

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
        title = Label("Drop a checkpoint or a folder here", "hero")
        promise = Label(
            "See whether it is safe, what it is and what is inside. Nothing in a file is ever run.", "muted"
        )
        shortcuts = Label(_shortcuts_text(), "muted")
        for label in (logo, title, promise, shortcuts):
            label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        buttons = row(
            STRETCH,
            button("Open files…", open_files, "primary"),
            button("Open a folder…", open_folder),
            button("Try a sample model", open_sample),
            STRETCH,
            margins=(0, 14, 0, 14),
        )
        recent = _recent_links(open_paths)
        contents = column(STRETCH, logo, title, promise, buttons, recent, STRETCH, shortcuts, margins=24, spacing=10)
        self.setLayout(column(Panel("dropZone", contents), margins=28))


def _shortcuts_text() -> str:
    native = QKeySequence.SequenceFormat.NativeText
    return "      ".join(f"{QKeySequence(keys).toString(native)}  {command}" for keys, command in SHORTCUTS.items())


def _recent_links(open_paths: Callable[[list[Path]], None]) -> QLayout:
    """Return a centred row of links to the models that were opened last."""
    widgets: list[QWidget] = []
    for path in settings.recent()[:RECENT_SHOWN]:
        name = cell_text(display_name(DiskPath(path)))[:32].replace("&", "&&")
        link = button(name, partial(open_paths, [path]), "link")
        link.setToolTip(tooltip(str(path)))
        widgets.append(link)
    if widgets:
        widgets.insert(0, Label("Recent", "muted"))
    return row(STRETCH, *widgets, STRETCH)
