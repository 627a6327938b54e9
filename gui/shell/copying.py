"""File ▸ Copy Model To: copying a model with all its files."""

from pathlib import Path
from typing import TYPE_CHECKING

from PySide6 import QtWidgets  # Its dialogs' classes are made when they are first named, and not at the launch.
from PySide6.QtWidgets import QWidget

from tensorloupe.engine.api.core import AlreadyExists, Checkpoint, TensorloupeError
from tensorloupe.gui.services.worker import Stopped, Worker
from tensorloupe.gui.widgets import dialogs

if TYPE_CHECKING:
    from tensorloupe.engine.api.saving import Copied


def ask_and_copy(parent: QWidget, worker: Worker, checkpoint: Checkpoint) -> None:
    """Ask for a folder, and copy a model there."""
    if folder := QtWidgets.QFileDialog.getExistingDirectory(parent, "Copy the Model To", dialogs.last_folder()):
        _copy(parent, worker, checkpoint, Path(folder), force=False)


def _copy(parent: QWidget, worker: Worker, checkpoint: Checkpoint, folder: Path, force: bool) -> None:
    """Copy a model. Ask before anything is replaced, and afterwards say which files stayed behind."""

    def work() -> "Copied":
        from tensorloupe.engine.api.saving import copy_checkpoint

        return copy_checkpoint(checkpoint, folder, force=force)

    def on_done(copied: "Copied") -> None:
        worker.succeeded.emit(f"Copied to {folder}")
        if copied.notes:
            dialogs.inform(parent, f"Copied to {folder}", copied.notes)

    def on_error(error: TensorloupeError) -> None:
        if isinstance(error, AlreadyExists):
            dialogs.confirm_replacing(parent, folder, lambda: _copy(parent, worker, checkpoint, folder, force=True))
        elif not isinstance(error, Stopped):
            dialogs.warn(parent, str(error))

    worker.submit("write", work, on_done, on_error)
