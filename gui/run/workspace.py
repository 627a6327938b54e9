"""Tools ▸ Follow the Run: one sentence on a training run, its layers against its steps, and any tensor over time."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QLineEdit, QStackedWidget

from tensorloupe.engine.api.analysis import Line
from tensorloupe.engine.api.core import Location, TensorloupeError
from tensorloupe.engine.api.runs import (
    LayerMap,
    Measure,
    Run,
    average,
    histograms_over_time,
    layer_map,
    layer_of,
    track_run,
)
from tensorloupe.engine.api.text import natural, plural
from tensorloupe.gui.plots.lines import LinePlot
from tensorloupe.gui.run.averaging import StepsDialog
from tensorloupe.gui.run.plots import LayerMapPlot, LogPlot, RidgePlot
from tensorloupe.gui.services.worker import Channel, Stopped
from tensorloupe.gui.widgets.controls import SearchBox, button
from tensorloupe.gui.widgets.enlarging import EnlargeButton
from tensorloupe.gui.widgets.labels import ElidedLabel, Label
from tensorloupe.gui.widgets.layouts import Panel, column, row, splitter
from tensorloupe.gui.widgets.records import Column, RecordTable
from tensorloupe.gui.widgets.tab_bar import TabBar
from tensorloupe.gui.widgets.word_filter import with_words
from tensorloupe.gui.workspace import ExportSubject, Shell, Workspace

LOOK_AGAIN_MILLISECONDS = 5000
_INVITATION = "Drop a training run's folder here"
_ABOUT = "This shows how each layer moves from one checkpoint to the next, and where that first goes wrong."
_MEASURES: dict[str, Measure] = {"Norm since the first step": "norm", "Change since the step before": "change"}


class _Row(NamedTuple):
    """A tensor in the table, with what was found about it."""

    name: str
    remark: str = ""
    why: str = ""
    colour: str = "muted"


_COLUMNS: list[Column[_Row]] = [
    Column("Tensor", lambda row: row.name, key=lambda row: natural(row.name), is_name=True, is_key=True),
    Column(
        "Finding",
        lambda row: row.remark,
        width="out of line at 88,888",
        colour=lambda row: row.colour,
        hint=lambda row: row.why,
    ),
]


def _rows(run: Run) -> list[_Row]:
    """Return the tensors with a finding, earliest first, and then the rest in reading order."""
    found: dict[str, _Row] = {}
    for finding in run.findings:
        word, colour = ("NaN or Inf", "dangerous") if finding.kind == "nan" else ("out of line", "unverified")
        found.setdefault(finding.tensor, _Row(finding.tensor, f"{word} at {finding.step:,}", finding.message, colour))
    still = set(run.never_moved)
    others = (_Row(name, "never moved" if name in still else "") for name in run.tensors if name not in found)
    return [*found.values(), *others]


class RunWorkspace(Workspace):
    """Follows a run's folder, or some checkpoints in order. A new checkpoint appears once it has been written."""

    title = "Run"

    def __init__(self, shell: Shell, paths: Sequence[Location]) -> None:
        super().__init__(shell)
        self.followed = paths
        self.run: Run | None = None
        self.rows: list[_Row] = []
        self.tracker = Channel(shell.worker, "run", self)
        self.mapper = Channel(shell.worker, "view", self)
        self.measurer = Channel(shell.worker, "measure", self)
        self.timer = QTimer(self, singleShot=True, interval=LOOK_AGAIN_MILLISECONDS)
        self.sentence = Label(role="headline", wrap=True)
        self.advice = Label(role="muted", wrap=True)  # This stands in for the plots until there is a run.
        self.facts = ElidedLabel("muted")
        self.average = button("Average steps…", self._ask_which_to_average)
        self.average.setEnabled(False)
        self.measures = TabBar()
        self.measures.present(list(_MEASURES), 0)
        self.map = LayerMapPlot(shell.worker)
        self.log = LogPlot(shell.worker, self.map)
        self.table = RecordTable("Tensors", _COLUMNS, shell.worker)
        self.filter = SearchBox("Filter the tensors", "Filter: mlp -bias", self.table)
        self.line = LinePlot(shell.worker, "The tensor over time", "step", "norm")
        self.ridges = RidgePlot(shell.worker)
        self._lay_out()
        self._connect()
        self.setFocusProxy(self.table)
        self.take(paths)

    def _lay_out(self) -> None:
        texts = column(self.sentence, self.facts, spacing=2)
        head = Panel("bar", row(texts, self.average, margins=(16, 12, 14, 12), spacing=10, grow=texts))
        layers = Panel("content")
        self.map_enlarger = EnlargeButton(layers)
        tools = row(self.measures, self.map_enlarger, margins=(8, 8, 8, 1), grow=self.measures)
        above = Panel(layout=column(Panel("bar", tools), self.map, grow=self.map))
        self.log.setMinimumHeight(150)
        self.log.hide()
        layers.setLayout(column(splitter("", (above, 470), (self.log, 170), vertical=True)))
        tensors = Panel()
        tensors.setLayout(column(row(self.filter, EnlargeButton(tensors), margins=(10, 10, 8, 4)), self.table))
        for plot in (self.log, self.line, self.ridges):
            plot.tools.add(EnlargeButton(plot))
        side = splitter("", (tensors, 230), (self.line, 190), (self.ridges, 240), vertical=True)
        self.advice.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.advice.setMargin(40)
        self.body = QStackedWidget()
        self.body.addWidget(self.advice)
        self.body.addWidget(splitter("", (layers, 860), (side, 540)))
        self.setLayout(column(head, self.body, grow=self.body))

    def _connect(self) -> None:
        self.timer.timeout.connect(self._look_again)
        self.filter.textChanged.connect(self._filter)
        self.measures.chosen.connect(self._filter)
        self.measures.chosen.connect(self._show_tensor)
        self.table.selectionModel().currentRowChanged.connect(self._show_tensor)
        self.table.on_shown = self._on_shown
        self.map.picked.connect(self._reveal)

    def take(self, paths: Sequence[Location]) -> bool:
        """Follow a run's folder, or some checkpoints, if there is no run yet."""
        if self.run:
            return False
        self.followed = paths
        self.sentence.setText("Measuring the run…" if paths else _INVITATION)
        self.advice.setText("" if paths else _ABOUT)
        if paths:
            self.track()
        return True

    def reload(self) -> None:
        if self.followed:
            self.track()

    def is_worth_keeping(self) -> bool:
        return self.run is not None or self.tracker.busy

    def paths(self) -> Sequence[Location]:
        return self.followed

    def enlarger(self) -> EnlargeButton:
        return self.map_enlarger

    def filter_box(self) -> QLineEdit:
        return self.filter

    def tab_bar(self) -> TabBar:
        return self.measures

    def track(self) -> None:
        """Measure whichever steps are new or have changed."""
        paths, earlier, rows = self.followed, self.run, self.rows

        def work() -> tuple[Run, list[_Row]]:
            run = track_run(paths, earlier=earlier)
            return run, rows if run is earlier else _rows(run)

        self.tracker.submit(work, self._on_tracked, self._on_failed)

    def _look_again(self) -> None:
        """Track the run if it is in view. Otherwise the disk is left alone."""
        if self.isVisible():
            self.track()
        else:
            self.timer.start()

    def _on_tracked(self, result: tuple[Run, list[_Row]]) -> None:
        self.timer.start()
        run, rows = result
        self.sentence.setText(run.summary)
        if run is self.run:
            return
        current = self.table.current()
        self.run, self.rows = run, rows
        span = f"{plural(len(run.steps), 'checkpoint')}, from step {run.steps[0]:,} to {run.steps[-1]:,}"
        unread = [f"Step {each.step:,}: {each.reason}" for each in run.skipped]
        self.facts.setText(
            "  ·  ".join([self.followed[0].name if len(self.followed) == 1 else "", span, *run.notes, *unread]).strip(
                " ·"
            )
        )
        self.average.setEnabled(True)
        self.body.setCurrentIndex(1)
        self.log.present(run.log)
        self._filter()
        if current:
            self._reveal(current.name)

    def _on_failed(self, error: TensorloupeError) -> None:
        if not self.run:
            self.sentence.setText(_INVITATION)
            self.advice.setText(f"{_ABOUT}\n\n{error}")
            return
        self.sentence.setText(str(error))
        if not isinstance(error, Stopped):  # A trainer may just have deleted an old checkpoint.
            self.timer.start()

    def _measure(self) -> Measure:
        return list(_MEASURES.values())[self.measures.currentIndex()]

    def _filter(self) -> None:
        """Narrow the table and the map to the tensors that match the filter."""
        run, rows, text, measure = self.run, self.rows, self.filter.text(), self._measure()
        if run is None:
            return

        def choose() -> Sequence[int]:
            return with_words(range(len(rows)), text, lambda number: f"{rows[number].name} {rows[number].remark}")

        def draw() -> LayerMap:
            chosen = {rows[number].name for number in choose()}
            return layer_map(run, [name for name in run.tensors if name in chosen], measure)

        def on_drawn(drawn: LayerMap) -> None:
            self.map.present(drawn, run.steps, is_signed=measure == "norm")
            self._mark()

        self.table.present(rows, choose)
        self.mapper.submit(draw, on_drawn)

    def _on_shown(self, error: str | None) -> None:
        self.show_count(self.table.count("tensor"))
        if not self.table.current():
            self.table.selectRow(0)

    def _reveal(self, name: str) -> None:
        self.table.wanted = next((number for number, row in enumerate(self.rows) if row.name == name), None)
        self.table.refresh()

    def _mark(self) -> None:
        current = self.table.current()
        self.map.mark(layer_of(current.name) if current else None)

    def _show_tensor(self) -> None:
        run, current, measure = self.run, self.table.current(), self._measure()
        self._mark()
        if not (run and current):
            return
        track = run.tensors[current.name]
        values = track.norm if measure == "norm" else [change and 100 * change for change in track.change]
        line = Line("", run.steps, [float("nan") if value is None else value for value in values], [])
        self.line.present([line], "norm" if measure == "norm" else "change, %")
        self.measurer.submit(partial(histograms_over_time, run, current.name), self.ridges.present)

    def _ask_which_to_average(self) -> None:
        if run := self.run:
            dialog = StepsDialog(self, run.steps, run.findings[0].step if run.findings else None)
            dialog.accepted.connect(lambda: self.average_steps(run, dialog.chosen()))
            dialog.open()

    def average_steps(self, run: Run, positions: Sequence[int]) -> None:
        """Open Export on the average of some steps. The latest of them gives the config and the side files."""
        name = f"the average of {plural(len(positions), 'step')}"
        paths = [run.snapshots[at].step.model.path for at in positions]

        def work() -> ExportSubject:
            averaged = average([run.checkpoint_at(at) for at in reversed(positions)])
            return ExportSubject(name, averaged, made_from=paths, tag="average")

        self.measurer.submit(work, self.shell.export_result)
