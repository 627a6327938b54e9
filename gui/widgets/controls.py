"""Buttons, combo boxes and search boxes, each with a name for screen readers."""

from collections.abc import Callable
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QComboBox, QLineEdit, QPushButton, QTableView, QToolButton

from tensorloupe.gui.widgets import icons, theme
from tensorloupe.gui.widgets.labels import tooltip

_WIDEST_BOX = 210  # In pixels.


def button(text: str, action: Callable[[], Any], role: str = "") -> QPushButton:
    """Return a button that calls `action`. Its `role`, `primary` or `link`, selects a rule of the style sheet."""
    result = QPushButton(text, autoDefault=True)  # Enter then presses it, as Space does.
    result.setProperty("role", role)
    result.clicked.connect(lambda: action())
    return result


def combo_box(name: str) -> QComboBox:
    """Return an empty combo box that does not widen to fit its longest item."""
    box = QComboBox(sizeAdjustPolicy=QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    box.setAccessibleName(name)
    return box


def widen_for(box: QLineEdit, text: str) -> None:
    """Make a box of a fixed width wide enough for a text, up to a limit. Its tooltip has the whole text."""
    box.setFixedWidth(max(box.minimumWidth(), min(box.fontMetrics().horizontalAdvance(text) + 26, _WIDEST_BOX)))
    box.setToolTip(tooltip(text) if text else "")


class IconButton(QToolButton):
    """A button that shows an icon in the theme's colour, and has its `name` as its tooltip."""

    def __init__(self, icon: str, name: str, action: Callable[[], Any]) -> None:
        super().__init__()
        self.icon_name = icon
        self.setToolTip(name)
        self.setAccessibleName(name)
        self.clicked.connect(lambda: action())
        self.recolour()
        theme.current.changed.connect(self.recolour)

    def recolour(self) -> None:
        self.setIcon(icons.icon(self.icon_name))


class SearchBox(QLineEdit):
    """The filter box above a table. Down or Enter moves the focus to the table's first row."""

    def __init__(self, name: str, hint: str, table: QTableView) -> None:
        super().__init__(placeholderText=hint, clearButtonEnabled=True)
        self.table = table
        self.setAccessibleName(name)
        self.addAction(icons.icon("search"), QLineEdit.ActionPosition.LeadingPosition)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Down, Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self.table.selectRow(0)
            self.table.setFocus()
        else:
            super().keyPressEvent(event)
