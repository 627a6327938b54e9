"""What a right click, or the menu key, offers on a tensor and on a file."""

from collections.abc import Callable
from typing import Any

from PySide6.QtCore import QPoint, Qt, QUrl
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QAbstractItemView, QMenu

from tensorloupe.engine.api.core import Location, Tensor
from tensorloupe.gui.widgets.labels import copy_text

Entries = dict[str, Callable[[], Any]]  # Each entry's title, and what it does.


def attach(view: QAbstractItemView, entries: Callable[[], Entries]) -> None:
    """Give a view a context menu. `entries` is called each time that the menu is asked for."""

    def show(position: QPoint) -> None:
        if offered := entries():
            menu = QMenu(view)
            menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
            for title, run in offered.items():
                menu.addAction(title, run)
            menu.popup(view.viewport().mapToGlobal(position))

    view.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
    view.customContextMenuRequested.connect(show)


def attach_copy(view: QAbstractItemView, noun: str, copy: Callable[[], Any]) -> None:
    """Give a view a context menu whose one entry is "Copy the `noun`"."""
    attach(view, lambda: {f"&Copy the {noun}": copy} if view.currentIndex().isValid() else {})


def for_file(path: Location) -> Entries:
    """Return the entries for a model's file or folder."""

    def show() -> None:
        # The desktop is only ever given a folder, because it would run or open a file.
        QDesktopServices.openUrl(QUrl.fromLocalFile(str(path.normalised().parent)))

    if path.is_remote:
        return {"Copy the &Address": lambda: copy_text(str(path))}
    return {"Copy the &Path": lambda: copy_text(str(path)), "Show in the &File Manager": show}


def for_tensor(tensor: Tensor, model: Location | None) -> Entries:
    """Return the entries for a tensor. `model` is the path that holds it under its present name, if any does."""
    entries: Entries = {"Copy the &Name": lambda: copy_text(tensor.name)}
    if model:
        loading = (
            f"open_checkpoint({str(model)!r}).{'weights' if tensor.packing else 'tensors'}[{tensor.name!r}].numpy()"
        )
        line = f"from tensorloupe.engine import open_checkpoint; tensor = {loading}"
        entries["Copy a Python &Line That Loads It"] = lambda: copy_text(line)
        entries |= for_file(model)
    return entries
