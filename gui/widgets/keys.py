"""Painting a column of keys: what repeats the row above is dimmed, and a long key keeps its layer number."""

import re
from itertools import takewhile

from PySide6.QtCore import Qt
from PySide6.QtGui import QFontMetrics, QPainter
from PySide6.QtWidgets import QStyledItemDelegate, QStyleOptionViewItem, QTableView

from tensorloupe.gui.widgets import theme
from tensorloupe.gui.widgets.item_views import FOREGROUND_ROLE, LEFT, Index
from tensorloupe.gui.widgets.labels import ElidedLabel

# These are the pixels beside any other cell's text and icon. Asking QStyle for them would slow the launch by 4%.
_MARGIN, _ICON_GAP = 10, 6
_DIMMED = 0.58  # The opacity of a repeated prefix.
_SEGMENT = re.compile(r"[^./]*[./]")
_FIRST_NUMBER = re.compile(r"[./_](\d+)[./_]")


def elided_key(key: str, metrics: QFontMetrics, width: int) -> str:
    """Return as much of a key's end as fits a width, after its first number if that would be lost."""
    end = metrics.elidedText(key, Qt.TextElideMode.ElideLeft, width)
    number = _FIRST_NUMBER.search(key, key.rfind("→") + 1)  # Of two names, the second is the one that stays.
    if end == key or not number or len(end) > len(key) - number.start():
        return end
    head = f"…{number[1]}"
    rest = metrics.elidedText(key[number.end(1) :], Qt.TextElideMode.ElideLeft, width - metrics.horizontalAdvance(head))
    return head + rest


def repeated_prefix(key: str, above: str) -> str:
    """Return the whole segments with which two keys both start."""
    shared = zip(_SEGMENT.findall(key), _SEGMENT.findall(above), strict=False)
    return "".join(own for own, _ in takewhile(lambda pair: pair[0] == pair[1], shared))


class KeyLabel(ElidedLabel):
    """A label that shortens its text with `elided_key`."""

    def elided(self, width: int) -> str:
        return elided_key(self.text(), self.fontMetrics(), width)


class KeyDelegate(QStyledItemDelegate):
    """Paints keys with `elided_key`, and dims the `repeated_prefix` of those that are not selected."""

    def initStyleOption(self, option: QStyleOptionViewItem, index: Index) -> None:
        super().initStyleOption(option, index)
        option.text = ""  # Qt then paints only the background and the icon.

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        super().paint(painter, option, index)
        cell = QStyleOptionViewItem(option)
        self.initStyleOption(cell, index)
        icon_width = 0 if cell.icon.isNull() else cell.decorationSize.width() + _ICON_GAP
        area = cell.rect.adjusted(_MARGIN + icon_width, 0, -_MARGIN, 0)
        key, above = index.data(), index.sibling(index.row() - 1, index.column()).data() or ""
        shown = elided_key(key, cell.fontMetrics, area.width())
        is_selected = isinstance(cell.widget, QTableView) and cell.widget.selectionModel().isSelected(index)
        prefix = "" if is_selected else repeated_prefix(key, above)
        dimmed = shown[: max(0, len(shown) - len(key) + len(prefix))]
        colour = index.data(FOREGROUND_ROLE) or theme.colour("text" if cell.widget.isEnabled() else "faint")
        painter.setPen(colour)
        painter.drawText(area.adjusted(cell.fontMetrics.horizontalAdvance(dimmed), 0, 2, 0), LEFT, shown[len(dimmed) :])
        colour.setAlphaF(_DIMMED)
        painter.setPen(colour)
        painter.drawText(area, LEFT, dimmed)
