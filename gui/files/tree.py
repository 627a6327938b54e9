"""The tree of models, each with its verdict and what it is."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import QItemSelectionModel, QSignalBlocker, QSize, Qt, QTimer, Signal
from PySide6.QtGui import QPainter, QResizeEvent
from PySide6.QtWidgets import QStyledItemDelegate, QStyleOptionViewItem, QTreeWidget, QTreeWidgetItem

from tensorloupe.engine.api.browsing import LocatedModel, display_name, distinct_names
from tensorloupe.engine.api.core import Location, Problem
from tensorloupe.gui.widgets import icons, theme
from tensorloupe.gui.widgets.item_views import NO_INDEX, Index, Role
from tensorloupe.gui.widgets.labels import capitalised, cell_text, copy_text, tooltip

if TYPE_CHECKING:
    from tensorloupe.engine.api.library import LibraryEntry

# These roles hold an item's second line, and the name of its colour.
REMARK = Role.UserRole
REMARK_COLOUR = Role.UserRole + 1
MOST_NAMESAKES = 100


class FileItem(QTreeWidgetItem):
    """A row of the file tree: a model or, if `model` is None, a folder."""

    def __init__(self, path: Location, model: LocatedModel | None = None) -> None:
        name = model.name if model else display_name(path)
        super().__init__([cell_text(name)])
        self.name = name
        self.path = path
        self.model = model
        self.entry: LibraryEntry | None = None
        self.problem: Problem | None = None  # Why it could not be opened or searched.
        self.versions: object = None  # The versions of its files when they were last seen.
        self.redraw()

    def is_below(self, folder: Location) -> bool:
        """Return whether this is a folder or lies in it. Any thread may ask."""
        if isinstance(folder, Path):  # Comparing texts is ten times as fast, and a library asks this of every model.
            return (os.path.normcase(str(self.path)) + os.sep).startswith(
                os.path.normcase(folder).rstrip(os.sep) + os.sep
            )
        return self.path.is_relative_to(folder)

    def redraw(self) -> None:
        """Bring the icon, the remark and the tooltip up to date."""
        verdict = self._verdict()
        cause, message = self._first_problem()
        identity = self.entry.identity.title if self.entry and self.entry.identity.kind != "unknown" else ""
        if verdict:
            self.setIcon(0, icons.icon(verdict, verdict))
        else:
            self.setIcon(0, icons.icon("pending" if self.model else "folder"))
        if verdict == "dangerous":
            remark, colour = "Dangerous", verdict
        elif cause:
            remark, colour = capitalised(cause), verdict
        else:
            remark, colour = identity or self._plain_remark(), "muted"
        self.setData(0, REMARK, cell_text(remark))
        self.setData(0, REMARK_COLOUR, colour)
        description = "\n".join(filter(None, (str(self.path), verdict.capitalize(), identity, message)))
        self.setToolTip(0, tooltip(description))
        self.setData(0, Role.AccessibleDescriptionRole, description)

    def _verdict(self) -> str:
        if self.entry:
            return self.entry.verdict
        return "unreadable" if self.problem else ""

    def _first_problem(self) -> tuple[str, str]:
        """Return the cause and the whole message of the first problem. Both are empty if there is none."""
        if self.problem:
            return self.problem.cause, self.problem.message
        if self.entry and self.entry.problems:
            return self.entry.causes[0], self.entry.problems[0]
        return "", ""

    def _plain_remark(self) -> str:
        if self.entry and self.entry.format:
            return self.entry.format
        return "Not checked" if self.model else "Folder"


def _folder_above(item: FileItem, root: Location) -> Location:
    """Return the folder to show an item under. A download cache's own folders are skipped."""
    if not (item.model and item.model.repository):
        return item.path.parent
    cache = item.model.repository.parent
    return cache if cache.is_relative_to(root) else root


class _TwoLineDelegate(QStyledItemDelegate):
    """Paints a model's name, and under it the remark on what it is or what is wrong."""

    def sizeHint(self, option: QStyleOptionViewItem, index: Index) -> QSize:
        return QSize(0, option.fontMetrics.height() * 2 + 10)

    def initStyleOption(self, option: QStyleOptionViewItem, index: Index) -> None:
        super().initStyleOption(option, index)
        option.text = ""  # Qt then paints only the background and the icon.

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        super().paint(painter, option, index)
        area = option.rect.adjusted(27, 5, -8, -5)
        name = option.fontMetrics.elidedText(index.data(), Qt.TextElideMode.ElideMiddle, area.width())
        remark = option.fontMetrics.elidedText(index.data(REMARK), Qt.TextElideMode.ElideRight, area.width())
        painter.setPen(theme.colour("text"))
        painter.drawText(area, Qt.AlignmentFlag.AlignTop, name)
        painter.setPen(theme.colour(index.data(REMARK_COLOUR)))
        painter.drawText(area, Qt.AlignmentFlag.AlignBottom, remark)


class FileTree(QTreeWidget):
    """The opened models, under the folders in which they were found."""

    chosen = Signal(object)  # The current `FileItem`, or None.
    renamed = Signal()  # Models may have gained namesakes.

    def __init__(self) -> None:
        super().__init__()
        self.setObjectName("fileTree")
        self.setAccessibleName("Files")
        self.setHeaderHidden(True)
        self.setUniformRowHeights(True)
        self.setItemDelegate(_TwoLineDelegate(self))
        self.setIndentation(14)
        self.setSelectionMode(QTreeWidget.SelectionMode.ExtendedSelection)
        self.items_by_path: dict[Location, FileItem] = {}
        self._naming = QTimer(self, singleShot=True, interval=0)
        self._naming.timeout.connect(self._name_top_items)
        self.currentItemChanged.connect(lambda item, _: self.chosen.emit(item))
        theme.current.changed.connect(self.redraw)

    def add(self, path: Location, model: LocatedModel | None, root: Location) -> FileItem:
        """Return the item for a path. If need be, add it and the folders above it, as far up as `root`."""
        item = self.items_by_path.get(path)
        if item is None:
            item = self.items_by_path[path] = FileItem(path, model)
        elif model:
            item.model, item.name = model, model.name
            item.setText(0, cell_text(model.name))
        parent = item.parent()
        if path == root or not path.is_relative_to(root):
            if not item.treeWidget():
                self.addTopLevelItem(item)
            self._naming.start()
        elif isinstance(parent, FileItem):
            self.add(parent.path, None, root)
        else:
            self._put_under(self.add(_folder_above(item, root), None, root), item)
        return item

    def name_of(self, model: LocatedModel) -> str:
        """Return a model's name, with as much of its path as tells it from a few namesakes."""
        name = model.name
        namesakes = (path for path, item in self.items_by_path.items() if item.name == name and path != model.path)
        paths = [model.path, *islice(namesakes, MOST_NAMESAKES)]
        return distinct_names(paths, [name] * len(paths))[0]

    def _name_top_items(self) -> None:
        """Tell apart the items that no folder above them does."""
        items = [item for item in map(self.topLevelItem, range(self.topLevelItemCount())) if isinstance(item, FileItem)]
        names = [item.name for item in items]
        for item, name in zip(items, distinct_names([item.path for item in items], names), strict=True):
            item.setText(0, cell_text(name))
        self.renamed.emit()

    def _put_under(self, parent: FileItem, item: FileItem) -> None:
        if item.treeWidget():  # It was opened before its folder was, so it moves and the current item stays.
            with QSignalBlocker(self):
                current = self.currentItem()
                self.takeTopLevelItem(self.indexOfTopLevelItem(item))
                parent.addChild(item)
                self.setCurrentIndex(self.indexFromItem(current) if current else NO_INDEX)
        else:
            parent.addChild(item)

    def remove(self, item: FileItem) -> None:
        """Remove an item and everything below it."""
        for inner in list(self.below(item)):
            self.items_by_path.pop(inner.path, None)
        parent = item.parent() or self.invisibleRootItem()
        parent.removeChild(item)

    def lists(self, item: FileItem) -> bool:
        """Return whether an item is still in the tree."""
        return self.items_by_path.get(item.path) is item

    def below(self, item: FileItem) -> Iterator[FileItem]:
        """Yield an item and all its descendants."""
        yield item
        for number in range(item.childCount()):
            child = item.child(number)
            assert isinstance(child, FileItem)
            yield from self.below(child)

    def choose(self, item: FileItem) -> None:
        """Select only this item. With Ctrl still held after Ctrl+O, Qt would add it to the selection."""
        self.setCurrentItem(item, 0, QItemSelectionModel.SelectionFlag.ClearAndSelect)

    def current(self) -> FileItem | None:
        item = self.currentItem()
        return item if isinstance(item, FileItem) else None

    def selected_models(self) -> list[LocatedModel]:
        return [item.model for item in self.selectedItems() if isinstance(item, FileItem) and item.model]

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self.scrollTo(self.currentIndex())

    def copy(self) -> None:
        """Copy the paths of the selected items."""
        copy_text("\n".join(str(item.path) for item in self.selectedItems() if isinstance(item, FileItem)))

    def redraw(self) -> None:
        for item in self.items_by_path.values():
            item.redraw()
