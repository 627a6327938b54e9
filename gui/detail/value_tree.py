"""Nested values as a tree, built a page at a time as it is opened. JSON inside a string is opened too."""

from collections.abc import Mapping, Sequence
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

PAGE = 200


def _is_nested(value: Any) -> bool:
    return isinstance(value, Mapping | Sequence) and not isinstance(value, str | bytes) and len(value) > 0


def _page(value: Any, start: int) -> list[tuple[str, Any]]:
    """For the worker: a long array may have to be read from the file."""
    if isinstance(value, Mapping):
        entries = list(islice(value.items(), start, start + PAGE))
    else:
        entries = list(enumerate(value[start : start + PAGE], start))
    return [(str(key), json_inside(inner) or inner) for key, inner in entries]


def _summary(value: Any) -> str:
    if not _is_nested(value):
        return str(value)
    short = isinstance(value, list | tuple) and len(value) <= 8 and not any(map(_is_nested, value))
    return ", ".join(map(str, value)) if short else plural(len(value), "item")


class ValueItem(QTreeWidgetItem):
    def __init__(self, key: str, value: Any, start: int | None = None) -> None:
        """With a `start`, it stands for the rest of its parent's value."""
        super().__init__([cell_text(key), "" if start else cell_text(_summary(value))])
        self.value, self.start, self.filled = value, start, False
        if _is_nested(value) and start is None:
            self.setChildIndicatorPolicy(QTreeWidgetItem.ChildIndicatorPolicy.ShowIndicator)


class _Tree(QTreeWidget):
    def copy(self) -> None:
        if isinstance(item := self.currentItem(), ValueItem):
            copy_text(_summary(item.value))


class ValueTree(Panel):
    def __init__(self, name: str, worker: Worker) -> None:
        super().__init__()
        self.worker = worker
        self.tree = _Tree()
        self.tree.setAccessibleName(name)
        self.tree.setHeaderLabels(["Key", "Value", "Type"])
        self.tree.header().moveSection(2, 1)
        self.types: Mapping[str, str] = {}
        self.tree.setUniformRowHeights(True)
        self.tree.setIndentation(14)
        self.tree.setColumnWidth(0, 210)
        self.tree.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        context_menus.for_copying(self.tree, "Value", self.tree.copy)
        self.tree.itemExpanded.connect(self._fill)
        self.tree.currentItemChanged.connect(self._on_current)
        self.text = QPlainTextEdit(readOnly=True)
        self.text.setAccessibleName("The whole value")
        self.text.setFont(theme.monospace())
        self.text.hide()
        self.setLayout(column(splitter("", (self.tree, 300), (self.text, 200), vertical=True)))

    def present(self, sections: Mapping[str, Any], types: Mapping[str, str]) -> None:
        """`types` names the type of the keys that have one."""
        self.types = types
        self.tree.setColumnHidden(2, not types)
        self.worker.forget(self)
        self.tree.clear()
        bold = self.font()
        bold.setBold(True)
        for title, value in sections.items():
            item = ValueItem(title, value)
            item.setFont(0, bold)
            self.tree.addTopLevelItem(item)
            item.setExpanded(True)

    def _fill(self, item: QTreeWidgetItem, start: int = 0) -> None:
        assert isinstance(item, ValueItem)
        if item.filled and not start:
            return
        item.filled, value = True, item.value

        def add(entries: list[tuple[str, Any]]) -> None:
            children = [ValueItem(key, inner) for key, inner in entries]
            for child, (key, _) in zip(children, entries, strict=True):
                child.setText(2, "" if item.parent() else self.types.get(key, ""))
            item.addChildren(children)
            if (left := len(value) - start - PAGE) > 0:
                item.addChild(ValueItem(f"{left:,} more…", value, start + PAGE))

        Channel(self.worker, "view", self).submit(lambda: _page(value, start), add)

    def _on_current(self, item: QTreeWidgetItem | None) -> None:
        value = item.value if isinstance(item, ValueItem) else None
        if isinstance(item, ValueItem) and item.start and (parent := item.parent()):
            item.setHidden(True)
            self._fill(parent, item.start)
        is_long = isinstance(value, str) and (len(value) > 30 or "\n" in value)
        self.text.setVisible(is_long)
        self.text.setPlainText(printable_lines(shorten(str(value), 20_000)) if is_long else "")
