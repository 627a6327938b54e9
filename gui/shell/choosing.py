"""The ways in which the File menu and the welcome page ask for something to open."""

from pathlib import Path

from PySide6 import QtWidgets  # Its dialogs' classes are made when they are first named, and not at the launch.
from PySide6.QtWidgets import QWidget

from tensorloupe.engine.api.core import cache_folder
from tensorloupe.gui.widgets import dialogs
from tensorloupe.gui.workspace import Shell


def files(parent: QWidget, shell: Shell) -> None:
    names, _ = QtWidgets.QFileDialog.getOpenFileNames(parent, "Open Models", dialogs.last_folder())
    if names:
        shell.open([Path(name) for name in names])


def folder(parent: QWidget, shell: Shell) -> None:
    if name := QtWidgets.QFileDialog.getExistingDirectory(parent, "Open a Folder", dialogs.last_folder()):
        shell.open([Path(name)])


def address(parent: QWidget, shell: Shell) -> None:
    from tensorloupe.gui.widgets.address_dialog import AddressDialog

    AddressDialog(parent.window(), lambda location: shell.open([location])).open()


def sample(shell: Shell) -> None:
    def write() -> Path:
        from tensorloupe.engine.api.sample import write_sample

        return write_sample(cache_folder() / "sample-vit")

    shell.worker.submit("write", write, lambda path: shell.open([path]))
