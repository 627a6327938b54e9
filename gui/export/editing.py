"""Committing edits that are still open, so that a command acts on what the window shows."""

from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QAbstractItemDelegate, QAbstractItemView, QWidget


def commit_edits(parent: QWidget) -> None:
    """Commit the text that an input method is composing, and every open cell editor inside `parent`."""
    QGuiApplication.inputMethod().commit()
    for view in parent.findChildren(QAbstractItemView):
        if editor := view.indexWidget(view.currentIndex()):
            view.commitData(editor)
            view.closeEditor(editor, QAbstractItemDelegate.EndEditHint.NoHint)
