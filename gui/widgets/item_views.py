"""Short names and helpers for Qt's models and views."""

from PySide6.QtCore import QItemSelectionRange, QModelIndex, QPersistentModelIndex, Qt
from PySide6.QtWidgets import QTableView

Index = QModelIndex | QPersistentModelIndex
NO_INDEX = QModelIndex()  # The invalid index, which is also the parent of a model's top-level rows.
Role = Qt.ItemDataRole
LEFT = Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter
RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter

# Qt calls a model's `data` for each role of each cell, and plain integers compare much faster than enums.
DISPLAY_ROLE = Role.DisplayRole.value
ALIGNMENT_ROLE = Role.TextAlignmentRole.value
FOREGROUND_ROLE = Role.ForegroundRole.value
BACKGROUND_ROLE = Role.BackgroundRole.value
TOOLTIP_ROLE = Role.ToolTipRole.value
DECORATION_ROLE = Role.DecorationRole.value


def selected_spans(table: QTableView) -> list[QItemSelectionRange]:
    """Return a table's selection as rectangles. Asking Qt for each selected row or cell can take a second."""
    selection = table.selectionModel().selection()
    return [selection.at(number) for number in range(selection.count())]
