"""Finding whatever a window shows only in part."""

import os

import pyqtgraph as pg
from PySide6.QtCore import QPoint, QRect, QRectF
from PySide6.QtWidgets import (
    QAbstractButton,
    QAbstractScrollArea,
    QComboBox,
    QLabel,
    QLineEdit,
    QPlainTextEdit,
    QScrollArea,
    QStyle,
    QStyleOptionComboBox,
    QWidget,
)

from tensorloupe.gui.plots.base import Plot
from tensorloupe.gui.widgets.keys import KeyLabel
from tensorloupe.gui.widgets.labels import ElidedLabel
from tensorloupe.gui.widgets.records import ICON_WIDTH, WIDEST_CELL, RecordTable

CELL_MARGINS = 20


def clipped(window):
    """Yield a sentence for each fault in the layout of what is in view."""
    for widget in window.findChildren(QWidget):
        if widget.isVisible() and widget.window() is window and widget.width() and widget.height():
            for fault in (*_placement(widget), *_text(widget), *_cells(widget), *_plot(widget)):
                yield f"{type(widget).__name__} {widget.accessibleName()}: {fault}"


def _placement(widget):
    parent = widget.parentWidget()
    is_scrolled = isinstance(parent.parentWidget(), QScrollArea)
    is_qts = widget.objectName().startswith("qt_")
    if not (is_scrolled or is_qts or parent.rect().contains(widget.geometry())):
        yield "it is outside its parent"
    may_be_wide = widget.objectName() == "grid" or isinstance(widget, QPlainTextEdit)
    if isinstance(widget, QAbstractScrollArea) and widget.horizontalScrollBar().isVisible() and not may_be_wide:
        yield "it scrolls sideways"
    if isinstance(widget, QAbstractButton | QComboBox | QLineEdit | QLabel):
        for other in parent.children():
            is_control = isinstance(other, QAbstractButton | QComboBox | QLineEdit) and other is not widget
            if is_control and other.isVisible() and other.geometry().intersects(widget.geometry()):
                yield f"it overlaps {other.accessibleName()}"


def _text(widget):
    if isinstance(widget, QLabel) and widget.wordWrap():
        if widget.text() and widget.heightForWidth(widget.width()) > widget.height():
            yield f"the last lines of {widget.text()!r} are cut off"
        return
    if isinstance(widget, QComboBox):
        option = QStyleOptionComboBox()
        widget.initStyleOption(option)
        field = QStyle.ComplexControl.CC_ComboBox, option, QStyle.SubControl.SC_ComboBoxEditField, widget
        text, room = widget.currentText(), widget.style().subControlRect(*field).width()
    elif isinstance(widget, QLineEdit):  # What is typed scrolls, but a placeholder cannot.
        icons = sum(button.width() for button in widget.findChildren(QAbstractButton) if button.x() < 20)
        text, room = "" if widget.text() else widget.placeholderText(), widget.width() - 22 - icons
    elif isinstance(widget, KeyLabel) or (isinstance(widget, ElidedLabel) and widget.text().count(os.sep) > 1):
        return  # A key or a path may be of any length, and the tooltip has it.
    elif isinstance(widget, QAbstractButton) and widget.objectName() != "tab":  # A tab bar sets its own padding.
        text = widget.text().replace("&", "")
        room = widget.width() - (widget.sizeHint().width() - widget.fontMetrics().horizontalAdvance(text))
    elif isinstance(widget, QLabel | QAbstractButton):
        text, room = widget.text().replace("&", ""), widget.contentsRect().width()
    else:
        return
    if text and max(map(widget.fontMetrics().horizontalAdvance, text.splitlines())) > room:
        yield f"{text!r} is cut off"


def _cells(table):
    """Columns of a fixed width have to hold their cells. Names and long remarks are shortened on purpose."""
    if not isinstance(table, RecordTable):
        return
    for section, column in enumerate(table.source.columns):
        if table.isColumnHidden(section):
            continue
        rows = range(min(table.source.rowCount(), 50) if column.width else 0)
        cells = (table.source.index(row, section).data() for row in rows)
        room = table.columnWidth(section) - CELL_MARGINS - (ICON_WIDTH if column.icon else 0)
        for text in {column.title, *(cell for cell in cells if len(cell) <= WIDEST_CELL)}:
            if table.fontMetrics().horizontalAdvance(text) > room:
                yield f"{text!r} is cut off under {column.title}"


def _plot(plot):
    if not isinstance(plot, Plot):
        return
    plot.grab()  # An axis knows the width of its labels only once it has painted them.
    room = QRectF(plot.rect()).adjusted(-1, -1, 1, 1)
    tools = QRectF(QRect(plot.tools.mapTo(plot, QPoint()), plot.tools.size()))
    for item in plot.scene().items():
        if isinstance(item, pg.LegendItem | pg.ViewBox | pg.ColorBarItem) and item.isVisible():
            area = item.mapRectToScene(item.rect())
            if not room.contains(area):
                yield f"its {type(item).__name__} is outside it"
            if area.intersects(tools):
                yield f"its buttons cover its {type(item).__name__}"
    axis = plot.getAxis("left")
    if axis.labelText:
        title = axis.label.sceneBoundingRect().adjusted(4, 4, -4, -4)  # Qt pads a text by four pixels.
        if not room.contains(title):
            yield f"the title {axis.labelText!r} is cut off"
        if title.right() > axis.mapRectToScene(axis.rect()).right() - axis.textWidth - axis.style["tickTextOffset"][0]:
            yield f"the title {axis.labelText!r} overlaps the ticks' labels"
