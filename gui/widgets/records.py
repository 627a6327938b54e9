"""A table over a plain sequence of records. Sorting and filtering replace its list of record numbers, with no proxy."""

import random
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from msgspec import Struct
from PySide6.QtCore import QAbstractTableModel, QItemSelectionModel, QObject, Qt
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QTableView, QWidget

from tensorloupe.engine.api.core import jobs
from tensorloupe.engine.api.text import plural, to_csv
from tensorloupe.gui.services.worker import Channel, Worker
from tensorloupe.gui.widgets import icons, theme
from tensorloupe.gui.widgets.item_views import (
    ALIGNMENT_ROLE,
    DECORATION_ROLE,
    DISPLAY_ROLE,
    FOREGROUND_ROLE,
    LEFT,
    NO_INDEX,
    RIGHT,
    TOOLTIP_ROLE,
    Index,
    selected_spans,
)
from tensorloupe.gui.widgets.keys import KeyDelegate
from tensorloupe.gui.widgets.labels import cell_text, copy_text, tooltip

T = TypeVar("T")

_ANSWERED_ROLES = (DISPLAY_ROLE, ALIGNMENT_ROLE, FOREGROUND_ROLE, TOOLTIP_ROLE, DECORATION_ROLE)
_ONLY_THIS_ROW = QItemSelectionModel.SelectionFlag.ClearAndSelect | QItemSelectionModel.SelectionFlag.Rows
_CELL_PADDING = 26  # In pixels.
ICON_WIDTH = 22  # These are the pixels of a cell's icon and of the gap after it.
NEVER_FITS = 1 << 20  # A column that needs this many pixels stays hidden.
_SAMPLED = 500  # This many records decide how wide the columns are.
WIDEST_CELL = 26  # A column widens for a text of up to this many characters.


class Column(Struct, Generic[T], frozen=True):
    """How one column of a `RecordTable` shows a record."""

    title: str
    text: Callable[[T], str]
    key: Callable[[T], Any] | None = None  # What to sort and save by, if not the text. A key of None sorts last.
    width: str = ""  # A text that the column has room for at least. Columns without one share the width that is left.
    numeric: bool = False
    colour: Callable[[T], str | None] | None = None  # Gives the name of a colour of the theme.
    icon: Callable[[T], str | None] | None = None  # Gives the name of an icon.
    hint: Callable[[T], str] | None = None  # Gives the tooltip, if that is not the text.
    plain: Callable[[T], str] | None = None  # Gives what is copied and saved, if the text says more than that.
    is_name: bool = False  # Whether copying a row copies this column.
    is_key: bool = False  # Whether it holds dotted names, such as those of tensors.
    needs: int = 0  # The column is hidden in a table that is narrower than this, in pixels.


def muted(_record: object) -> str:
    """Give every cell the muted colour, as a column's `colour`."""
    return "muted"


class RecordModel(QAbstractTableModel, Generic[T]):
    """Qt's model of a `RecordTable`. `rows` holds the number of the record that each row shows."""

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

    def rowCount(self, parent: Index = NO_INDEX) -> int:
        return 0 if parent.isValid() else len(self.rows)

    def columnCount(self, parent: Index = NO_INDEX) -> int:
        return 0 if parent.isValid() else len(self.columns)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = DISPLAY_ROLE) -> Any:
        if orientation != Qt.Orientation.Horizontal or section >= len(self.columns):
            return None
        column = self.columns[section]
        if role == DISPLAY_ROLE:
            return column.title
        if role == ALIGNMENT_ROLE:
            return RIGHT if column.numeric else LEFT
        return None

    def data(self, index: Index, role: int = DISPLAY_ROLE) -> Any:
        if role not in _ANSWERED_ROLES or not index.isValid():
            return None
        column, record = self.columns[index.column()], self.record(index.row())
        if role == DISPLAY_ROLE:
            return cell_text(column.text(record))
        if role == ALIGNMENT_ROLE:
            return RIGHT if column.numeric else LEFT
        if role == TOOLTIP_ROLE:
            text = column.hint(record) if column.hint else column.text(record)
            return tooltip(text) if text else None
        colour = column.colour(record) if column.colour else None
        if role == FOREGROUND_ROLE:
            return theme.colour(colour) if colour else None
        icon = column.icon(record) if column.icon else None
        return icons.icon(icon, colour or "muted") if icon else None


class RecordTable(QTableView, Generic[T]):
    """A table that stays quick at 100,000 records. It filters and sorts on the worker, and keeps the current record."""

    def __init__(self, name: str, columns: Sequence[Column[T]], worker: Worker) -> None:
        super().__init__(showGrid=False, wordWrap=False)
        self.setViewport(QWidget())  # To wrap the viewport that Qt made, PySide would first make every widget class.
        self.channel = Channel(worker, "view", self)
        self.records: Sequence[T] = ()
        self.choose: Callable[[], Sequence[int]] | None = None
        # This adds to the sorted rows any that belong under them. It runs on the worker.
        self.unfold: Callable[[Sequence[int]], Sequence[int]] = lambda rows: rows
        self.wanted: int | None = None  # The number of the record to make current once the rows have arrived.
        # This is called when the rows have arrived, or with the message of a filter that failed.
        self.on_shown: Callable[[str | None], Any] = lambda error: None
        self.source = RecordModel(columns, self)
        self._longest: dict[int, str] = {}  # The longest text that was seen in each column of a fixed width.
        self.setObjectName("rows")
        self.setAccessibleName(name)
        self.setAlternatingRowColors(True)
        self.setTabKeyNavigation(False)
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.setHorizontalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
        self.setModel(self.source)
        self._set_up_headers()
        self._keys = KeyDelegate(self)
        self._paint_keys()

    def _set_up_headers(self) -> None:
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 11)
        header = self.horizontalHeader()
        # If it shared the table's selection, the header would ask about every selected row on each repaint.
        header.setSelectionModel(QItemSelectionModel(self.source, self))
        header.setHighlightSections(False)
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
        self._paint_keys()
        self.measure_cells()
        self.refresh()

    def _paint_keys(self) -> None:
        for section, column in enumerate(self.source.columns):
            if column.is_key:
                self.setItemDelegateForColumn(section, self._keys)
            elif self.itemDelegateForColumn(section) is self._keys:
                self.setItemDelegateForColumn(section, self.itemDelegate())

    def present(self, records: Sequence[T], choose: Callable[[], Sequence[int]] | None = None) -> None:
        """Show records. `choose` is the filter: it runs on the worker, and returns the numbers of those to show."""
        if records is not self.records:
            self.records, self.wanted = records, None
            self.source.show(records, ())
            self.measure_cells()
        self.choose = choose
        self.refresh()

    def refresh(self) -> None:
        """Filter and sort the records again."""
        header, records, choose, unfold = self.horizontalHeader(), self.records, self.choose, self.unfold
        section = header.sortIndicatorSection()
        sort_column = self.source.columns[section] if 0 <= section < len(self.source.columns) else None
        descending = header.sortIndicatorOrder() == Qt.SortOrder.DescendingOrder
        current = self.current_number() if self.wanted is None else self.wanted

        def arrange() -> tuple[Sequence[int], int | None]:
            rows = choose() if choose else range(len(records))
            if sort_column:
                rows = _sorted(rows, records, sort_column, descending)
            rows = unfold(rows)
            if current is not None and current in rows:
                return rows, rows.index(current)
            return rows, None

        if choose or sort_column:
            self.channel.submit(arrange, lambda result: self._show(*result), lambda error: self.on_shown(str(error)))
        else:  # Showing every record in its own place takes no work.
            self.channel.drop()
            self._show(*arrange())

    def _show(self, rows: Sequence[int], current_row: int | None) -> None:
        if rows != self.source.rows:
            self.source.show(self.records, rows)
        self.wanted = None
        if current_row is not None and current_row != self.currentIndex().row():
            index = self.source.index(current_row, 0)
            is_in_view = self.viewport().rect().contains(self.visualRect(index).center())
            self.selectionModel().setCurrentIndex(index, _ONLY_THIS_ROW)
            if not is_in_view:
                self.scrollTo(index, QTableView.ScrollHint.PositionAtCenter)
        self.on_shown(None)

    def current_number(self) -> int | None:
        """Return the place of the current record in `records`."""
        row = self.currentIndex().row()
        return self.source.rows[row] if 0 <= row < len(self.source.rows) else None

    def current(self) -> T | None:
        number = self.current_number()
        return None if number is None else self.source.records[number]

    def selected(self, as_picked: bool = False) -> list[T]:
        """Return the selected records from top to bottom or, with `as_picked`, in the order of their selection."""
        spans = [range(span.top(), span.bottom() + 1) for span in selected_spans(self)]
        if not as_picked:
            spans.sort(key=lambda span: span.start)
        records, rows = self.source.records, self.source.rows
        return [records[rows[row]] for span in spans for row in span]

    def count(self, noun: str) -> str:
        """Return how many records are shown, as in `5 tensors` or `2 of 5 tensors`."""
        shown, total = self.source.rowCount(), plural(len(self.records), noun)
        return total if shown == len(self.records) else f"{shown:,} of {total}"

    def copy(self) -> None:
        """Copy the names of the selected records."""
        column = next((column for column in self.source.columns if column.is_name), self.source.columns[0])
        text = column.plain or column.text
        if records := self.selected():
            self.channel.worker.submit("view", lambda: "\n".join(map(text, jobs.paced(records))), copy_text)

    def sort_by(self, section: int) -> None:
        """Sort by a column, or reverse the order if the table is sorted by it already."""
        header = self.horizontalHeader()
        if header.sortIndicatorSection() == section and header.sortIndicatorOrder() == Qt.SortOrder.AscendingOrder:
            header.setSortIndicator(section, Qt.SortOrder.DescendingOrder)
        else:
            header.setSortIndicator(section, Qt.SortOrder.AscendingOrder)

    def csv(self) -> Callable[[], bytes]:
        """Return a function for the worker that gives the rows now shown as CSV, with their numbers unrounded."""
        records, rows, columns = self.source.records, self.source.rows, self.source.columns

        def cell(column: Column[T], record: T) -> Any:
            value = column.key(record) if column.key and column.numeric else None
            return value if isinstance(value, int | float) else (column.plain or column.text)(record)

        def encode() -> bytes:
            lines = ([cell(column, records[row]) for column in columns] for row in rows)
            return to_csv([column.title for column in columns], lines)

        return encode

    def measure_cells(self) -> None:
        """Make the columns of a fixed width as wide as a sample of the records needs them."""
        records = self.source.records
        sample = random.Random(0).sample(records, min(len(records), _SAMPLED))
        self._longest = {
            section: max(map(column.text, sample), key=len, default="")[:WIDEST_CELL]
            for section, column in enumerate(self.source.columns)
            if column.width
        }
        self.fit_columns()

    def fit_columns(self) -> None:
        """Hide the columns that need a wider table, and divide the spare width among those with no fixed width."""
        metrics = self.fontMetrics()
        fixed: dict[int, int] = {}
        flexible: list[int] = []
        for section, column in enumerate(self.source.columns):
            is_hidden = self.width() < column.needs
            self.setColumnHidden(section, is_hidden)
            if is_hidden:
                continue
            if column.width:
                texts = column.width, column.title, self._longest.get(section, "")
                fixed[section] = max(map(metrics.horizontalAdvance, texts)) + _CELL_PADDING
                fixed[section] += ICON_WIDTH if column.icon else 0
            else:
                flexible.append(section)
        # Beside many fixed columns, a lone column of names would otherwise be squeezed until it says nothing.
        least_characters = 32 if len(flexible) == 1 and len(fixed) > 3 else 18
        least_width = least_characters * metrics.averageCharWidth()
        # In a wider font than `needs` reckons with, the last columns that it let in give way.
        optional = sorted((need, section) for section in fixed if (need := self.source.columns[section].needs))
        while optional and sum(fixed.values()) + least_width * len(flexible) > self.viewport().width():
            _, section = optional.pop()
            self.setColumnHidden(section, True)
            del fixed[section]
        share = (self.viewport().width() - sum(fixed.values())) // max(1, len(flexible))
        flexible_width = max(share, least_width)
        for section, width in fixed.items():
            self.setColumnWidth(section, width)
        for section in flexible:
            self.setColumnWidth(section, flexible_width)

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        if event.size().width() != event.oldSize().width():
            self.fit_columns()


def _sorted(rows: Sequence[int], records: Sequence[T], column: Column[T], descending: bool) -> list[int]:
    """Return record numbers sorted by a column. The records that have no value in it come last."""
    key_of = column.key or column.text
    keys = {row: key_of(records[row]) for row in jobs.paced(rows)}
    with_key = [row for row in rows if keys[row] is not None]
    without_key = [row for row in rows if keys[row] is None]
    return jobs.sorted_rows(with_key, keys.__getitem__, descending) + without_key
