"""The page that the window shows while nothing is open."""

from collections.abc import Callable, Mapping
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLabel, QLayout, QWidget

from tensorloupe.engine.api.browsing import display_name, existing_stores
from tensorloupe.engine.api.core import Location
from tensorloupe.gui.services import settings
from tensorloupe.gui.services.worker import Channel
from tensorloupe.gui.shell import choosing
from tensorloupe.gui.shell.shortcuts import shortcut_text
from tensorloupe.gui.widgets import icons
from tensorloupe.gui.widgets.controls import button
from tensorloupe.gui.widgets.labels import Label, cell_text, tooltip
from tensorloupe.gui.widgets.layouts import STRETCH, Panel, column, row
from tensorloupe.gui.workspace import Shell

SHORTCUTS = {"Ctrl+O": "open", "Ctrl+K": "find a command", "Ctrl+E": "export", "Ctrl+W": "close"}
RECENT_SHOWN = 4


class Welcome(Panel):
    """A drop zone, with buttons that open models and links to the recent ones and to this machine's stores."""

    def __init__(self, shell: Shell) -> None:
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
            button("Open files…", partial(choosing.files, self, shell), "primary"),
            button("Open a folder…", partial(choosing.folder, self, shell)),
            button("Open an address…", partial(choosing.address, self, shell)),
            button("Try a sample model", partial(choosing.sample, shell)),
            STRETCH,
            margins=(0, 14, 0, 14),
        )
        recent = _recent_links(shell.open)
        self.stores = column()
        contents = column(
            STRETCH, logo, title, promise, buttons, recent, self.stores, STRETCH, shortcuts, margins=24, spacing=10
        )
        self.setLayout(column(Panel("dropZone", contents), margins=28))
        Channel(shell.worker, "watch", self).submit(existing_stores, partial(self._show_stores, shell.open))

    def _show_stores(self, open_paths: Callable[[list[Location]], None], stores: Mapping[str, Location]) -> None:
        self.stores.addLayout(_links("On this computer", list(stores.items()), open_paths))


def _shortcuts_text() -> str:
    return "      ".join(f"{shortcut_text(keys)}  {command}" for keys, command in SHORTCUTS.items())


def _recent_links(open_paths: Callable[[list[Location]], None]) -> QLayout:
    """Return a centred row of links to the models that were opened last."""
    recent = [(display_name(path), path) for path in settings.recent()[:RECENT_SHOWN]]
    return _links("Recent", recent, open_paths)


def _links(caption: str, named: list[tuple[str, Location]], open_paths: Callable[[list[Location]], None]) -> QLayout:
    widgets: list[QWidget] = []
    for name, path in named:
        link = button(cell_text(name)[:32].replace("&", "&&"), partial(open_paths, [path]), "link")
        link.setToolTip(tooltip(str(path)))
        widgets.append(link)
    if widgets:
        widgets.insert(0, Label(caption, "muted"))
    return row(STRETCH, *widgets, STRETCH)
