"""The stack of pages that fills the main window."""

from PySide6.QtCore import QTimer, Signal
from PySide6.QtWidgets import QStackedWidget, QWidget

from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets import dialogs
from tensorloupe.gui.workspace import Workspace


class Pages(QStackedWidget):
    """Shows one page at a time, and keeps the latest workspace of each title as it was left."""

    turned = Signal()

    def __init__(self, home: Workspace, worker: Worker) -> None:
        super().__init__()
        self.home = home
        self.worker = worker
        self.kept = {home.title: home}
        self._wanted: QWidget = home
        self._retry = QTimer(self, singleShot=True, interval=50)
        self._retry.timeout.connect(self._settle)
        self.addWidget(home)

    def turn_to(self, page: QWidget) -> None:
        self._wanted = page
        if self.indexOf(page) < 0:
            self.addWidget(page)
            if isinstance(page, Workspace):
                self.kept[page.title] = page
        self._settle()

    def let_go(self, workspace: Workspace) -> None:
        """Delete a workspace now or, if it is in view, when it is left."""
        del self.kept[workspace.title]
        self._settle()

    def _settle(self) -> None:
        """Show the wanted page, and delete those that are not kept.

        An open menu or modal dialog may still act on a page, so this waits until it has closed.
        """
        page = self._wanted
        spare = [each for each in map(self.widget, range(self.count())) if each not in (page, *self.kept.values())]
        is_leaving = self.currentWidget() not in (page, self.home)
        if (spare or is_leaving) and dialogs.is_any_open():
            self._retry.start()
            return
        if page is not self.currentWidget():
            self.setCurrentWidget(page)
            if focus := page.focusProxy() or page.focusWidget():
                focus.setFocus()
        for each in filter(None, spare):
            self.removeWidget(each)
            self.worker.forget(each)
            each.deleteLater()
        self.turned.emit()
