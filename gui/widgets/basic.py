"""Small widgets and layouts that the panes share. Text from a file stays text in all of them."""

from collections.abc import Callable
from html import escape
from typing import Any

from PySide6.QtCore import QItemSelectionModel, QItemSelectionRange, QModelIndex, QPersistentModelIndex, QSize, Qt
from PySide6.QtGui import QGuiApplication, QKeyEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import (
    QAbstractScrollArea,
    QBoxLayout,
    QComboBox,
    QLabel,
    QLayout,
    QLineEdit,
    QPushButton,
    QSizePolicy,
    QSplitter,
    QTableView,
    QToolButton,
    QWidget,
)

from tensorloupe.engine.support.text import printable, printable_lines, shorten
from tensorloupe.gui.widgets import icons, theme

Index = QModelIndex | QPersistentModelIndex
TOP = QModelIndex()
Role = Qt.ItemDataRole
LEFT = Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter
RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
STRETCH = None  # in a row or a column


def cell_text(text: str) -> str:
    return printable(shorten(text, 500))


def tooltip(text: str) -> str:
    """Qt guesses whether a tooltip is markup, so it is given markup that shows the text."""
    return f"<p style='white-space: pre-wrap'>{escape(printable_lines(shorten(text, 2000)))}</p>"


def copy_text(text: str) -> None:
    QGuiApplication.clipboard().setText(text)


def restyle(widget: QWidget, **properties: Any) -> None:
    """Set properties that the style sheet looks at."""
    for name, value in properties.items():
        if widget.property(name) != value:
            widget.setProperty(name, value)
            widget.style().polish(widget)
            widget.update()


class Label(QLabel):
    def __init__(self, text: str = "", role: str = "", wrap: bool = False) -> None:
        super().__init__(textFormat=Qt.TextFormat.PlainText, wordWrap=wrap)
        self.setProperty("role", role)
        self.setText(text)
        if wrap:  # one long word must not widen the window
            self.setMinimumWidth(1)
            self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)

    def setText(self, text: str) -> None:
        super().setText(printable_lines(shorten(text, 2000)))


class Line(Label):
    """One line that gives up its middle or its end when there is no room."""

    def __init__(self, role: str = "", elide: Qt.TextElideMode = Qt.TextElideMode.ElideRight) -> None:
        super().__init__("", role)
        self.elide = elide
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)

    def setText(self, text: str) -> None:
        super().setText(printable(text))
        self.setToolTip(tooltip(text) if text else "")

    def minimumSizeHint(self) -> QSize:
        return QSize(0, super().minimumSizeHint().height())

    def paintEvent(self, event: QPaintEvent) -> None:
        area = self.contentsRect()
        with QPainter(self) as painter:
            painter.drawText(
                area, self.alignment(), self.fontMetrics().elidedText(self.text(), self.elide, area.width())
            )


def button(text: str, action: Callable[[], Any], role: str = "") -> QPushButton:
    result = QPushButton(text, autoDefault=True)  # so that Enter presses it, as Space does
    result.setProperty("role", role)
    result.clicked.connect(lambda: action())
    return result


def choice(name: str) -> QComboBox:
    box = QComboBox(sizeAdjustPolicy=QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    box.setAccessibleName(name)
    return box


class IconButton(QToolButton):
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
    """Down or Enter goes from it to the first row of its table."""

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


def mark_focus(old: QWidget | None, new: QWidget | None) -> None:
    """Tables, trees and pages get a frame when the keyboard reaches them, and none for a click."""
    by_keys = new and new.window().testAttribute(Qt.WidgetAttribute.WA_KeyboardFocusChange)
    for widget, framed in ((old, False), (new, bool(by_keys) and not QGuiApplication.mouseButtons())):
        if isinstance(widget, QAbstractScrollArea) and framed != bool(widget.property("framed")):
            restyle(widget, framed=framed)


def _box(direction: QBoxLayout.Direction, items: Any, margins: Any, spacing: int, grow: Any) -> QBoxLayout:
    layout = QBoxLayout(direction)
    layout.setContentsMargins(*((margins,) * 4 if isinstance(margins, int) else margins))
    layout.setSpacing(spacing)
    for item in items:
        if item is STRETCH:
            layout.addStretch(1)
        elif isinstance(item, QLayout):
            layout.addLayout(item, int(item is grow))
        else:
            layout.addWidget(item, int(item is grow))
    return layout


Item = QWidget | QLayout | None
Margins = int | tuple[int, int, int, int]


def row(*items: Item, margins: Margins = 0, spacing: int = 8, grow: Item = None) -> QBoxLayout:
    return _box(QBoxLayout.Direction.LeftToRight, items, margins, spacing, grow)


def column(*items: Item, margins: Margins = 0, spacing: int = 0, grow: Item = None) -> QBoxLayout:
    return _box(QBoxLayout.Direction.TopToBottom, items, margins, spacing, grow)


class Panel(QWidget):
    """A widget that the style sheet can paint, by its name."""

    def __init__(self, name: str = "", layout: QLayout | None = None) -> None:
        super().__init__()
        self.setObjectName(name)
        self.setAttribute(Qt.WidgetAttribute.WA_StyledBackground)
        if layout:
            self.setLayout(layout)


def splitter(name: str, *parts: tuple[QWidget, int], vertical: bool = False) -> QSplitter:
    """Each part with its first size. The window remembers the sizes under the name."""
    result = QSplitter(Qt.Orientation.Vertical if vertical else Qt.Orientation.Horizontal)
    result.setObjectName(name)
    result.setHandleWidth(1)
    result.setChildrenCollapsible(False)
    for widget, _ in parts:
        result.addWidget(widget)
    result.setSizes([size for _, size in parts])
    return result


def selected_spans(table: QTableView) -> list[QItemSelectionRange]:
    """Asking for the selected rows or cells instead would take a second."""
    selection = table.selectionModel().selection()
    return [selection.at(number) for number in range(selection.count())]


class Rows(QTableView):
    """A table of records that stays quick at a hundred thousand rows."""

    def __init__(self, name: str) -> None:
        super().__init__(showGrid=False, wordWrap=False)
        self.setAlternatingRowColors(True)
        self.setTabKeyNavigation(False)
        self.setObjectName("rows")
        self.setAccessibleName(name)
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.setHorizontalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 11)
        self.horizontalHeader().setHighlightSections(False)

    def setModel(self, model: Any) -> None:
        super().setModel(model)
        # With the table's own, the header would ask about every selected row on each repaint.
        self.horizontalHeader().setSelectionModel(QItemSelectionModel(model, self))
