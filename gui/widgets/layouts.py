"""Rows, columns, panels and splitters, each made in one call."""

from collections.abc import Iterable

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QBoxLayout, QLayout, QSplitter, QWidget

STRETCH = None  # As an item of a row or a column, this is empty space that grows.
LayoutItem = QWidget | QLayout | None
Margins = int | tuple[int, int, int, int]  # One for all sides, or left, top, right and bottom.


def row(*items: LayoutItem, margins: Margins = 0, spacing: int = 8, grow: LayoutItem = None) -> QBoxLayout:
    """Return a layout of the items from left to right, in which `grow` takes the spare width."""
    return _box(QBoxLayout.Direction.LeftToRight, items, margins, spacing, grow)


def column(*items: LayoutItem, margins: Margins = 0, spacing: int = 0, grow: LayoutItem = None) -> QBoxLayout:
    """Return a layout of the items from top to bottom, in which `grow` takes the spare height."""
    return _box(QBoxLayout.Direction.TopToBottom, items, margins, spacing, grow)


def _box(
    direction: QBoxLayout.Direction, items: Iterable[LayoutItem], margins: Margins, spacing: int, grow: LayoutItem
) -> QBoxLayout:
    if isinstance(margins, int):
        margins = (margins, margins, margins, margins)
    layout = QBoxLayout(direction)
    layout.setContentsMargins(*margins)
    layout.setSpacing(spacing)
    for item in items:
        stretch = 1 if item is grow else 0
        if item is STRETCH:
            layout.addStretch(1)
        elif isinstance(item, QLayout):
            layout.addLayout(item, stretch)
        else:
            layout.addWidget(item, stretch)
    return layout


class Panel(QWidget):
    """A plain container whose background the style sheet can paint, by the panel's name."""

    def __init__(self, name: str = "", layout: QLayout | None = None) -> None:
        super().__init__()
        self.setObjectName(name)
        self.setAttribute(Qt.WidgetAttribute.WA_StyledBackground)
        if layout:
            self.setLayout(layout)


def splitter(name: str, *parts: tuple[QWidget, int], vertical: bool = False) -> QSplitter:
    """Return a splitter of widgets, each given with its initial size. Saved sizes are stored under `name`."""
    result = QSplitter(Qt.Orientation.Vertical if vertical else Qt.Orientation.Horizontal)
    result.setObjectName(name)
    result.setHandleWidth(1)
    result.setChildrenCollapsible(False)
    for widget, _ in parts:
        result.addWidget(widget)
    result.setSizes([size for _, size in parts])
    return result
