"""Saving what a view shows to a file that the user names."""

from collections.abc import Callable, Iterable

from PySide6.QtWidgets import QWidget

from tensorloupe.gui import dialogs
from tensorloupe.gui.worker import Worker


def ask_and_save(
    parent: QWidget, worker: Worker, name: str, kinds: str, content: Callable[[str], Iterable[bytes | bytearray]]
) -> None:
    """`content` runs on the worker, and is given the suffix that was chosen."""
    if path := dialogs.save_path(parent, "Save", name, kinds):

        def save() -> None:
            from tensorloupe.engine.export import staging

            staging.save(path, content(path.suffix.lower()), force=True)  # the dialog has asked

        worker.submit("write", save, lambda _: worker.succeeded.emit(f"Saved {path}"))
