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
    kinds: str,
    content: Callable[[str], Iterable[bytes | bytearray]],
    title: str = "Save",
) -> Path | None:
    """`content` runs on the worker, and is given the suffix that was chosen. Returns where it will be saved."""
    if path := dialogs.save_path(parent, title, name, kinds):

        def save() -> None:
            from tensorloupe.engine.api.saving import staging

            staging.save(path, content(path.suffix.lower()), force=True)  # the dialog has asked

        worker.submit("write", save, lambda _: worker.succeeded.emit(f"Saved {path}"))
    return path
