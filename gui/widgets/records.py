"""A table model over a plain sequence. Sorting and filtering replace its list of row numbers; there is no proxy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Generic, TypeVar

from PySide6.QtCore import QAbstractTableModel, QItemSelectionModel, QObject, Qt
from PySide6.QtGui import QResizeEvent

from tensorloupe.engine.support import jobs, spreadsheet
from tensorloupe.engine.support.text import plural
from tensorloupe.gui.shell.worker import Channel, Worker
from tensorloupe.gui.widgets import icons, theme
from tensorloupe.gui.widgets.basic import (
    LEFT,
    RIGHT,
    TOP,
    Index,
    Role,
    Rows,
    cell_text,
    copy_text,
    selected_spans,
    tooltip,
)

T = TypeVar("T")

_DISPLAY, _ALIGNMENT, _FOREGROUND = Role.DisplayRole.value, Role.TextAlignmentRole.value, Role.ForegroundRole.value
_TOOLTIP, _DECORATION = Role.ToolTipRole.value, Role.DecorationRole.value
_ONLY_THIS_ROW = QItemSelectionModel.SelectionFlag.ClearAndSelect | QItemSelectionModel.SelectionFlag.Rows


@dataclass(frozen=True)
class Column(Generic[T]):
    title: str
    text: Callable[[T], str]
    key: Callable[[T], Any] | None = None  # to sort and save by, if not the text; None sorts last
    width: str = ""  # a text as wide as it needs to be; columns without share what is left
    numeric: bool = False
    colour: Callable[[T], str | None] | None = None
    icon: Callable[[T], str | None] | None = None
    hint: Callable[[T], str] | None = None
    is_name: bool = False  # what a copy of its row holds
    needs: int = 0  # it is hidden in a table that is narrower than this, in pixels


class RecordModel(QAbstractTableModel, Generic[T]):
    def __init__(self, columns: Sequence[Column[T]], parent: QObject) -> None:
        super().__init__(parent)
        self.columns = columns
        self.records: Sequence[T] = ()
        self.rows: Sequence[int] = ()

    def show(self, records: Sequence[T], rows: Sequence[int]) -> None:
        self.beginResetModel()
        self.records, self.rows = records, rows
        self.endResetModel()

    def record(self, row: int) -> T:
        return self.records[self.rows[row]]

    def rowCount(self, parent: Index = TOP) -> int:
        return 0 if parent.isValid() else len(self.rows)

    def columnCount(self, parent: Index = TOP) -> int:
        return 0 if parent.isValid() else len(self.columns)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = _DISPLAY) -> Any:
        if orientation != Qt.Orientation.Horizontal or section >= len(self.columns):
            return None
        column = self.columns[section]
        return {_DISPLAY: column.title, _ALIGNMENT: RIGHT if column.numeric else LEFT}.get(role)

    def data(self, index: Index, role: int = _DISPLAY) -> Any:
        if role not in (_DISPLAY, _ALIGNMENT, _FOREGROUND, _TOOLTIP, _DECORATION) or not index.isValid():
            return None
        column, record = self.columns[index.column()], self.record(index.row())
        if role == _DISPLAY:
            return cell_text(column.text(record))
        if role == _ALIGNMENT:
            return RIGHT if column.numeric else LEFT
        if role == _TOOLTIP:
            return tooltip(text) if (text := (column.hint or column.text)(record)) else None
        colour = column.colour(record) if column.colour else None
        if role == _FOREGROUND:
            return theme.colour(colour) if colour else None
        return icons.icon(name, colour or "muted") if column.icon and (name := column.icon(record)) else None


class RecordTable(Rows, Generic[T]):
    """Filters and sorts on the worker, and keeps the current record through both."""

    def __init__(self, name: str, columns: Sequence[Column[T]], worker: Worker) -> None:
        super().__init__(name)
        self.source = RecordModel(columns, self)
        self.setModel(self.source)
        self.channel = Channel(worker, "view", self)
        self.records: Sequence[T] = ()
        self.choose: Callable[[], Sequence[int]] | None = None
        self.wanted: int | None = None  # the record to make current once the rows are there
        self.on_shown: Callable[[str | None], Any] = lambda error: None
        header = self.horizontalHeader()
        header.setSectionsClickable(True)
        header.setSortIndicatorShown(True)
        header.setSortIndicatorClearable(True)
        header.setSortIndicator(-1, Qt.SortOrder.AscendingOrder)
        header.sortIndicatorChanged.connect(self.refresh)

    def set_columns(self, columns: Sequence[Column[T]]) -> None:
        self.wanted = self.current_number()
        self.source.beginResetModel()
        self.source.columns = columns
        self.source.endResetModel()
        self.fit_columns()
        self.refresh()

    def present(self, records: Sequence[T], choose: Callable[[], Sequence[int]] | None = None) -> None:
        """`choose` runs on the worker, and gives the numbers of the records to show."""
        if records is not self.records:
            self.records, self.wanted = records, None
            self.source.show(records, ())
        self.choose = choose
        self.refresh()

    def refresh(self) -> None:
        header, records, choose = self.horizontalHeader(), self.records, self.choose
        section, descending = header.sortIndicatorSection(), header.sortIndicatorOrder() == Qt.SortOrder.DescendingOrder
        column = self.source.columns[section] if 0 <= section < len(self.source.columns) else None
        keep = self.current_number() if self.wanted is None else self.wanted

        def arrange() -> tuple[Sequence[int], int | None]:
            rows = choose() if choose else range(len(records))
            if column:
                keys = {row: (column.key or column.text)(records[row]) for row in jobs.paced(rows)}
                known = [row for row in rows if keys[row] is not None]
                rows = jobs.sorted_rows(known, keys.__getitem__, descending) + [r for r in rows if keys[r] is None]
            return rows, rows.index(keep) if keep is not None and keep in rows else None

        if choose or column:
            self.channel.submit(arrange, self._show, lambda error: self.on_shown(str(error)))
        else:  # every record in its place, which takes no work
            self.channel.drop()
            self._show(arrange())

    def _show(self, arranged: tuple[Sequence[int], int | None]) -> None:
        rows, current = arranged
        if rows != self.source.rows:
            self.source.show(self.records, rows)
        self.wanted = None
        if current is not None and current != self.currentIndex().row():
            self.selectionModel().setCurrentIndex(self.source.index(current, 0), _ONLY_THIS_ROW)
            self.scrollTo(self.currentIndex(), Rows.ScrollHint.PositionAtCenter)
        self.on_shown(None)

    def current_number(self) -> int | None:
        row = self.currentIndex().row()
        return self.source.rows[row] if 0 <= row < len(self.source.rows) else None

    def current(self) -> T | None:
        return None if (number := self.current_number()) is None else self.source.records[number]

    def selected(self, as_picked: bool = False) -> list[T]:
        spans = [range(span.top(), span.bottom() + 1) for span in selected_spans(self)]
        records, rows = self.source.records, self.source.rows
        return [
            records[rows[row]] for span in (spans if as_picked else sorted(spans, key=itemgetter(0))) for row in span
        ]

    def count(self, noun: str) -> str:
        shown, total = self.source.rowCount(), plural(len(self.records), noun)
        return total if shown == len(self.records) else f"{shown:,} of {total}"

    def copy(self) -> None:
        """The names of the selected rows."""
        column = next((column for column in self.source.columns if column.is_name), self.source.columns[0])
        if chosen := self.selected():
            self.channel.worker.submit("view", lambda: "\n".join(map(column.text, jobs.paced(chosen))), copy_text)

    def sort_by(self, section: int) -> None:
        """As a click on its header does."""
        header, order = self.horizontalHeader(), Qt.SortOrder
        again = (header.sortIndicatorSection(), header.sortIndicatorOrder()) == (section, order.AscendingOrder)
        header.setSortIndicator(section, order.DescendingOrder if again else order.AscendingOrder)

    def csv(self) -> Callable[[], bytes]:
        """What is shown now, for the worker to write. Numbers are whole, not as they are rounded for the eye."""
        records, rows = self.source.records, self.source.rows
        columns = self.source.columns

        def cell(column: Column[T], record: T) -> Any:
            value = column.key(record) if column.key and column.numeric else None
            return value if isinstance(value, int | float) else column.text(record)

        return lambda: spreadsheet.to_csv(
            [c.title for c in columns], ([cell(c, records[row]) for c in columns] for row in rows)
        )

    def fit_columns(self) -> None:
        metrics, widths = self.fontMetrics(), {}
        for section, column in enumerate(self.source.columns):
            self.setColumnHidden(section, self.width() < column.needs)
            if self.width() >= column.needs:
                widest = max(map(metrics.horizontalAdvance, (column.width, column.title)))
                widths[section] = widest + 26 if column.width else 0
        sharing = list(widths.values()).count(0)
        share = (self.viewport().width() - sum(widths.values())) // max(1, sharing)
        least = (26 if sharing == 1 and len(widths) > 4 else 18) * metrics.averageCharWidth()
        for section, width in widths.items():
            self.setColumnWidth(section, width or max(share, least))

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        if event.size().width() != event.oldSize().width():
            self.fit_columns()
