"""The table's optional columns of statistics, which fill in as they are measured, visible rows first."""

from collections.abc import Container, Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, QRectF
from PySide6.QtGui import QPainter
from PySide6.QtWidgets import QStyledItemDelegate, QStyleOptionViewItem

from tensorloupe.engine.api.core import Tensor, TensorloupeError, announce_reading, fetching, jobs
from tensorloupe.gui.document import Document
from tensorloupe.gui.services.worker import Channel, Stopped, Worker
from tensorloupe.gui.widgets import theme
from tensorloupe.gui.widgets.item_views import Index
from tensorloupe.gui.widgets.records import Column, RecordTable

if TYPE_CHECKING:
    from tensorloupe.engine.api.analysis import Stats

HISTOGRAM = "Histogram"
_STATS_FIELDS = {
    "Min": "min",
    "Max": "max",
    "Mean": "mean",
    "Std": "std",
    "Norm": "norm",
    "Zeros": "zeros",
    "NaN": "nan",
    "Inf": "inf",
}
ALL_STATISTICS = [HISTOGRAM, *_STATS_FIELDS]
USUAL_STATISTICS = [HISTOGRAM, "Min", "Max", "Std", "NaN"]
FIRST_SECTION = 4  # The statistics come after key, shape, type and size.
MOST_VISIBLE_ROWS = 200
BATCH_VALUES = 1 << 26
BATCH_TENSORS = 1000
FEWEST_BARS = 8  # A sparkline of fewer bars is drawn as narrow as if it had this many.


class StatisticsColumns(QObject):
    """Makes the columns, and measures their tensors a batch at a time. Only rows in view get a histogram."""

    def __init__(self, table: RecordTable[Tensor], worker: Worker) -> None:
        super().__init__(table)
        self.table = table
        self.channel = Channel(worker, "columns")
        self.document: Document | None = None
        self.titles: list[str] = []
        self.sparklines: dict[str, list[float]] = {}  # The bars of each tensor's histogram, from 0 to 1.
        self.submitted: set[str] = set()  # The names of the tensors that have been in a batch.
        self.remaining: Iterator[Tensor] = iter(())
        table.setItemDelegateForColumn(FIRST_SECTION, _SparklineDelegate(self))
        table.verticalScrollBar().valueChanged.connect(self.measure_more)

    def present(self, document: Document | None, titles: list[str]) -> None:
        """Start over, with these columns for this document."""
        if document is not self.document:
            self.sparklines = {}
        self.document = document
        self.titles = titles
        self.submitted = set()
        self.remaining = iter(document.tensors if document else ())
        self.channel.drop()

    def columns(self) -> list[Column[Tensor]]:
        known = self.document.stats if self.document else {}
        columns = [_column(title, field, known) for title, field in _STATS_FIELDS.items() if title in self.titles]
        if HISTOGRAM in self.titles:
            columns.insert(0, Column(HISTOGRAM, lambda _: "", width="-"))
        return columns

    def measure_more(self) -> None:
        """Submit the next batch, unless one is under way: the rows in view, or else any that remain."""
        if not (self.document and self.titles) or self.channel.busy:
            return
        with_sparklines = HISTOGRAM in self.titles
        finished: Container[str] = self.sparklines.keys() if with_sparklines else self.submitted
        if visible := _batch(tensor for tensor in self._visible_tensors() if tensor.name not in finished):
            self._submit(self.document, visible, with_sparklines)
        elif others := _batch(tensor for tensor in self.remaining if tensor.name not in self.submitted):
            self._submit(self.document, others, with_sparklines=False)

    def _visible_tensors(self) -> list[Tensor]:
        table = self.table
        first = max(0, table.rowAt(0))
        last = table.rowAt(table.viewport().height())
        stop = last + 1 if last >= 0 else table.source.rowCount()
        return [table.source.record(row) for row in range(first, stop)[:MOST_VISIBLE_ROWS]]

    def _submit(self, document: Document, batch: list[Tensor], with_sparklines: bool) -> None:
        done = len(self.submitted)
        self.submitted |= {tensor.name for tensor in batch}

        def work() -> dict[str, list[float]]:
            from tensorloupe.engine.api.analysis import measure_missing, sparkline

            if not done:  # The batches go on to the last tensor, so the first one asks for them all.
                announce_reading(tensor for tensor in document.tensors if tensor.name not in document.stats)
            fetching.waive_announcements()
            with jobs.subtask("Measuring", done, len(document.tensors)):
                measure_missing(batch, document.stats)
                if not with_sparklines:
                    return {}
                return {tensor.name: sparkline(tensor, document.stats.get(tensor.name)) for tensor in batch}

        self.channel.submit(work, self._on_measured, self._on_failed)

    def _on_measured(self, sparklines: dict[str, list[float]]) -> None:
        self.sparklines |= sparklines
        self.table.viewport().update()
        self.measure_more()
        is_sorted_by_statistic = self.table.horizontalHeader().sortIndicatorSection() >= FIRST_SECTION
        # Sparklines are also drawn after each scroll, which changes no number and must not sort again.
        if is_sorted_by_statistic and not self.channel.busy and not sparklines:
            self.table.refresh()

    def _on_failed(self, error: TensorloupeError) -> None:
        self.document = None  # Nothing more is measured until the columns are chosen again.
        if not isinstance(error, Stopped):
            self.channel.worker.report(error)


def _column(title: str, field: str, known: "Mapping[str, Stats]") -> Column[Tensor]:
    """Return the column for one field of `Stats`. A cell is empty until `known` has its tensor."""
    is_count = field in ("zeros", "nan", "inf")

    def value(tensor: Tensor) -> float | None:
        return getattr(known.get(tensor.name), field, None)

    def text(tensor: Tensor) -> str:
        number = value(tensor)
        if number is None:
            return ""
        return f"{number:,}" if isinstance(number, int) else f"{number:.3g}"

    def colour(tensor: Tensor) -> str | None:
        if field in ("nan", "inf") and value(tensor):
            return "dangerous"
        return "muted" if is_count else None

    return Column(title, text, value, width="88,888" if is_count else "-0.000888", numeric=True, colour=colour)


def _batch(tensors: Iterator[Tensor]) -> list[Tensor]:
    """Take tensors until there are `BATCH_TENSORS` of them, or they hold `BATCH_VALUES` values."""
    batch = []
    values = 0
    for tensor in islice(tensors, BATCH_TENSORS):
        batch.append(tensor)
        values += tensor.count
        if values >= BATCH_VALUES:
            break
    return batch


class _SparklineDelegate(QStyledItemDelegate):
    """Paints a tensor's small histogram into its cell."""

    def __init__(self, statistics: StatisticsColumns) -> None:
        super().__init__(statistics)
        self.statistics = statistics

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        super().paint(painter, option, index)
        source = self.statistics.table.source
        if source.columns[index.column()].title != HISTOGRAM:
            return
        bars = self.statistics.sparklines.get(source.record(index.row()).name, [])
        area = QRectF(option.rect).adjusted(9, 5, -9, -5)
        width = area.width() / max(len(bars), FEWEST_BARS)
        colour = theme.colour("accent", 0.8)
        for number, share in enumerate(bars):
            if share:
                height = max(share * area.height(), 1.0)
                painter.fillRect(QRectF(area.left() + number * width, area.bottom() - height, width, height), colour)
