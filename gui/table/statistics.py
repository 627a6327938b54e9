"""The table's optional columns of statistics, which fill in as they are measured, visible rows first."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, QRectF
from PySide6.QtGui import QPainter
from PySide6.QtWidgets import QStyledItemDelegate, QStyleOptionViewItem

from tensorloupe.engine.api.core import Tensor, TensorloupeError, jobs
from tensorloupe.gui.document import Document
from tensorloupe.gui.services.worker import Channel, Stopped, Worker
from tensorloupe.gui.widgets import theme
from tensorloupe.gui.widgets.item_views import Index
from tensorloupe.gui.widgets.records import Column, RecordTable

if TYPE_CHECKING:
    from tensorloupe.engine.api.analysis import Stats

HISTOGRAM = "Histogram"
FIELDS = {
    "Min": "min",
    "Max": "max",
    "Mean": "mean",
    "Std": "std",
    "Norm": "norm",
    "Zeros": "zeros",
    "NaN": "nan",
    "Inf": "inf",
}
USUAL = [HISTOGRAM, "Min", "Max", "Std", "NaN"]
FIRST = 4  # after key, shape, type and size
BATCH_VALUES, BATCH_TENSORS = 1 << 26, 1000


class Statistics(QObject):
    def __init__(self, table: RecordTable[Tensor], worker: Worker) -> None:
        super().__init__(table)
        self.table, self.channel = table, Channel(worker, "columns")
        self.document: Document | None = None
        self.titles: list[str] = []
        self.shapes: dict[str, list[float]] = {}  # each tensor's small histogram, from 0 to 1
        self.tried: set[str] = set()
        self.rest: Iterator[Tensor] = iter(())
        table.setItemDelegateForColumn(FIRST, _Sparklines(self))
        table.verticalScrollBar().valueChanged.connect(self.go_on)

    def present(self, document: Document | None, titles: list[str]) -> None:
        if document is not self.document:
            self.shapes = {}
        self.document, self.titles, self.tried = document, titles, set()
        self.rest = iter(document.tensors if document else ())
        self.channel.drop()

    def columns(self) -> list[Column[Tensor]]:
        known = self.document.stats if self.document else {}

        sparkline = [Column[Tensor](HISTOGRAM, lambda _: "", width="-")] if HISTOGRAM in self.titles else []
        return sparkline + [_column(title, field, known) for title, field in FIELDS.items() if title in self.titles]

    def go_on(self) -> None:
        document, table = self.document, self.table
        if not (document and self.titles) or self.channel.busy:
            return
        first, last = max(0, table.rowAt(0)), table.rowAt(table.viewport().height())
        visible = map(table.source.record, range(first, last + 1 if last >= 0 else table.source.rowCount()))
        drawn = HISTOGRAM in self.titles
        batch = _batch(t for t in islice(visible, 200) if t.name not in (self.shapes if drawn else self.tried))
        drawn, batch = drawn and bool(batch), batch or _batch(t for t in self.rest if t.name not in self.tried)
        if not batch:
            return
        done, total = len(self.tried), len(document.tensors)
        self.tried |= {tensor.name for tensor in batch}

        def work() -> dict[str, list[float]]:
            from tensorloupe.engine.api.analysis import histogram, is_readable, measure_all

            with jobs.subtask("Measuring", done, total):
                readable = [tensor for tensor in batch if is_readable(tensor)]
                document.stats |= {
                    s.name: s for s in measure_all([t for t in readable if t.name not in document.stats])
                }
                counted = {t.name: histogram(t, document.stats[t.name], 24) for t in readable if drawn}
            shapes = {name: (each.counts / each.counts.max()).tolist() for name, each in counted.items() if each}
            return {tensor.name: shapes.get(tensor.name, []) for tensor in batch if drawn}

        self.channel.submit(work, self._arrived, self._failed)

    def _arrived(self, shapes: dict[str, list[float]]) -> None:
        self.shapes |= shapes
        self.table.viewport().update()
        self.go_on()
        if not self.channel.busy and self.table.horizontalHeader().sortIndicatorSection() >= FIRST and not shapes:
            self.table.refresh()

    def _failed(self, error: TensorloupeError) -> None:
        self.document = None  # until the columns are chosen again
        if not isinstance(error, Stopped):
            self.channel.worker.failed.emit(str(error))


def _column(title: str, field: str, known: "Mapping[str, Stats]") -> Column[Tensor]:
    is_count = field in ("zeros", "nan", "inf")

    def value(tensor: Tensor) -> float | None:
        return getattr(known.get(tensor.name), field, None)

    def text(tensor: Tensor) -> str:
        return "" if (found := value(tensor)) is None else format(found, "," if isinstance(found, int) else ".3g")

    def colour(tensor: Tensor) -> str | None:
        return "dangerous" if field in ("nan", "inf") and value(tensor) else "muted" if is_count else None

    return Column(title, text, value, "88,888" if is_count else "-0.000888", numeric=True, colour=colour)


def _batch(tensors: Iterator[Tensor]) -> list[Tensor]:
    batch, values = [], 0
    for tensor in islice(tensors, BATCH_TENSORS):
        batch.append(tensor)
        if (values := values + tensor.count) >= BATCH_VALUES:
            break
    return batch


class _Sparklines(QStyledItemDelegate):
    def __init__(self, statistics: Statistics) -> None:
        super().__init__(statistics)
        self.statistics = statistics

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        super().paint(painter, option, index)
        source = self.statistics.table.source
        if source.columns[index.column()].title == HISTOGRAM:
            shape, area = (
                self.statistics.shapes.get(source.record(index.row()).name, []),
                QRectF(option.rect).adjusted(9, 5, -9, -5),
            )
            width, colour = area.width() / max(len(shape), 8), theme.colour("accent", 0.8)
            for number, share in enumerate(shape):
                height = max(share * area.height(), 1.0 if share else 0.0)
                painter.fillRect(QRectF(area.left() + number * width, area.bottom() - height, width, height), colour)
