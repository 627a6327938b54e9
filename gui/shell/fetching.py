"""The window's part in work over the network: links that are dropped on it, and asking before a large fetch."""

from collections.abc import Iterable
from contextlib import suppress

from PySide6 import QtWidgets  # Its dialogs' classes are made when they are first named, and not at the launch.
from PySide6.QtCore import QMimeData
from PySide6.QtWidgets import QWidget

from tensorloupe.engine.api.core import DiskPath, Location, TensorloupeError, as_location
from tensorloupe.engine.api.text import size_text
from tensorloupe.gui.services.worker import FetchQuestion
from tensorloupe.gui.widgets import dialogs


def given_locations(parent: QWidget, arguments: Iterable[str]) -> list[Location]:
    """Return the locations of some paths and addresses, and report any address that is malformed."""
    locations = []
    for argument in arguments:
        try:
            locations.append(as_location(argument))
        except TensorloupeError as error:
            dialogs.warn(parent, str(error))
    return locations


def dropped_locations(data: QMimeData) -> list[Location]:
    """Return the files and the links in a drop. Some browsers give a link only as text."""
    if files := [url.toLocalFile() for url in data.urls() if url.isLocalFile()]:
        return [DiskPath(file) for file in files]
    links = [bytes(url.toEncoded().data()).decode() for url in data.urls()] or [data.text().strip()]
    with suppress(TensorloupeError):
        return [location for location in map(as_location, links) if location.is_remote]
    return []


def ask(parent: QWidget, question: FetchQuestion) -> None:
    """Ask whether some work may fetch what it needs."""
    size = size_text(question.size)
    text = f"This needs about {size} from the network. What is fetched is not kept, unless you export or copy it."
    box = dialogs.message_box(parent, "Fetch?", text, QtWidgets.QMessageBox.Icon.Question)
    fetch = box.addButton(f"Fetch {size}", QtWidgets.QMessageBox.ButtonRole.AcceptRole)
    box.addButton(QtWidgets.QMessageBox.StandardButton.Cancel)
    box.setDefaultButton(fetch)
    box.finished.connect(lambda _: question.answer(box.clickedButton() is fetch))
    box.open()
