"""Noticing that the files of a workspace's models have changed."""

from collections.abc import Sequence
from functools import partial

from PySide6.QtCore import QObject, QTimer, Signal
from PySide6.QtWidgets import QWidget

from tensorloupe.engine.api.browsing import LocatedModel, file_versions, find_models
from tensorloupe.engine.api.core import Location, TensorloupeError
from tensorloupe.gui.services.worker import Channel, Worker

INTERVAL_MILLISECONDS = 2000


def _versions(paths: Sequence[Location]) -> list[object]:
    try:
        found = (each for path in paths if not path.is_remote for each in find_models(path))
        return [file_versions.without_logs(each) for each in found if isinstance(each, LocatedModel)]
    except TensorloupeError:
        return []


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

    def has_changed(self) -> bool:
        """Return whether the files now differ from those that are shown. This runs on the worker."""
        paths, shown = self.paths, self.versions
        return shown is not None and shown != _versions(paths)

    def _submit(self) -> None:
        self.channel.submit(partial(_versions, self.paths), self._compare)

    def _compare(self, versions: list[object]) -> None:
        before, self.versions = self.versions, versions
        if before not in (None, versions):
            self.changed.emit()
