"""Shortening a key that does not fit its column, so that its layer number and its end both stay."""

import re

from PySide6.QtCore import Qt
from PySide6.QtGui import QFontMetrics
from PySide6.QtWidgets import QStyledItemDelegate, QStyleOptionViewItem

from tensorloupe.gui.widgets.item_views import Index

_MARGINS = 22  # The pixels of a cell that the style keeps free of text.
_FIRST_NUMBER = re.compile(r"[./_](\d+)[./_]")


def elided_key(key: str, metrics: QFontMetrics, width: int) -> str:
    """Return as much of a key's end as fits a width, after its first number if that would be lost."""
    end = metrics.elidedText(key, Qt.TextElideMode.ElideLeft, width)
    number = _FIRST_NUMBER.search(key)
    if end == key or not number or len(end) > len(key) - number.start():
        return end
    head = f"…{number[1]}"
    rest = metrics.elidedText(key[number.end(1) :], Qt.TextElideMode.ElideLeft, width - metrics.horizontalAdvance(head))
    return head + rest


class KeyDelegate(QStyledItemDelegate):
    """Paints keys with `elided_key`."""

    def initStyleOption(self, option: QStyleOptionViewItem, index: Index) -> None:
        super().initStyleOption(option, index)
        icon_width = 0 if option.icon.isNull() else option.decorationSize.width() + 6
        option.text = elided_key(option.text, option.fontMetrics, option.rect.width() - _MARGINS - icon_width)
