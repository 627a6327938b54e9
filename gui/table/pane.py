"""The filter box and the table of tensors under it."""

import random
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from PySide6.QtCore import Qt, Signal

from tensorloupe.engine.api.browsing import Branch, matching_rows
from tensorloupe.engine.api.core import Tensor
from tensorloupe.engine.api.text import natural, shape_text, size_text
from tensorloupe.gui.document import Document
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.table.statistics import USUAL_STATISTICS, StatisticsColumns
from tensorloupe.gui.widgets.controls import SearchBox
from tensorloupe.gui.widgets.labels import tooltip
from tensorloupe.gui.widgets.layouts import Panel, column, row
from tensorloupe.gui.widgets.records import Column, RecordTable, muted
from tensorloupe.gui.widgets.styling import restyle

ROOM_FOR_ALL = 900  # In fewer pixels than this, statistics take the place of shape, type and size.
FILTER_HELP = """Every word has to fit:
attention\tpart of the name
-bias\tleaves those out
dtype:f16\tthe type
shape:768\tan axis, or shape:768x768 for all of them
/\\.[0-3]\\./\ta regular expression"""


def _name_colour(tensor: Tensor) -> str | None:
    if tensor.missing:
        return "dangerous"
    return "muted" if tensor.role in ("optimiser", "attribute") else None


def _basic_columns(tensors: Sequence[Tensor]) -> list[Column[Tensor]]:
    """Return the columns for key, shape, type and size, as wide as a sample of the tensors needs them."""
    sample = random.Random(0).sample(tensors, min(len(tensors), 600))
    longest_shape = max((shape_text(tensor.shape)[:26] for tensor in sample), key=len, default="")
    longest_dtype = max((tensor.dtype for tensor in sample), key=len, default="")
    return [
        Column(
            "Key",
            text=lambda tensor: tensor.name or "(no name)",
            key=lambda tensor: natural(tensor.name),
            colour=_name_colour,
        ),
        Column(
            "Shape",
            text=lambda tensor: shape_text(tensor.shape),
            key=lambda tensor: (tensor.count, tensor.shape),
            width=longest_shape or "-",
            numeric=True,
        ),
        Column("Dtype", text=lambda tensor: tensor.dtype, width=longest_dtype or "-", colour=muted),
        Column(
            "Size",
            text=lambda tensor: size_text(tensor.nbytes),
            key=lambda tensor: tensor.nbytes,
            width="88.8 MB",
            numeric=True,
        ),
    ]


class TablePane(Panel):
    """A document's tensors, narrowed by the filter and by a branch of the structure tree."""

    chosen = Signal(object)  # The current `Tensor`, or None.
    counted = Signal(str)  # How many tensors are shown, or what is wrong with the filter.
    outgrown = Signal(int)  # How many more pixels the columns need.

    def __init__(self, worker: Worker) -> None:
        super().__init__()
        self.document: Document | None = None
        self.branch: Branch | None = None
        self.extra_columns: list[str] = []  # The titles of the statistics that are shown.
        self.table = RecordTable[Tensor]("Tensors", _basic_columns(()), worker)
        self.table.setTextElideMode(Qt.TextElideMode.ElideLeft)  # The end of a name says most.
        self.table.setObjectName("tensorTable")
        self.table.on_shown = self._on_shown
        self.table.selectionModel().currentRowChanged.connect(lambda: self.chosen.emit(self.table.current()))
        self.filter = SearchBox("Filter the tensors", "Filter: attention -bias dtype:f16 shape:768", self.table)
        self.filter.setObjectName("filterBox")
        self.filter.setToolTip(tooltip(FILTER_HELP))
        self.filter.textChanged.connect(self.refilter)
        self.statistics = StatisticsColumns(self.table, worker)
        self.setLayout(column(row(self.filter, margins=(10, 10, 10, 4)), self.table))

    def present(self, document: Document | None) -> None:
        tensors = document.tensors if document else ()
        self.document = document
        if tensors is not self.table.records:
            self.branch = None
            self._filter(tensors)
            self.choose_columns(self.extra_columns)

    def choose_columns(self, titles: list[str]) -> None:
        """Show these of `ALL_STATISTICS` after the basic columns."""
        self.extra_columns = titles
        self.statistics.present(self.document, titles)
        key, *facts = _basic_columns(self.table.records)
        if titles:
            facts = [replace(fact, needs=ROOM_FOR_ALL) for fact in facts]
        self.table.set_columns([key, *facts, *self.statistics.columns()])
        lacking = self.table.horizontalHeader().length() - self.table.viewport().width()
        if titles and lacking > 0:
            self.outgrown.emit(lacking)

    def toggle_column(self, title: str) -> None:
        if title in self.extra_columns:
            self.choose_columns([other for other in self.extra_columns if other != title])
        else:
            self.choose_columns([*self.extra_columns, title])

    def toggle_statistics(self) -> None:
        """Show the usual statistics or, if any are shown, none."""
        self.choose_columns([] if self.extra_columns else USUAL_STATISTICS)

    def narrow(self, branch: Branch | None) -> None:
        """Show only the tensors of one branch."""
        self.branch = branch
        self.refilter()

    def refilter(self) -> None:
        self._filter(self.table.records)

    def reveal(self, number: int) -> None:
        """Make a tensor current, by its place in reading order. A filter that hides it is cleared."""
        if number not in self.table.source.rows:
            self.filter.clear()
        self.table.wanted = number
        self.refilter()

    def _filter(self, tensors: Sequence[Tensor]) -> None:
        text = self.filter.text()
        rows = range(self.branch.start, self.branch.stop) if self.branch else range(len(tensors))
        if text or len(rows) < len(tensors):
            self.table.present(tensors, partial(matching_rows, tensors, rows, text))
        else:
            self.table.present(tensors)

    def _on_shown(self, error: str | None) -> None:
        restyle(self.filter, invalid=bool(error))
        count = self.table.count("tensor") if self.document and self.document.checkpoint else ""
        self.counted.emit(error or count)
        self.chosen.emit(self.table.current())
        self.statistics.measure_more()
