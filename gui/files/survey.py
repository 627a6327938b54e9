"""Finding the models in what was dropped, judging each in the background, and following changes on disk."""

import time
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

from PySide6.QtCore import QObject, Qt, QTimer, Signal

from tensorloupe.engine.api.browsing import LocatedModel, file_versions, find_models
from tensorloupe.engine.api.core import Location, TensorloupeError, jobs
from tensorloupe.gui.files.tree import FileItem, FileTree
from tensorloupe.gui.services.worker import Channel, Stopped, Worker
from tensorloupe.gui.widgets.item_views import NO_INDEX

if TYPE_CHECKING:
    from tensorloupe.engine.api.library import LibraryEntry

# A model and the state of its files, or a folder and why it cannot be searched.
Found = tuple[Location, LocatedModel | TensorloupeError, Any]
BATCH = 100  # rows added at a time
WATCH_SECONDS = 2.0


def _found_in(root: Location) -> Iterator[Found]:
    for found in find_models(root):
        if isinstance(found, LocatedModel):
            yield found.path, found, file_versions.of_model(found)
        else:
            yield found.path, found.error, None


class Survey(QObject):
    changed = Signal()
    replaced = Signal(object)  # a FileItem whose files have changed
    _judged = Signal(object, object, object)

    def __init__(self, tree: FileTree, worker: Worker) -> None:
        super().__init__(tree)
        self.tree, self.worker = tree, worker
        self.judge, self.watcher = Channel(worker, "survey"), Channel(worker, "watch")
        self.waiting: list[FileItem] = []
        self._judged.connect(self._on_judged, Qt.ConnectionType.QueuedConnection)
        self.roots: dict[Location, None] = {}
        self.closed: set[Location] = set()
        # By looking, because the systems' own notices miss writes in place and network drives.
        self.clock = QTimer(self, singleShot=True)
        self.clock.timeout.connect(self.look_again)

    def search(self, root: Location, show: bool) -> None:
        """Add the models at or below `root`; `show` makes it current."""
        self.closed = {path for path in self.closed if not path.is_relative_to(root)}
        self.watcher.drop()
        self._next_batch(root, _found_in(root), show, True)

    def close(self, item: FileItem) -> None:
        self.roots = {root: None for root in self.roots if not root.is_relative_to(item.path)}
        self.closed |= {inner.path for inner in self.tree.below(item)}
        self.closed.update(part for inner in self.tree.below(item) if inner.entry for part in inner.entry.external_data)
        self.tree.remove(item)
        self.judge.drop()
        self._go_on()

    def _next_batch(self, root: Location, found: Iterator[Found], show: bool, first: bool) -> None:
        def take() -> list[Found]:
            jobs.begin_phase(f"Searching {root.name}")
            return list(islice(found, BATCH))

        def add(batch: list[Found]) -> None:
            if first and not batch:
                batch = [(root, TensorloupeError(f"{root}: there is no model in this folder. Choose another."), None)]
            items = [self._add(each, root) for each in batch]
            if show and first:
                self.tree.setCurrentIndex(NO_INDEX)  # so that a file dropped again is read again
                self.tree.choose(self.tree.items_by_path.get(root, items[0]) if len(items) > 1 else items[0])
            if len(batch) == BATCH:
                self._next_batch(root, found, show, False)
            else:
                self.roots[root] = None
                self.clock.start(round(WATCH_SECONDS * 1000))
            self.enqueue(*(item for item in items if item is not self.tree.current()))

        self.worker.submit("open", take, add)

    def _add(self, found: Found, root: Location) -> FileItem:
        path, model, state = found
        item = self.tree.add(path, model if isinstance(model, LocatedModel) else None, root)
        item.entry, item.error, item.state = None, "" if isinstance(model, LocatedModel) else str(model), state
        item.redraw()
        return item

    def look_again(self) -> None:
        if self.worker.busy or not self.tree.window().isVisible():
            return self.clock.start(round(WATCH_SECONDS * 1000))
        roots, started = list(self.roots), time.monotonic()
        known = {path: item.state for path, item in self.tree.items_by_path.items() if item.model}
        entries = [item.entry for item in self.tree.items_by_path.values() if item.entry and item.entry.external_data]

        def compare() -> tuple[list[tuple[Found, Location]], list[Location]]:
            now = {found[0]: (found, root) for root in roots for found in _found_in(root)}
            # Only reading a graph tells which files are its data, so its entry is what knows them.
            outdated = {entry.path for entry in entries if entry.is_outdated()}
            hidden = self.closed | {part for entry in entries if entry.path in now for part in entry.external_data}
            differing = (path for path, (found, _) in now.items() if path in outdated or found[2] != known.get(path))
            changed = [now[path] for path in differing if path in known or path not in hidden]
            return changed[:BATCH], [path for path in known if path not in now and any(map(path.is_relative_to, roots))]

        def apply(changes: tuple[list[tuple[Found, Location]], list[Location]]) -> None:
            for path in changes[1]:
                if item := self.tree.items_by_path.get(path):
                    self.tree.remove(item)
            for item in (self._add(found, root) for found, root in changes[0] if root in self.roots):
                self.replaced.emit(item) if item is self.tree.current() else self.enqueue(item)
            if any(changes):
                self.changed.emit()
            self.clock.start(round(max(WATCH_SECONDS, 20 * (time.monotonic() - started)) * 1000))

        self.watcher.submit(compare, apply, lambda _: apply(([], [])))

    def enqueue(self, *items: FileItem) -> None:
        self.waiting += [item for item in items if item.model]
        self.changed.emit()
        self._go_on()

    def hide_parts(self, entry: "LibraryEntry") -> None:
        for path in entry.external_data:
            if (item := self.tree.items_by_path.get(path)) and item.parent():
                self.tree.remove(item)

    def _go_on(self) -> None:
        if self.judge.busy:
            return
        self.waiting = [item for item in self.waiting if not item.entry and self._is_listed(item)]
        batch = {item.path: (item, item.state) for item in self.waiting}
        models = [item.model for item, _ in batch.values() if item.model]

        def describe() -> None:
            from tensorloupe.engine.api.library import describe_all

            for entry in describe_all(models):
                self._judged.emit(entry, *batch[entry.path])

        def failed(error: TensorloupeError) -> None:
            self.waiting.clear()
            self.changed.emit()
            if not isinstance(error, Stopped):
                self.worker.failed.emit(str(error))

        if models:
            self.judge.submit(describe, lambda _: self._go_on(), failed)

    def _on_judged(self, entry: "LibraryEntry", item: FileItem, state: object) -> None:
        if item.state is state and self._is_listed(item):
            item.entry = entry
            item.redraw()
            self.hide_parts(entry)
            self.changed.emit()

    def _is_listed(self, item: FileItem) -> bool:
        return self.tree.items_by_path.get(item.path) is item
