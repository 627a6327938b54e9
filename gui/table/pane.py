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
from tensorloupe.gui.table.statistics import Statistics
from tensorloupe.gui.widgets.controls import SearchBox
from tensorloupe.gui.widgets.labels import tooltip
from tensorloupe.gui.widgets.layouts import Panel, column, row
from tensorloupe.gui.widgets.records import Column, RecordTable
from tensorloupe.gui.widgets.styling import restyle

ROOM_FOR_ALL = 900  # pixels; in fewer, statistics take the place of shape, type and size
FILTER_HELP = """Every word has to fit:
attention\tpart of the name
-bias\tleaves those out
dtype:f16\tthe type
shape:768\tan axis, or shape:768x768 for all of them
/\\.[0-3]\\./\ta regular expression"""


def _name_colour(tensor: Tensor) -> str | None:
    return "dangerous" if tensor.missing else "muted" if tensor.role in ("optimiser", "attribute") else None


def columns_for(tensors: Sequence[Tensor]) -> list[Column[Tensor]]:
    sample = random.Random(0).sample(tensors, min(len(tensors), 600))
    shape = max((shape_text(tensor.shape)[:26] for tensor in sample), key=len, default="")
    dtype = max((tensor.dtype for tensor in sample), key=len, default="")
    return [
        Column("Key", lambda t: t.name or "(no name)", lambda t: natural(t.name), colour=_name_colour),
        Column("Shape", lambda t: shape_text(t.shape), lambda t: (t.count, t.shape), shape or "-", numeric=True),
        Column("Type", lambda t: t.dtype, width=dtype or "-", colour=lambda _: "muted"),
        Column("Size", lambda t: size_text(t.nbytes), lambda t: t.nbytes, "88.8 MB", numeric=True),
    ]


class TablePane(Panel):
    chosen = Signal(object)  # a Tensor, or None
    counted = Signal(str)
    outgrown = Signal(int)  # the pixels that its columns lack

    def __init__(self, worker: Worker) -> None:
        super().__init__()
        self.document: Document | None = None
        self.branch: Branch | None = None
        self.table = RecordTable[Tensor]("Tensors", columns_for(()), worker)
        self.table.setTextElideMode(Qt.TextElideMode.ElideLeft)  # the end of a name says most
        self.table.setObjectName("tensorTable")
        self.filter = SearchBox("Filter the tensors", "Filter: attention -bias dtype:f16 shape:768", self.table)
        self.filter.setObjectName("filterBox")
        self.filter.setToolTip(tooltip(FILTER_HELP))
        self.filter.textChanged.connect(self.refilter)
        self.statistics = Statistics(self.table, worker)
        self.extra_columns: list[str] = []
        self.table.on_shown = self._on_shown
        self.table.selectionModel().currentRowChanged.connect(lambda: self.chosen.emit(self.table.current()))
        self.setLayout(column(row(self.filter, margins=(10, 10, 10, 4)), self.table))

    def present(self, document: Document | None) -> None:
        tensors = document.tensors if document else ()
        self.document = document
        if tensors is not self.table.records:
            self.branch = None
            self._filter(tensors)
            self.choose_columns(self.extra_columns)

    def choose_columns(self, titles: list[str]) -> None:
        self.extra_columns = titles
        self.statistics.present(self.document, titles)
        key, *facts = columns_for(self.table.records)
        facts = [replace(fact, needs=ROOM_FOR_ALL) for fact in facts] if titles else facts
        self.table.set_columns([key, *facts, *self.statistics.columns()])
        if titles and (lacking := self.table.horizontalHeader().length() - self.table.viewport().width()) > 0:
            self.outgrown.emit(lacking)

    def narrow(self, branch: Branch | None) -> None:
        self.branch = branch
        self.refilter()

    def refilter(self) -> None:
        self._filter(self.table.records)

    def _filter(self, tensors: Sequence[Tensor]) -> None:
        text = self.filter.text()
        rows = range(self.branch.start, self.branch.stop) if self.branch else range(len(tensors))
        narrowed = text or len(rows) < len(tensors)
        self.table.present(tensors, partial(matching_rows, tensors, rows, text) if narrowed else None)

    def reveal(self, number: int) -> None:
        """Make a tensor current, by its place in reading order."""
        if number not in self.table.source.rows:
            self.filter.clear()
        self.table.wanted = number
        self.refilter()

    def _on_shown(self, error: str | None) -> None:
        restyle(self.filter, invalid=bool(error))
        self.counted.emit(error or (self.table.count("tensor") if self.document and self.document.checkpoint else ""))
        self.chosen.emit(self.table.current())
        self.statistics.go_on()
