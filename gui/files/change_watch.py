"""Noticing that the files of a workspace's models have changed."""

from collections.abc import Sequence
from functools import partial

from PySide6.QtCore import QObject, QTimer, Signal
from PySide6.QtWidgets import QWidget

from tensorloupe.engine.api.core import Location
from tensorloupe.gui.files.searching import search
from tensorloupe.gui.services.worker import Channel, Worker

INTERVAL_MILLISECONDS = 2000


def _versions(paths: Sequence[Location]) -> list[object]:
    return [found.versions for path in paths if not path.is_remote for found in search(path)]


class ChangeWatch(QObject):
    """Looks at some models when asked and, if it `polls`, at intervals while its widget is in view."""

    changed = Signal()

    def __init__(self, widget: QWidget, worker: Worker, polls: bool) -> None:
        super().__init__(widget)
        self.widget = widget
        self.channel = Channel(worker, "watch", widget)
        self.paths: Sequence[Location] = ()
        self.versions: list[object] | None = None
        if polls:
            timer = QTimer(self, interval=INTERVAL_MILLISECONDS)
            timer.timeout.connect(self.look)
            timer.start()

    def watch(self, paths: Sequence[Location]) -> None:
        """Take the present state of some models as the one that is shown."""
        self.paths, self.versions = paths, None
        self._submit()

    def look(self) -> None:
        if self.paths and self.widget.isVisible() and not self.channel.busy:
            self._submit()

    def _submit(self) -> None:
        self.channel.submit(partial(_versions, self.paths), self._compare, lambda _: self._compare([]))

    def _compare(self, versions: list[object]) -> None:
        before, self.versions = self.versions, versions
        if before not in (None, versions):
            self.changed.emit()
