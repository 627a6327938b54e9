"""What a right click, or the menu key, offers on a tensor and on a file."""

from collections.abc import Callable
from typing import Any

from PySide6.QtCore import QPoint, Qt, QUrl
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QAbstractItemView, QMenu

from tensorloupe.engine.api.core import Location, Tensor
from tensorloupe.gui.widgets.labels import copy_text

Entries = dict[str, Callable[[], Any]]


def attach(view: QAbstractItemView, entries: Callable[[], Entries]) -> None:
    def show(at: QPoint) -> None:
        if offered := entries():
            menu = QMenu(view)
            menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
            for title, run in offered.items():
                menu.addAction(title, run)
            menu.popup(view.viewport().mapToGlobal(at))

    view.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
    view.customContextMenuRequested.connect(show)


def for_copying(view: QAbstractItemView, what: str, copy: Callable[[], Any]) -> None:
    attach(view, lambda: {f"&Copy the {what}": copy} if view.currentIndex().isValid() else {})


def for_file(path: Location) -> Entries:
    def show() -> None:
        # Only ever a folder: the desktop would run or open a file.
        QDesktopServices.openUrl(QUrl.fromLocalFile(str(path.normalised().parent)))

    return {"Copy the &Path": lambda: copy_text(str(path)), "Show in the &File Manager": show}


def for_tensor(tensor: Tensor, model: Location | None) -> Entries:
    """`model` is what holds it under that name, if anything does."""
    loading = f"open_checkpoint({str(model)!r}).tensors[{tensor.name!r}].numpy()"
    line = f"from tensorloupe.engine import open_checkpoint; tensor = {loading}"
    in_file = {"Copy a Python &Line That Loads It": lambda: copy_text(line), **for_file(model)} if model else {}
    return {"Copy the &Name": lambda: copy_text(tensor.name), **in_file}
