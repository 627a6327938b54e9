"""The window's message boxes and its Save dialog."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from PySide6 import QtWidgets  # Its dialogs' classes are made when they are first named, and not at the launch.
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication, QWidget

from tensorloupe.engine.api.text import printable_lines, shorten
from tensorloupe.gui.services import settings
from tensorloupe.gui.widgets import icons
from tensorloupe.gui.widgets.labels import copy_text

NOTES_SHOWN = 8


def is_any_open() -> bool:
    """Return whether a menu or a modal dialog is open."""
    return bool(QApplication.activePopupWidget() or QApplication.activeModalWidget())


def last_folder() -> str:
    """Return the folder of the model that was opened last, where file dialogs start."""
    return next((str(path.parent) for path in settings.recent() if not path.is_remote), "")


def save_path(parent: QWidget, title: str, name: str, file_types: str) -> Path | None:
    """Ask where to save a file, suggesting `name`. Return None if the user cancels.

    `file_types` is the dialog's filter, such as `PNG image (*.png);;SVG drawing (*.svg)`.
    """
    safe_name = "".join(char if char.isalnum() or char in "._- " else "_" for char in name)[-150:]
    dialog = QtWidgets.QFileDialog(parent, title, str(Path(last_folder(), safe_name)), file_types)
    dialog.setAcceptMode(QtWidgets.QFileDialog.AcceptMode.AcceptSave)
    dialog.setDefaultSuffix(_last_suffix(name))
    dialog.filterSelected.connect(lambda file_type: dialog.setDefaultSuffix(_last_suffix(file_type)))
    chosen = dialog.selectedFiles() if dialog.exec() else []
    dialog.deleteLater()
    return Path(chosen[0]) if chosen else None


def _last_suffix(text: str) -> str:
    """Return `png` for `plot.png`, and for the filter `PNG image (*.png)`."""
    _, _, suffix = text.rpartition(".")
    return suffix.rstrip(")")


def message_box(parent: QWidget, title: str, text: str, icon: "QtWidgets.QMessageBox.Icon") -> "QtWidgets.QMessageBox":
    """Return a message box that shows plain text, and is deleted when it closes."""
    box = QtWidgets.QMessageBox(icon, title, printable_lines(text), parent=parent)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    return box


def warn(parent: QWidget, text: str) -> None:
    message_box(parent, "Tensorloupe", text, QtWidgets.QMessageBox.Icon.Warning).open()


def inform(parent: QWidget, headline: str, notes: Sequence[str]) -> None:
    """Show notes on a job that succeeded. Long lists are shortened, and given in full under Show Details."""
    brief = [shorten(note, 300) for note in notes[:NOTES_SHOWN]]
    box = message_box(parent, "Tensorloupe", "\n\n".join([headline, *brief]), QtWidgets.QMessageBox.Icon.Information)
    if brief != list(notes):
        box.setDetailedText(printable_lines("\n\n".join(notes)))
    box.open()


def confirm(parent: QWidget, question: str, verb: str, act: Callable[[], None]) -> None:
    """Ask before something is lost, and call `act` if the user presses the button with the verb."""
    box = message_box(parent, "Tensorloupe", question, QtWidgets.QMessageBox.Icon.Question)
    box.addButton(verb, QtWidgets.QMessageBox.ButtonRole.DestructiveRole).clicked.connect(lambda: act())
    box.setDefaultButton(box.addButton(QtWidgets.QMessageBox.StandardButton.Cancel))
    box.open()


def confirm_replacing(parent: QWidget, target: Path, replace: Callable[[], None]) -> None:
    """Ask whether to replace the model at `target`, and call `replace` if so."""
    confirm(parent, f"There is already a model at {target}. Replace it?", "Replace", replace)


def about(parent: QWidget) -> None:
    from importlib.metadata import version

    text = f"Tensorloupe {version('tensorloupe')}\n\nA browser for model checkpoints. Nothing in a file is ever run."
    box = message_box(parent, "About Tensorloupe", text, QtWidgets.QMessageBox.Icon.NoIcon)
    box.setIconPixmap(icons.pixmap("tensorloupe", 64))
    box.open()


def report_unexpected(parent: QWidget, error: BaseException) -> None:
    """Report a bug in Tensorloupe with its traceback, on standard error and in a message box."""
    import traceback

    details = "".join(traceback.format_exception(error))
    if sys.stderr:
        with suppress(OSError):
            sys.stderr.write(details)
    if not parent.findChild(QtWidgets.QMessageBox, "unexpected"):  # A bug in painting would otherwise open hundreds.
        text = "Something went wrong in Tensorloupe. You can go on working; please report it with the details."
        box = message_box(parent, "Unexpected Error", text, QtWidgets.QMessageBox.Icon.Warning)
        box.setObjectName("unexpected")
        box.setDetailedText(details)
        box.addButton("Copy the Details", QtWidgets.QMessageBox.ButtonRole.ActionRole).clicked.connect(
            lambda: copy_text(details)
        )
        box.setDefaultButton(box.addButton(QtWidgets.QMessageBox.StandardButton.Close))
        box.open()
