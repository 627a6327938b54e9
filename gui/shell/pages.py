"""The stack of pages that fills the main window."""

from PySide6.QtCore import QTimer, Signal
from PySide6.QtWidgets import QStackedWidget, QWidget

from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets import dialogs


class Pages(QStackedWidget):
    """Shows one page at a time. Only the home page outlives being left."""

    turned = Signal()

    def __init__(self, home: QWidget, worker: Worker) -> None:
        super().__init__()
        self.home = home
        self.worker = worker
        self._wanted = home
        self._retry = QTimer(self, singleShot=True, interval=50)
        self._retry.timeout.connect(lambda: self.turn_to(self._wanted))
        self.addWidget(home)

    def turn_to(self, page: QWidget) -> None:
        """Show `page`, and delete the page that is left.

        An open menu or modal dialog may still act on that page, so the turn waits until it has closed.
        """
        previous = self.currentWidget() or self.home
        if self._wanted not in (page, previous):
            self._discard(self._wanted)
        self._wanted = page
        if page is not previous:
            if self.indexOf(page) < 0:
                self.addWidget(page)
            if previous is not self.home and dialogs.is_any_open():
                self._retry.start()
                return
            self.setCurrentWidget(page)
            if page.focusProxy():
                page.setFocus()
            self._discard(previous)
        self.turned.emit()

    def _discard(self, page: QWidget) -> None:
        if page is not self.home:
            self.removeWidget(page)
            self.worker.forget(page)
            page.deleteLater()
