"""Tabs that wrap onto another line, where Qt's own would hide some behind arrows."""

from math import ceil

from PySide6.QtCore import QSignalBlocker, Signal
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QButtonGroup, QToolButton, QWidget

PADDING, LEAST_PADDING = 17, 12  # In pixels.


class TabBar(QWidget):
    """A row of tabs. Its buttons are kept for reuse, and the spare ones are hidden."""

    chosen = Signal(int)

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Views")
        self.titles: list[str] = []
        self.group = QButtonGroup(self)
        self.group.idToggled.connect(self._on_toggled)

    def present(self, titles: list[str], current: int) -> None:
        """Show these tabs, without emitting `chosen`."""
        while len(self.group.buttons()) < len(titles):
            tab = QToolButton(self)
            tab.setObjectName("tab")
            tab.setCheckable(True)
            self.group.addButton(tab, len(self.group.buttons()))
        with QSignalBlocker(self.group):
            self.setCurrentIndex(current)
        if titles != self.titles:
            self.titles = titles
            self._arrange()

    def currentIndex(self) -> int:
        return self.group.checkedId()

    def setCurrentIndex(self, number: int) -> None:
        self.group.button(number).setChecked(True)
        self.setFocusProxy(self.group.button(number))

    def turn(self, step: int) -> None:
        """Choose the tab that is `step` places further on, going round at the ends."""
        if self.titles and self.isVisible():
            self.setCurrentIndex((self.currentIndex() + step) % len(self.titles))

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._arrange()

    def _on_toggled(self, number: int, checked: bool) -> None:
        if checked:
            self.chosen.emit(number)

    def _arrange(self) -> None:
        """Place the tabs from left to right, starting a new line where one does not fit."""
        buttons = self.group.buttons()
        height = self.fontMetrics().height() + 14
        widths = [self.fontMetrics().horizontalAdvance(title) for title in self.titles]
        padding, line_width = _spacing(widths, self.width())
        x = y = 0
        for tab, title, text_width in zip(buttons, self.titles, widths, strict=False):
            width = text_width + padding
            if x > 0 and (x >= line_width or x + width > self.width()):
                x = 0
                y += height
            tab.setText(title)
            tab.setGeometry(x, y, width, height)
            tab.show()
            x += width
        for spare in buttons[len(self.titles) :]:
            spare.hide()
        self.setFixedHeight(y + height)


def _spacing(widths: list[int], room: int) -> tuple[int, int]:
    """Return each tab's padding, and the width after which a line ends.

    Tabs move closer if one line then holds them. Otherwise the lines are of like length, so that no tab stands alone.
    """
    padding = (room - sum(widths)) // max(1, len(widths))
    if padding >= LEAST_PADDING:
        return min(padding, PADDING), room
    total = sum(widths) + PADDING * len(widths)
    return PADDING, total // max(1, ceil(total / max(1, room)))
