"""Finding the models in what was dropped, and giving each row its verdict in the background."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, Signal

from tensorloupe.engine import jobs
from tensorloupe.engine.errors import TensorloupeError
from tensorloupe.engine.readers import folders
from tensorloupe.engine.readers.folders import Model
from tensorloupe.gui.files.tree import FileItem, FileTree
from tensorloupe.gui.widgets import TOP
from tensorloupe.gui.worker import Channel, Stopped, Worker

if TYPE_CHECKING:
    from tensorloupe.engine.library.entries import Entry

Found = Model | tuple[Path, TensorloupeError]
BATCH = 100  # rows added at a time


class Survey(QObject):
    changed = Signal()

    def __init__(self, tree: FileTree, worker: Worker) -> None:
        super().__init__(tree)
        self.tree, self.worker = tree, worker
        self.channel = Channel(worker, "survey")
        self.waiting: deque[FileItem] = deque()
        self.finished = 0

    def search(self, root: Path, show: bool) -> None:
        """Add the models at or below `root`; `show` makes the first of them current."""
        self._next_batch(root, folders.find_models(root), show, True)

    def _next_batch(self, root: Path, found: Iterator[Found], show: bool, first: bool) -> None:
        def take() -> list[Found]:
            jobs.stage(f"Searching {root.name}")
            return list(islice(found, BATCH))

        def add(batch: list[Found]) -> None:
            if first and not batch:
                batch = [(root, TensorloupeError(f"{root}: there is no model in this folder. Choose another."))]
            items = [self._add(each, root) for each in batch]
            if show and first:
                self.tree.setCurrentIndex(TOP)  # so that a file dropped again is read again
                self.tree.setCurrentItem(items[0])
            self.waiting += [item for item in items if item.model and item is not self.tree.current()]
            if len(batch) == BATCH:
                self._next_batch(root, found, show, False)
            self.changed.emit()
            self._go_on()

        self.worker.submit("open", take, add)

    def _add(self, found: Found, root: Path) -> FileItem:
        if isinstance(found, Model):
            item = self.tree.add(found.path, found, root)
            item.entry, item.error = None, ""
        else:
            item = self.tree.add(found[0], None, root)
            item.error = str(found[1])
        item.redraw()
        return item

    def enqueue(self, item: FileItem) -> None:
        self.waiting.append(item)
        self._go_on()

    def _go_on(self) -> None:
        while self.waiting and (self.waiting[0].entry or self.waiting[0].path not in self.tree.items_by_path):
            self.waiting.popleft()
        if not self.waiting:
            self.finished = 0
        if self.channel.busy or not self.waiting:
            return
        item = self.waiting.popleft()
        model, finished, total = item.model, self.finished, self.finished + len(self.waiting) + 1
        assert model

        def describe() -> "Entry":
            from tensorloupe.engine.library import entries

            with jobs.step("Scanning models", finished, total):
                return entries.describe(model)

        def described(entry: "Entry | TensorloupeError") -> None:
            if isinstance(entry, Stopped):
                return self.waiting.clear()
            item.entry, item.error = (None, str(entry)) if isinstance(entry, TensorloupeError) else (entry, "")
            item.redraw()
            self.finished += 1
            self.changed.emit()
            self._go_on()

        self.channel.submit(describe, described, described)
