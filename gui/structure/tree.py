"""The structure tree, with a bar for each branch's share of the parameters. Choosing a branch narrows the table."""

from PySide6.QtCore import QRectF, QSignalBlocker, Qt, Signal
from PySide6.QtGui import QPainter
from PySide6.QtWidgets import QHeaderView, QStyledItemDelegate, QStyleOptionViewItem, QTreeWidget, QTreeWidgetItem

from tensorloupe.engine.api.browsing import Branch
from tensorloupe.engine.api.text import count_text, plural, size_text
from tensorloupe.gui.widgets import context_menus, theme
from tensorloupe.gui.widgets.item_views import RIGHT, Index, Role
from tensorloupe.gui.widgets.labels import cell_text, copy_text, tooltip

ROWS_AT_A_TIME = 300  # Rows are made only when their parent is opened.
ROWS_OPENED_AT_FIRST = 16
NAME_COLUMN, COUNT_COLUMN, SHARE_COLUMN = range(3)


class BranchItem(QTreeWidgetItem):
    """The row of one branch."""

    def __init__(self, branch: Branch, total_parameters: int) -> None:
        super().__init__([cell_text(branch.title), count_text(branch.parameters) if branch.parameters else "–"])
        self.branch = branch
        self.setTextAlignment(COUNT_COLUMN, RIGHT)
        self.setData(SHARE_COLUMN, Role.UserRole, branch.parameters / total_parameters if total_parameters else 0.0)
        tensors = plural(branch.stop - branch.start, "tensor")
        facts = f"{tensors}, {plural(branch.parameters, 'parameter')}, {size_text(branch.bytes)}"
        if not branch.parameters:
            self.setToolTip(COUNT_COLUMN, "Buffers, training state, tied tensors and further copies do not count.")
        self.setToolTip(NAME_COLUMN, tooltip(f"{branch.path}\n{facts}".strip()))
        if branch.children:
            self.setChildIndicatorPolicy(QTreeWidgetItem.ChildIndicatorPolicy.ShowIndicator)


class _MoreItem(QTreeWidgetItem):
    """The row that stands for a branch's children from `start` on, and adds them when it is chosen."""

    def __init__(self, branch: Branch, start: int) -> None:
        super().__init__([f"{len(branch.children) - start:,} more…"])
        self.branch = branch
        self.start = start


class _ShareBarDelegate(QStyledItemDelegate):
    """Paints a branch's share of the parameters as a bar."""

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        super().paint(painter, option, index)
        share = index.data(Role.UserRole)
        if share is None:
            return
        cell = QRectF(option.rect)
        track = QRectF(cell.left() + 6, cell.center().y() - 2.5, cell.width() - 16, 5)
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(theme.colour("faint", 0.3))
        painter.drawRoundedRect(track, 2.5, 2.5)
        if share:
            bar = QRectF(track)
            bar.setWidth(max(track.width() * share, 2))  # The smallest share still shows.
            painter.setBrush(theme.colour("accent"))
            painter.drawRoundedRect(bar, 2.5, 2.5)
        painter.restore()


class StructureTree(QTreeWidget):
    """The branches that a model's tensor names make. Its first row, "All tensors", stands for the root."""

    chosen = Signal(object)  # The current `Branch`.

    def __init__(self, editable: bool = False) -> None:
        super().__init__()
        self.editable = editable
        self.root: Branch | None = None
        self.setExpandsOnDoubleClick(not editable)
        self.setObjectName("structureTree")
        self.setAccessibleName("Structure")
        self.setColumnCount(3)
        self.setHeaderHidden(True)
        self.setUniformRowHeights(True)
        self.setIndentation(14)
        self.setItemDelegateForColumn(SHARE_COLUMN, _ShareBarDelegate(self))
        header = self.header()
        header.setStretchLastSection(False)
        header.setSectionResizeMode(NAME_COLUMN, QHeaderView.ResizeMode.Stretch)
        header.resizeSection(COUNT_COLUMN, self.fontMetrics().horizontalAdvance("88.8 M") + 14)
        header.resizeSection(SHARE_COLUMN, 54)
        self.itemExpanded.connect(self._on_expanded)
        self.currentItemChanged.connect(self._on_current)
        context_menus.attach_copy(self, "Prefix", self.copy)

    def copy(self) -> None:
        """Copy the current branch's prefix."""
        if isinstance(item := self.currentItem(), BranchItem):
            copy_text(item.branch.prefix)

    def present(self, root: Branch | None) -> None:
        """Show a tree with its root chosen, without emitting `chosen`."""
        if root is self.root:
            return
        self.root = root
        with QSignalBlocker(self):
            self.clear()
            if not (root and root.stop):
                return
            everything = BranchItem(root, root.parameters)
            everything.setText(NAME_COLUMN, "All tensors")
            everything.setChildIndicatorPolicy(QTreeWidgetItem.ChildIndicatorPolicy.DontShowIndicator)
            self.addTopLevelItem(everything)
            self._add_rows(self.invisibleRootItem(), root, 0)
            self.setCurrentItem(everything)
        self._open_largest(root)

    def reveal(self, branch: Branch) -> None:
        """Choose a branch, and open those above it."""
        if branch is self.root:
            self.choose_all()
            return
        item = self._child_holding(self.invisibleRootItem(), branch)
        while item:
            self.setCurrentItem(item)
            if item.branch is branch:
                return
            item.setExpanded(True)
            item = self._child_holding(item, branch)

    def choose_all(self) -> None:
        """Choose "All tensors"."""
        if everything := self.topLevelItem(0):
            self.setCurrentItem(everything)

    def _children(self, parent: QTreeWidgetItem) -> list[BranchItem]:
        """Return the rows of the branches under a row."""
        items = (parent.child(number) for number in range(parent.childCount()))
        return [item for item in items if isinstance(item, BranchItem) and item.branch is not self.root]

    def _child_holding(self, parent: QTreeWidgetItem, branch: Branch) -> BranchItem | None:
        for item in self._children(parent):
            if item.branch.start <= branch.start and branch.stop <= item.branch.stop:
                return item
        return None

    def _open_largest(self, root: Branch) -> None:
        """Open the branches that hold at least a fifth of the parameters, down to repeated layers, while they fit."""
        rows = self.topLevelItemCount()
        pending = self._children(self.invisibleRootItem())
        while pending:
            pending.sort(key=lambda item: item.branch.parameters)
            item = pending.pop()
            is_large = item.branch.parameters * 5 >= root.parameters
            has_room = 0 < len(item.branch.children) <= ROWS_OPENED_AT_FIRST - rows
            if is_large and has_room and not item.branch.repeats:
                item.setExpanded(True)
                rows += item.childCount()
                pending += self._children(item)

    def _add_rows(self, parent: QTreeWidgetItem, branch: Branch, start: int) -> None:
        """Add rows for a branch's children from `start` on, and a row for the rest if there are too many."""
        assert self.root
        stop = start + ROWS_AT_A_TIME
        items: list[QTreeWidgetItem] = [
            BranchItem(child, self.root.parameters) for child in branch.children[start:stop]
        ]
        if self.editable:
            for item, child in zip(items, branch.children[start:stop], strict=True):
                if not child.is_tensor:  # A single tensor is renamed in the table.
                    item.setFlags(item.flags() | Qt.ItemFlag.ItemIsEditable)
        if stop < len(branch.children):
            items.append(_MoreItem(branch, stop))
        parent.addChildren(items)

    def _on_expanded(self, item: QTreeWidgetItem) -> None:
        if isinstance(item, BranchItem) and not item.childCount() and item.branch is not self.root:
            self._add_rows(item, item.branch, 0)

    def _on_current(self, item: QTreeWidgetItem | None) -> None:
        if isinstance(item, BranchItem):
            self.chosen.emit(item.branch)
        elif isinstance(item, _MoreItem):
            self._add_rows(item.parent() or self.invisibleRootItem(), item.branch, item.start)
            item.setHidden(True)
