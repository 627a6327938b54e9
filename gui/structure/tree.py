"""The structure tree, with a bar for each branch's share of the parameters. Choosing a branch narrows the table."""

from PySide6.QtCore import QRectF, Qt, Signal
from PySide6.QtGui import QPainter
from PySide6.QtWidgets import QHeaderView, QStyledItemDelegate, QStyleOptionViewItem, QTreeWidget, QTreeWidgetItem

from tensorloupe.engine.api.browsing import Branch
from tensorloupe.engine.api.text import count_text, plural, size_text
from tensorloupe.gui.widgets import context_menus, theme
from tensorloupe.gui.widgets.item_views import RIGHT, Index, Role
from tensorloupe.gui.widgets.labels import cell_text, copy_text, tooltip

PAGE = 300  # rows are made when their parent is opened, this many at a time


class BranchItem(QTreeWidgetItem):
    def __init__(self, branch: Branch, total: int) -> None:
        super().__init__([cell_text(branch.title), count_text(branch.parameters)])
        self.branch = branch
        self.setTextAlignment(1, RIGHT)
        self.setData(2, Role.UserRole, branch.parameters / total if total else 0.0)
        tensors = plural(branch.stop - branch.start, "tensor")
        facts = f"{tensors}, {plural(branch.parameters, 'parameter')}, {size_text(branch.bytes)}"
        self.setToolTip(0, tooltip(f"{branch.prefix[:-1]}\n{facts}".strip()))
        if branch.children:
            self.setChildIndicatorPolicy(QTreeWidgetItem.ChildIndicatorPolicy.ShowIndicator)


class ShareBar(QStyledItemDelegate):
    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        super().paint(painter, option, index)
        if (share := index.data(Role.UserRole)) is None:
            return
        cell = QRectF(option.rect)
        track = QRectF(cell.left() + 6, cell.center().y() - 2.5, cell.width() - 16, 5)
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(Qt.PenStyle.NoPen)
        for colour, width in (
            (theme.colour("faint", 0.3), track.width()),
            (theme.colour("accent"), track.width() * share),
        ):
            painter.setBrush(colour)
            painter.drawRoundedRect(QRectF(track.left(), track.top(), max(width, 2 * bool(share)), 5), 2.5, 2.5)
        painter.restore()


class StructureTree(QTreeWidget):
    chosen = Signal(object)  # a Branch

    def __init__(self, editable: bool = False) -> None:
        super().__init__()
        self.editable = editable
        self.setExpandsOnDoubleClick(not editable)
        self.setObjectName("structureTree")
        self.setAccessibleName("Structure")
        self.setColumnCount(3)
        self.setHeaderHidden(True)
        self.setUniformRowHeights(True)
        self.setIndentation(14)
        self.setItemDelegateForColumn(2, ShareBar(self))
        header = self.header()
        header.setStretchLastSection(False)
        header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        header.resizeSection(1, self.fontMetrics().horizontalAdvance("88.8 M") + 14)
        header.resizeSection(2, 54)
        self.root: Branch | None = None
        self.itemExpanded.connect(self._grow)
        self.currentItemChanged.connect(self._on_current)
        context_menus.for_copying(self, "Prefix", self.copy)

    def copy(self) -> None:
        if isinstance(item := self.currentItem(), BranchItem):
            copy_text(item.branch.prefix)

    def present(self, root: Branch | None) -> None:
        if root is self.root:
            return
        self.root = root
        self.blockSignals(True)
        self.clear()
        if root and root.stop:
            top = BranchItem(root, root.parameters)
            top.setText(0, "All tensors")
            top.setChildIndicatorPolicy(QTreeWidgetItem.ChildIndicatorPolicy.DontShowIndicator)
            self.addTopLevelItem(top)
            self._add_page(self.invisibleRootItem(), root, 0)
            self.setCurrentItem(top)
        self.blockSignals(False)
        self._open_outline()

    def reveal(self, branch: Branch) -> None:
        if branch is self.root:
            return self.reset_choice()
        parent = self.invisibleRootItem()
        while item := next(
            (c for c in self._children(parent) if c.branch is not self.root and _holds(c.branch, branch)), None
        ):
            self.setCurrentItem(item)
            if item.branch is branch:
                return
            item.setExpanded(True)
            parent = item

    def reset_choice(self) -> None:
        if top := self.topLevelItem(0):
            self.setCurrentItem(top)

    def _children(self, parent: QTreeWidgetItem) -> list[BranchItem]:
        return [item for n in range(parent.childCount()) if isinstance(item := parent.child(n), BranchItem)]

    def _open_outline(self) -> None:
        """Open the largest branches as far as the repeated layers, while that fits the pane."""
        rows = self.topLevelItemCount()
        pending = self._children(self.invisibleRootItem())[1:]
        while pending:
            pending.sort(key=lambda item: item.branch.parameters)
            item = pending.pop()
            is_large = self.root and item.branch.parameters * 5 >= self.root.parameters
            if is_large and not item.branch.repeats and 0 < len(item.branch.children) <= 16 - rows:
                item.setExpanded(True)
                rows += item.childCount()
                pending += self._children(item)

    def _grow(self, item: QTreeWidgetItem) -> None:
        if isinstance(item, BranchItem) and not item.childCount() and item.branch is not self.root:
            self._add_page(item, item.branch, 0)

    def _add_page(self, parent: QTreeWidgetItem, branch: Branch, start: int) -> None:
        assert self.root
        items = [BranchItem(child, self.root.parameters) for child in branch.children[start : start + PAGE]]
        for item in items if self.editable else ():
            item.setFlags(item.flags() | Qt.ItemFlag.ItemIsEditable)
        parent.addChildren(list(items))
        if (left := len(branch.children) - start - PAGE) > 0:
            more = QTreeWidgetItem([f"{left:,} more…"])
            more.setData(0, Role.UserRole, start + PAGE)
            parent.addChild(more)

    def _on_current(self, item: QTreeWidgetItem | None) -> None:
        if isinstance(item, BranchItem):
            self.chosen.emit(item.branch)
        elif item and self.root:
            parent = item.parent()
            branch = parent.branch if isinstance(parent, BranchItem) else self.root
            self._add_page(parent or self.invisibleRootItem(), branch, item.data(0, Role.UserRole))
            item.setHidden(True)


def _holds(outer: Branch, inner: Branch) -> bool:
    return outer.start <= inner.start and inner.stop <= outer.stop
