"""Tabs that wrap onto another line, where Qt's own would hide some behind arrows."""

from PySide6.QtCore import Signal
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QButtonGroup, QToolButton, QWidget


class TabBar(QWidget):
    chosen = Signal(int)

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Views")
        self.titles: list[str] = []
        self.group = QButtonGroup(self)
        self.group.idToggled.connect(lambda number, checked: self.chosen.emit(number) if checked else None)

    def present(self, titles: list[str], current: int) -> None:
        while len(self.group.buttons()) < len(titles):
            tab = QToolButton(self)
            tab.setObjectName("tab")
            tab.setCheckable(True)
            self.group.addButton(tab, len(self.group.buttons()))
        self.group.blockSignals(True)
        self.setCurrentIndex(current)
        self.group.blockSignals(False)
        if titles != self.titles:
            self.titles = titles
            self._arrange()

    def currentIndex(self) -> int:
        return self.group.checkedId()

    def setCurrentIndex(self, number: int) -> None:
        self.group.button(number).setChecked(True)
        self.setFocusProxy(self.group.button(number))

    def turn(self, step: int) -> None:
        if self.titles and self.isVisible():
            self.setCurrentIndex((self.currentIndex() + step) % len(self.titles))

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._arrange()

    def _arrange(self) -> None:
        x, y, height = 0, 0, self.fontMetrics().height() + 14
        for number, tab in enumerate(self.group.buttons()):
            tab.setVisible(number < len(self.titles))
            if number < len(self.titles):
                width = self.fontMetrics().horizontalAdvance(self.titles[number]) + 17
                x, y = (0, y + height) if x and x + width > self.width() else (x, y)
                tab.setText(self.titles[number])
                tab.setGeometry(x, y, width, height)
                x += width
        self.setFixedHeight(y + height)
