"""The parts of the library that filter it when they are clicked: the counts above the table, and its cells."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from PySide6.QtCore import QEvent, QObject, QPoint, Qt, QTimer, Signal
from PySide6.QtGui import QGuiApplication, QMouseEvent

from tensorloupe.engine.api.core import LEVELS, jobs
from tensorloupe.engine.api.library import FIELDS, kind_in_words, total_size
from tensorloupe.engine.api.text import plural, size_text
from tensorloupe.gui.files.tree import FileItem
from tensorloupe.gui.widgets.controls import button
from tensorloupe.gui.widgets.labels import Label
from tensorloupe.gui.widgets.layouts import STRETCH, Panel, row
from tensorloupe.gui.widgets.records import Column, RecordTable

_FIELD_OF_COLUMN = {"Verdict": "verdict", "Kind": "kind", "Family": "family", "Format": "format", "Dtype": "dtype"}
_TEXT_INDENT = 12  # The pixels between a cell's edge and its text.
_ICON_WIDTH = 22


class Totals(NamedTuple):
    """What is known of a library as a whole."""

    models: int
    size: int
    counts: Counter[str]  # How many models each word of the filter would show.
    unchecked: int
    empty_columns: set[str]  # The titles of those in which no model has anything.


def add_up(items: Sequence[FileItem], columns: Sequence[Column[FileItem]]) -> Totals:
    """Return a library's totals. This runs on the worker."""
    entries = [item.entry for item in jobs.paced(items) if item.entry]
    counts = Counter(f"verdict:{entry.verdict}" for entry in jobs.paced(entries))
    counts["blob:orphaned"] = sum(entry.is_orphan for entry in entries)
    empty = {column.title for column in columns if not any(map(column.text, jobs.paced(items)))}
    return Totals(len(items), total_size(jobs.paced(entries)), counts, len(items) - len(entries), empty)


class Summary(Panel):
    """The number of models, their size, and a link for each verdict that some have."""

    chosen = Signal(str)  # A word for the filter.

    def __init__(self) -> None:
        super().__init__()
        self.before, self.after = Label("", "muted"), Label("", "muted")
        words = [*(f"verdict:{level}" for level in reversed(LEVELS)), "blob:orphaned"]
        self.links = {word: button("", partial(self.chosen.emit, word), "link") for word in words}
        self.setLayout(row(self.before, *self.links.values(), self.after, STRETCH, spacing=4))
        self.present(Totals(0, 0, Counter(), 0, set()))

    def present(self, totals: Totals) -> None:
        self.before.setText(f"{plural(totals.models, 'model')}  ·  {size_text(totals.size)}")
        for word, link in self.links.items():
            link.setText(f"{totals.counts[word]:,} {word.partition(':')[2]}")
            link.setVisible(totals.counts[word] > 0)
        self.after.setText(f"{totals.unchecked:,} not checked" if totals.unchecked else "")


class CellFilter(QObject):
    """Turns a click on the text of a verdict, a kind, a family, a format or a dtype into a word for the filter."""

    chosen = Signal(str)

    def __init__(self, table: RecordTable[FileItem]) -> None:
        super().__init__(table)
        self.table = table
        self.word = ""
        # The rows must not move until it is clear that this is no double click, which opens the model.
        interval = QGuiApplication.styleHints().mouseDoubleClickInterval()
        self.pause = QTimer(self, singleShot=True, interval=interval)
        self.pause.timeout.connect(lambda: self.chosen.emit(self.word))
        table.setMouseTracking(True)
        table.viewport().installEventFilter(self)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if isinstance(event, QMouseEvent):
            word = "" if event.modifiers() else self._word_at(event.position().toPoint())
            self.table.viewport().setCursor(Qt.CursorShape.PointingHandCursor if word else Qt.CursorShape.ArrowCursor)
            if event.type() == QEvent.Type.MouseButtonPress and event.button() == Qt.MouseButton.LeftButton and word:
                self.word = word
                self.pause.start()
            elif event.type() == QEvent.Type.MouseButtonDblClick or (event.buttons() and word != self.word):
                self.pause.stop()
        return False

    def _word_at(self, point: QPoint) -> str:
        table = self.table
        index = table.indexAt(point)
        if not index.isValid():
            return ""
        column, entry = table.source.columns[index.column()], table.source.record(index.row()).entry
        field = _FIELD_OF_COLUMN.get(column.title)
        width = table.fontMetrics().horizontalAdvance(index.data()) + _TEXT_INDENT + (_ICON_WIDTH if column.icon else 0)
        if not (entry and field and index.data()) or point.x() > table.visualRect(index).left() + width:
            return ""
        value = kind_in_words(entry.identity) if field == "kind" else str(FIELDS[field](entry))
        if field in ("verdict", "family"):
            return f"{field}:{value.split(', ')[0]}"
        return f"{field}:={value.lower().replace(' ', '_')}"
