"""Nested values as a tree, built a page at a time as it is opened. JSON inside a string is opened too."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QPlainTextEdit, QTreeWidget, QTreeWidgetItem

from tensorloupe.engine.api.library import json_inside
from tensorloupe.engine.api.text import plural, printable_lines, shorten
from tensorloupe.gui.services.worker import Channel, Worker
from tensorloupe.gui.widgets import context_menus, theme
from tensorloupe.gui.widgets.labels import cell_text, copy_text
from tensorloupe.gui.widgets.layouts import Panel, column, splitter

PAGE_LENGTH = 200
KEY_COLUMN, VALUE_COLUMN, TYPE_COLUMN = range(3)


def _is_nested(value: Any) -> bool:
    return isinstance(value, Mapping | Sequence) and not isinstance(value, str | bytes) and len(value) > 0


def _read_page(container: Any, start: int) -> list[tuple[str, Any]]:
    """Return a page of keys and values. This runs on the worker, since a long array may still be in its file."""
    if isinstance(container, Mapping):
        entries = list(islice(container.items(), start, start + PAGE_LENGTH))
    else:
        entries = list(enumerate(container[start : start + PAGE_LENGTH], start))
    return [(str(key), json_inside(value) or value) for key, value in entries]


def _summary(value: Any) -> str:
    """Return a value as one text: a short flat list in full, and any other container as its length."""
    if not _is_nested(value):
        return str(value)
    if isinstance(value, list | tuple) and len(value) <= 8 and not any(map(_is_nested, value)):
        return ", ".join(map(str, value))
    return plural(len(value), "item")


class _ValueItem(QTreeWidgetItem):
    """The row of one key and its value. Its children are added when it is first opened."""

    def __init__(self, key: str, value: Any) -> None:
        super().__init__([cell_text(key), cell_text(_summary(value))])
        self.value = value
        self.was_opened = False
        if _is_nested(value):
            self.setChildIndicatorPolicy(QTreeWidgetItem.ChildIndicatorPolicy.ShowIndicator)


class _MoreItem(QTreeWidgetItem):
    """The row that stands for its parent's entries from `start` on, and adds a page of them when it is chosen."""

    def __init__(self, start: int, length: int) -> None:
        super().__init__([f"{length - start:,} more…"])
        self.start = start


class _CopyingTree(QTreeWidget):
    """A tree from which Edit ▸ Copy takes the current value."""

    def copy(self) -> None:
        if isinstance(item := self.currentItem(), _ValueItem):
            copy_text(_summary(item.value))


class ValueTree(Panel):
    """A tree of keys and values, with the whole of a long string shown below it."""

    def __init__(self, name: str, worker: Worker) -> None:
        super().__init__()
        self.worker = worker
        self.types: Mapping[str, str] = {}
        self.tree = _CopyingTree()
        self.tree.setAccessibleName(name)
        self.tree.setHeaderLabels(["Key", "Value", "Type"])
        self.tree.header().moveSection(TYPE_COLUMN, VALUE_COLUMN)
        self.tree.setUniformRowHeights(True)
        self.tree.setIndentation(14)
        self.tree.setColumnWidth(KEY_COLUMN, 210)
        self.tree.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        context_menus.attach_copy(self.tree, "Value", self.tree.copy)
        self.tree.itemExpanded.connect(self._on_expanded)
        self.tree.currentItemChanged.connect(self._on_current)
        self.text = QPlainTextEdit(readOnly=True)
        self.text.setAccessibleName("The whole value")
        self.text.setFont(theme.monospace())
        self.text.hide()
        self.setLayout(column(splitter("", (self.tree, 300), (self.text, 200), vertical=True)))

    def present(self, groups: Mapping[str, Any], types: Mapping[str, str]) -> None:
        """Show each group of values under its title. `types` gives the type of the groups' keys that have one."""
        self.types = types
        self.tree.setColumnHidden(TYPE_COLUMN, not types)
        self.worker.forget(self)
        self.tree.clear()
        bold = self.font()
        bold.setBold(True)
        for title, values in groups.items():
            item = _ValueItem(title, values)
            item.setFont(KEY_COLUMN, bold)
            self.tree.addTopLevelItem(item)
            item.setExpanded(True)

    def _on_expanded(self, item: QTreeWidgetItem) -> None:
        if isinstance(item, _ValueItem) and not item.was_opened:
            item.was_opened = True
            self._add_page(item, 0)

    def _add_page(self, parent: _ValueItem, start: int) -> None:
        """Read a page of a row's entries on the worker, and add them as its children."""

        def on_read(entries: list[tuple[str, Any]]) -> None:
            types = {} if parent.parent() else self.types
            children: list[QTreeWidgetItem] = []
            for key, value in entries:
                child = _ValueItem(key, value)
                child.setText(TYPE_COLUMN, types.get(key, ""))
                children.append(child)
            if start + PAGE_LENGTH < len(parent.value):
                children.append(_MoreItem(start + PAGE_LENGTH, len(parent.value)))
            parent.addChildren(children)

        Channel(self.worker, "view", self).submit(partial(_read_page, parent.value, start), on_read)

    def _on_current(self, item: QTreeWidgetItem | None) -> None:
        if isinstance(item, _MoreItem) and isinstance(parent := item.parent(), _ValueItem):
            item.setHidden(True)
            self._add_page(parent, item.start)
        value = item.value if isinstance(item, _ValueItem) else None
        is_long = isinstance(value, str) and (len(value) > 30 or "\n" in value)
        self.text.setVisible(is_long)
        self.text.setPlainText(printable_lines(shorten(str(value), 20_000)) if is_long else "")
