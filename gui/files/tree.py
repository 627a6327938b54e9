"""The tree of models, each with its verdict and what it is."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from PySide6.QtCore import QItemSelectionModel, QSignalBlocker, QSize, Qt, Signal
from PySide6.QtGui import QPainter, QResizeEvent
from PySide6.QtWidgets import QStyledItemDelegate, QStyleOptionViewItem, QTreeWidget, QTreeWidgetItem

from tensorloupe.engine.api.browsing import LocatedModel, display_name
from tensorloupe.engine.api.core import Location
from tensorloupe.gui.widgets import icons, theme
from tensorloupe.gui.widgets.item_views import NO_INDEX, Index, Role
from tensorloupe.gui.widgets.labels import cell_text, copy_text, tooltip

if TYPE_CHECKING:
    from tensorloupe.engine.api.library import LibraryEntry


REMARK, REMARK_COLOUR = Role.UserRole, Role.UserRole + 1


class FileItem(QTreeWidgetItem):
    """A model, or without one a folder."""

    def __init__(self, path: Location, model: LocatedModel | None = None) -> None:
        super().__init__([cell_text(model.name if model else display_name(path))])
        self.path, self.model = path, model
        self.entry: LibraryEntry | None = None
        self.error = ""
        self.state: object = None  # of its files, when they were last seen
        self.redraw()

    def redraw(self) -> None:
        entry = self.entry
        problem = self.error or (entry.problems[0] if entry and entry.problems else "")
        level = entry.verdict if entry else "unreadable" if problem else None
        self.setIcon(0, icons.icon(level, level) if level else icons.icon("pending" if self.model else "folder"))
        known = entry.identity.title if entry and entry.identity.kind != "unknown" else ""
        alarming = level if problem or level == "dangerous" else None
        remark = "Dangerous" if level == "dangerous" else cause(problem, self.path) or known or (entry and entry.format)
        self.setData(0, REMARK, cell_text(remark or ("Not checked" if self.model else "Folder")))
        self.setData(0, REMARK_COLOUR, alarming or "muted")
        told = "\n".join(filter(None, (str(self.path), level and level.capitalize(), known, problem)))
        self.setToolTip(0, tooltip(told))
        self.setData(0, Qt.ItemDataRole.AccessibleDescriptionRole, told)


def cause(message: str, path: Location) -> str:
    """The row already names the file."""
    cause = message.partition(": ")[2] if message.startswith(str(path.parent)) else message
    cause = cause.removeprefix("this is ").removeprefix("the file is ")
    return cause[:1].upper() + cause[1:]


def _folder_above(item: FileItem, root: Location) -> Location:
    """Return the folder to show an item under. A download cache's own folders are skipped."""
    if not (item.model and item.model.repository):
        return item.path.parent
    cache = item.model.repository.parent
    return cache if cache.is_relative_to(root) else root


class TwoLines(QStyledItemDelegate):
    """A model's name, and under it what it is or what is wrong."""

    def sizeHint(self, option: QStyleOptionViewItem, index: Index) -> QSize:
        return QSize(0, option.fontMetrics.height() * 2 + 10)

    def initStyleOption(self, option: QStyleOptionViewItem, index: Index) -> None:
        super().initStyleOption(option, index)
        option.text = ""

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        super().paint(painter, option, index)
        area, elide = option.rect.adjusted(27, 5, -8, -5), option.fontMetrics.elidedText
        painter.setPen(theme.colour("text"))
        painter.drawText(
            area, Qt.AlignmentFlag.AlignTop, elide(index.data(), Qt.TextElideMode.ElideMiddle, area.width())
        )
        painter.setPen(theme.colour(index.data(REMARK_COLOUR)))
        remark = elide(index.data(REMARK), Qt.TextElideMode.ElideRight, area.width())
        painter.drawText(area, Qt.AlignmentFlag.AlignBottom, remark)


class FileTree(QTreeWidget):
    chosen = Signal(object)  # a FileItem, or None

    def __init__(self) -> None:
        super().__init__()
        self.setObjectName("fileTree")
        self.setAccessibleName("Files")
        self.setHeaderHidden(True)
        self.setUniformRowHeights(True)
        self.setItemDelegate(TwoLines(self))
        self.setIndentation(14)
        self.setSelectionMode(QTreeWidget.SelectionMode.ExtendedSelection)
        self.items_by_path: dict[Location, FileItem] = {}
        self.currentItemChanged.connect(lambda item, _: self.chosen.emit(item))
        theme.current.changed.connect(self.redraw)

    def add(self, path: Location, model: LocatedModel | None, root: Location) -> FileItem:
        """Under its folders, as far up as `root`."""
        if item := self.items_by_path.get(path):
            item.model = model or item.model
            item.setText(0, cell_text(item.model.name) if item.model else item.text(0))
        else:
            item = self.items_by_path[path] = FileItem(path, model)
        if path == root or not path.is_relative_to(root):
            if not item.treeWidget():
                self.addTopLevelItem(item)
        elif isinstance(above := item.parent(), FileItem):
            self.add(above.path, None, root)
        else:
            self._put_under(self.add(_folder_above(item, root), None, root), item)
        return item

    def _put_under(self, parent: FileItem, item: FileItem) -> None:
        if item.treeWidget():  # it was opened before its folder was
            with QSignalBlocker(self):
                current = self.currentItem()
                parent.addChild(self.takeTopLevelItem(self.indexOfTopLevelItem(item)) or item)
                self.setCurrentIndex(self.indexFromItem(current) if current else NO_INDEX)
        else:
            parent.addChild(item)
        parent.setExpanded(True)

    def remove(self, item: FileItem) -> None:
        for inner in list(self.below(item)):
            self.items_by_path.pop(inner.path, None)
        (item.parent() or self.invisibleRootItem()).removeChild(item)

    def below(self, item: FileItem) -> Iterator[FileItem]:
        yield item
        for number in range(item.childCount()):
            child = item.child(number)
            assert isinstance(child, FileItem)
            yield from self.below(child)

    def choose(self, item: FileItem) -> None:
        """Whatever keys are down: after Ctrl+O, Qt would add it to the selection."""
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
        copy_text("\n".join(str(item.path) for item in self.selectedItems() if isinstance(item, FileItem)))

    def redraw(self) -> None:
        for item in self.items_by_path.values():
            item.redraw()
