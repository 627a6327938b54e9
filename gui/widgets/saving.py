"""Saving what a view shows to a file that the user names."""

from collections.abc import Callable, Iterable
from pathlib import Path

from PySide6.QtWidgets import QWidget

from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets import dialogs


def ask_and_save(
    parent: QWidget,
    worker: Worker,
    name: str,
    file_types: str,
    content: Callable[[str], Iterable[bytes | bytearray]],
    title: str = "Save",
) -> Path | None:
    """Ask for a file name, and write the file on the worker.

    Args:
        parent: The widget that the dialog belongs to.
        worker: The window's worker.
        name: The file name to suggest.
        file_types: The dialog's filter, such as `PNG image (*.png);;SVG drawing (*.svg)`.
        content: Runs on the worker. It is given the chosen suffix, and returns the file's bytes in pieces.
        title: The dialog's title.

    Returns:
        The path that will be written, or None if the user cancelled.
    """
    path = dialogs.save_path(parent, title, name, file_types)
    if path is None:
        return None

    def save() -> None:
        from tensorloupe.engine.api.saving import staging

        staging.save(path, content(path.suffix.lower()), force=True)  # The dialog has asked about replacing.

    worker.submit("write", save, lambda _: worker.succeeded.emit(f"Saved {path}"))
    return path
