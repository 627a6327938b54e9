"""The Rows tab: the statistics of each row, column, head or expert. An embedding's rows come with their tokens."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from PySide6.QtCore import QSignalBlocker
from PySide6.QtWidgets import QCheckBox

from tensorloupe.engine.api.analysis import (
    Line,
    Neighbour,
    RowStatistics,
    TokenRows,
    may_have_tokens,
    row_statistics,
    token_rows,
)
from tensorloupe.engine.api.browsing import is_named_as_token_table, split_of
from tensorloupe.engine.api.core import TensorloupeError, jobs
from tensorloupe.engine.api.text import number_text, token_text
from tensorloupe.gui.detail.subjects import TensorSubject
from tensorloupe.gui.detail.view import View
from tensorloupe.gui.plots.lines import LinePlot
from tensorloupe.gui.services.worker import Channel, Worker
from tensorloupe.gui.widgets import saving
from tensorloupe.gui.widgets.controls import IconButton, SearchBox, combo_box
from tensorloupe.gui.widgets.labels import ElidedLabel, Label, capitalised
from tensorloupe.gui.widgets.layouts import Panel, column, row, splitter
from tensorloupe.gui.widgets.records import Column, RecordTable, muted

NEIGHBOURS = 30
_NUMBER_WIDTH = "−0.000888"


@dataclass(frozen=True)
class _Listing:
    """What the worker finds out about the rows, or about whatever else the tensor is cut into."""

    noun: str
    statistics: RowStatistics
    lines: Sequence[Line] = ()
    labels: Sequence[str] = ()
    tokens: TokenRows | None = None
    untrained: frozenset[int] = frozenset()
    remark: str = ""


def _list(subject: TensorSubject, noun: str) -> _Listing:
    tensor, remark = subject.tensor, ""
    if split := split_of(subject.checkpoint, tensor) if noun not in ("row", "column") else None:
        statistics = RowStatistics.of_each(split.parts())
        return _Listing(noun, statistics, statistics.norm_lines(), split.labels)
    axis = int(noun == "column")
    if may_have_tokens(tensor):
        try:
            tokens = token_rows(subject.checkpoint, tensor.name)
        except TensorloupeError as error:
            if is_named_as_token_table(tensor) and noun == "row":
                remark = f"{capitalised(error.cause)} {error.remedy}"
        else:
            if tokens.axis == axis:
                untrained = frozenset(tokens.untrained)
                return _Listing("token", tokens.statistics, tokens=tokens, untrained=untrained)
    statistics = row_statistics(tensor, axis)
    return _Listing(noun, statistics, statistics.norm_lines(), remark=remark)


def _columns(listing: _Listing) -> list[Column[int]]:
    """Return the columns of a table whose records are the numbers of a listing's rows."""
    statistics, tokens = listing.statistics, listing.tokens

    def number_column(title: str, field: str, needs: int = 0) -> Column[int]:
        values = getattr(statistics, field)

        def key(number: int) -> float | None:
            value: float = values.item(number)
            return None if math.isnan(value) else value

        def text(number: int) -> str:
            value = key(number)
            return f"{value:#.3g}".removesuffix(".") if isinstance(value, float) else number_text(value)

        return Column(title, text, key, _NUMBER_WIDTH, True, colour, hint=lambda n: number_text(key(n)), needs=needs)

    def colour(number: int) -> str | None:
        if statistics.non_finite[number]:
            return "dangerous"
        return "unverified" if number in listing.untrained else None

    norm, deviation = number_column("Norm", "norm"), number_column("Std", "std", 520 if tokens else 0)
    if tokens:
        first = [
            Column[int]("Id", str, int, "888888", True, muted),
            Column[int](
                "Token", lambda number: token_text(tokens.vocabulary.text(number)), colour=colour, is_name=True
            ),
        ]
    else:
        label: Callable[[int], str] = listing.labels.__getitem__ if listing.labels else str
        first = [Column(capitalised(listing.noun), label, int, colour=colour)]
    room = 200 if tokens else 0
    return [
        *first,
        norm,
        number_column("Mean", "mean", 400 + room),
        deviation,
        number_column("Min", "min", 590 + room),
        number_column("Max", "max", 500 + room),
        number_column("Zeros", "zeros", 680 + room),
        number_column("NaN, Inf", "non_finite", 770 + room),
    ]


_NEIGHBOUR_COLUMNS: list[Column[Neighbour]] = [
    Column("Id", lambda other: str(other.id), lambda other: other.id, "888888", True, muted),
    Column("Token", lambda other: token_text(other.token), is_name=True),
    Column("Cosine", lambda other: f"{other.cosine:.3f}", lambda other: other.cosine, _NUMBER_WIDTH, True),
]


class RowsView(View[TensorSubject]):
    """A table of rows, below a plot of their norms. Tokens can be searched instead, and list their neighbours."""

    subject: TensorSubject  # The pane calls `present` before the user can reach any control.

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self.listing: _Listing | None = None
        self.neighbour_channel = Channel(worker, "measure", self)
        self.table = RecordTable[int]("Rows", [], worker)
        self.table.on_shown = lambda _error: self._count()
        self.table.selectionModel().currentRowChanged.connect(self._find_neighbours)
        self.neighbours = RecordTable("Nearest tokens", _NEIGHBOUR_COLUMNS, worker)
        self.neighbours.activated.connect(self._go_to_neighbour)
        self.neighbours_title = ElidedLabel("title")
        heading = Panel("bar", row(self.neighbours_title, margins=(12, 8, 12, 8)))
        self.neighbour_panel = Panel(layout=column(heading, self.neighbours))
        self.plot = LinePlot(worker, "Norms", "row", "norm")
        self.cut = combo_box("List by")
        self.cut.setMinimumContentsLength(9)
        self.cut.activated.connect(self._load)
        self.search = SearchBox("Search the tokens", "Token or id", self.table)
        self.search.textChanged.connect(self._filter)
        self.note = Label(role="muted", wrap=True)
        self.only_untrained = QCheckBox()
        self.only_untrained.setToolTip("List only the rows near zero, near the mean row, or near copies of each other")
        self.only_untrained.clicked.connect(self._filter)
        save = IconButton("save", "Save the table as CSV", self._save)
        tools = row(self.cut, self.search, Panel(), save, margins=(12, 8, 10, 8), spacing=6)
        body = splitter("", (self.plot, 200), (self.table, 300), (self.neighbour_panel, 230), vertical=True)
        footer = row(self.note, self.only_untrained, margins=(14, 6, 12, 8), grow=self.note)
        self.setLayout(column(tools, body, footer, grow=body))

    def present(self, subject: TensorSubject) -> None:
        self.subject = subject
        split = split_of(subject.checkpoint, subject.tensor)
        nouns = [*([split.kind] if split else []), "row", "column"]
        if split and split.kind == "expert":  # The rows of a stack are its experts.
            nouns = ["expert"]
        self.cut.clear()
        for noun in nouns:
            is_token = noun == "row" and is_named_as_token_table(subject.tensor)
            self.cut.addItem("By token" if is_token else f"By {noun}", noun)
        with QSignalBlocker(self.search):
            self.search.clear()
        self._load()

    def _load(self) -> None:
        self.listing = None
        self.table.present(())
        self.plot.present(())
        self.neighbour_panel.hide()
        self.only_untrained.hide()
        self.only_untrained.setChecked(False)
        self.note.setText("")
        self.channel.submit(partial(_list, self.subject, self.cut.currentData()), self._show, self.fail)

    def _show(self, listing: _Listing) -> None:
        self.listing = listing
        self.search.setVisible(listing.tokens is not None)
        self.only_untrained.setText(f"Untrained ({len(listing.untrained):,})")
        self.only_untrained.setVisible(bool(listing.untrained))
        self.plot.setVisible(listing.tokens is None)
        self.plot.labels["bottom"] = listing.noun
        self.plot.present(listing.lines)
        self.table.set_columns(_columns(listing))
        self.table.present(range(len(listing.statistics)))
        self._filter()

    def _filter(self) -> None:
        if not (self.listing and (tokens := self.listing.tokens)):
            return
        text, untrained = self.search.text(), self.listing.untrained if self.only_untrained.isChecked() else None

        def choose() -> Sequence[int]:
            found = tokens.search(text) if text else range(len(tokens.matrix))
            return [number for number in jobs.paced(found) if number in untrained] if untrained else found

        self.table.present(self.table.records, choose)

    def _count(self) -> None:
        if not (listing := self.listing):
            return
        source = f" from {listing.tokens.vocabulary.source}" if listing.tokens else ""
        self.note.setText(f"{self.table.count(listing.noun)}{source}. {listing.remark}")

    def _find_neighbours(self) -> None:
        number = self.table.current()
        if number is None or not (self.listing and (tokens := self.listing.tokens)):
            return
        self.neighbours_title.setText(f"Nearest to {token_text(tokens.vocabulary.text(number))}")
        self.neighbours.present(())
        self.neighbour_panel.show()
        self.neighbour_channel.submit(
            partial(tokens.neighbours, number, NEIGHBOURS), self.neighbours.present, self.fail
        )

    def _go_to_neighbour(self) -> None:
        if other := self.neighbours.current():
            self.table.wanted = other.id
            self.only_untrained.setChecked(False)
            with QSignalBlocker(self.search):
                self.search.clear()
            self._filter()

    def _save(self) -> None:
        encode = self.table.csv()
        name = f"{self.subject.tensor.name or 'tensor'}.csv"
        saving.ask_and_save(self, self.worker, name, "CSV (*.csv)", lambda _: [encode()])
