"""Filling the file tree with the models that the user opens, and keeping it true to the disk."""

import time
from collections.abc import Iterator
from functools import partial
from itertools import islice

from PySide6.QtCore import QObject, QTimer, Signal

from tensorloupe.engine.api.core import Location, Problem, jobs
from tensorloupe.gui.files.scan_queue import ScanQueue
from tensorloupe.gui.files.searching import Changes, SearchResult, find_changes, search
from tensorloupe.gui.files.tree import FileItem, FileTree
from tensorloupe.gui.services.worker import Channel, Worker
from tensorloupe.gui.widgets.item_views import NO_INDEX

ROWS_AT_A_TIME = 100
SHORTEST_PAUSE = 2.0  # The seconds between two looks at the disk.
PAUSE_PER_SECOND = 20  # A slow disk is looked at less often: this many seconds pass for each that a look took.


class FolderWatcher(QObject):
    """Lists the models below the opened paths, and follows their changes.

    It polls, because the systems' own notifications miss writes in place and network drives.
    """

    changed = Signal()
    current_changed = Signal(object)  # The files of the tree's current `FileItem` have changed.

    def __init__(self, tree: FileTree, scans: ScanQueue, worker: Worker) -> None:
        super().__init__(tree)
        self.tree = tree
        self.scans = scans
        self.worker = worker
        self.channel = Channel(worker, "watch")
        self.roots: list[Location] = []
        self.closed: set[Location] = set()
        self.timer = QTimer(self, singleShot=True)
        self.timer.timeout.connect(self.look_again)

    def add(self, root: Location, show: bool) -> None:
        """List and watch the models at or below `root`. With `show`, make it the tree's current item."""
        self.closed = {path for path in self.closed if not path.is_relative_to(root)}
        self.channel.drop()
        self._list_batch(root, search(root), show=show, is_first=True)

    def close(self, item: FileItem) -> None:
        """Remove an item from the tree, and keep it from being listed again as new."""
        self.roots = [root for root in self.roots if not root.is_relative_to(item.path)]
        for inner in self.tree.below(item):
            self.closed.add(inner.path)
            if inner.entry:
                self.closed.update(inner.entry.external_data)
        self.tree.remove(item)
        self.scans.restart()

    def look_again(self) -> None:
        """Look for changes on disk, unless the worker is busy or the window is hidden."""
        if self.worker.busy or not self.tree.window().isVisible():
            self._look_later()
        else:
            self.look_now()

    def look_now(self) -> None:
        """Look for changes on disk."""
        items = self.tree.items_by_path.values()
        listed = {item.path: item.versions for item in items if item.model}
        with_external_data = [item.entry for item in items if item.entry and item.entry.external_data]
        started = time.monotonic()

        def on_done(changes: Changes) -> None:
            self._apply(changes)
            self._look_later(PAUSE_PER_SECOND * (time.monotonic() - started))

        work = partial(find_changes, list(self.roots), listed, with_external_data, set(self.closed))
        self.channel.submit(work, on_done, lambda _: on_done(Changes()))

    def _look_later(self, seconds: float = 0) -> None:
        self.timer.start(round(max(seconds, SHORTEST_PAUSE) * 1000))

    def _list_batch(self, root: Location, results: Iterator[SearchResult], show: bool, is_first: bool) -> None:
        """List the next results of a search, and then go on with the rest."""

        def take_batch() -> list[SearchResult]:
            jobs.begin_phase(f"Searching {root.name}")
            return list(islice(results, ROWS_AT_A_TIME))

        def on_done(batch: list[SearchResult]) -> None:
            if is_first and not batch:
                problem = Problem("There is no model in this folder.", "Choose another.", where=str(root))
                batch = [SearchResult(root, root, problem=problem)]
            elif is_first and len(batch) == 1 and batch[0].model and batch[0].model.repository:
                batch = [batch[0]._replace(root=batch[0].path)]  # Its folder in the cache would repeat its name.
            items = [self._list(result) for result in batch]
            if show:
                self._show(root, items)
            if len(batch) == ROWS_AT_A_TIME:
                self._list_batch(root, results, show=False, is_first=False)
            else:
                if root not in self.roots:
                    self.roots.append(root)
                self._look_later()
            self.scans.add(item for item in items if item is not self.tree.current())

        self.worker.submit("open", take_batch, on_done)

    def _show(self, root: Location, items: list[FileItem]) -> None:
        """Make the only item current or, if there are several, their folder."""
        self.tree.setCurrentIndex(NO_INDEX)  # A file that is dropped again is then read again.
        if len(items) > 1 and root in self.tree.items_by_path:
            self.tree.choose(self.tree.items_by_path[root])
        else:
            self.tree.choose(items[0])

    def _list(self, result: SearchResult) -> FileItem:
        """Add or update the item for a result. It has no verdict until it is scanned again."""
        item = self.tree.add(result.path, result.model, result.root)
        item.entry = None
        item.problem = result.problem
        item.versions = result.versions
        item.redraw()
        return item

    def _apply(self, changes: Changes) -> None:
        for path in changes.gone:
            if item := self.tree.items_by_path.get(path):
                self.tree.remove(item)
        for result in changes.new_or_changed[:ROWS_AT_A_TIME]:
            if result.root not in self.roots:  # It was closed during the search.
                continue
            item = self._list(result)
            if item is self.tree.current():
                self.current_changed.emit(item)
            else:
                self.scans.add([item])
        if changes.new_or_changed or changes.gone:
            self.changed.emit()
