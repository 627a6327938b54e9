"""Getting a verdict and an identity for each model of the file tree, in the background."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, Qt, Signal

from tensorloupe.engine.api.core import TensorloupeError
from tensorloupe.gui.files.tree import FileItem, FileTree
from tensorloupe.gui.services.worker import Channel, Stopped, Worker

if TYPE_CHECKING:
    from tensorloupe.engine.api.library import LibraryEntry


class ScanQueue(QObject):
    """The models that wait for their `entry`. The current model is not among them, since its document makes one."""

    changed = Signal()
    _scanned = Signal(object, object, object)  # This carries the arguments of `_on_scanned` from the worker.

    def __init__(self, tree: FileTree, worker: Worker) -> None:
        super().__init__(tree)
        self.tree = tree
        self.channel = Channel(worker, "scan")
        self.waiting: list[FileItem] = []
        self._scanned.connect(self._on_scanned, Qt.ConnectionType.QueuedConnection)

    def add(self, items: Iterable[FileItem]) -> None:
        """Queue the items that are models."""
        self.waiting += [item for item in items if item.model]
        self.changed.emit()
        self._scan_waiting()

    def restart(self) -> None:
        """Start again, without the items that have since left the tree."""
        self.channel.drop()
        self._scan_waiting()

    def _scan_waiting(self) -> None:
        if self.channel.busy:
            return
        self.waiting = [item for item in self.waiting if not item.entry and self.tree.lists(item)]
        items = {item.path: item for item in self.waiting}
        versions = {item.path: item.versions for item in self.waiting}
        models = [item.model for item in items.values() if item.model]

        def scan() -> None:
            from tensorloupe.engine.api.library import describe_all

            for entry in describe_all(models):
                self._scanned.emit(items[entry.path], versions[entry.path], entry)

        if models:
            self.channel.submit(scan, lambda _: self._scan_waiting(), self._on_failed)

    def _on_scanned(self, item: FileItem, versions: object, entry: "LibraryEntry") -> None:
        """Give an item its entry, unless its files have changed or it has been closed since the scan began."""
        if item.versions is not versions or not self.tree.lists(item):
            return
        item.entry = entry
        item.redraw()
        for path in entry.external_data:  # The search took these files for models of their own.
            data_item = self.tree.items_by_path.get(path)
            if data_item and data_item.parent():
                self.tree.remove(data_item)
        self.changed.emit()

    def _on_failed(self, error: TensorloupeError) -> None:
        self.waiting.clear()
        self.changed.emit()
        if not isinstance(error, Stopped):
            self.channel.worker.report(error)
