"""The Layers tab: a number plotted across a model's layers, with a line for each role that a tensor has in them."""

from collections.abc import Mapping
from functools import partial
from typing import TypeVar

from PySide6.QtWidgets import QCheckBox

from tensorloupe.engine.api.analysis import MOST_LINES, Line, across_layers, measure_checkpoint
from tensorloupe.engine.api.browsing import unpacked
from tensorloupe.gui.detail.view import View
from tensorloupe.gui.document import Document
from tensorloupe.gui.plots.lines import LinePlot
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets.controls import combo_box
from tensorloupe.gui.widgets.labels import Label
from tensorloupe.gui.widgets.layouts import column, row

S = TypeVar("S")


class LayersView(View[S]):
    """Plots the measure that is chosen in a combo box. A subclass gives `MEASURES` and implements `lines`."""

    MEASURES: Mapping[str, str]  # Each measure's label, and the name of the field that holds it.
    NOTHING = "There are no numbered layers to plot across."

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker, "long")
        self.subject: S | None = None
        self.plot = LinePlot(worker, "Layers", "layer", "")
        self.plot.picked.connect(lambda name: self.tensor_chosen.emit(name, None))
        self.measure = combo_box("Statistic")
        self.measure.addItems(list(self.MEASURES))
        self.measure.currentIndexChanged.connect(self._load)
        self.logarithmic = QCheckBox("Logarithmic")
        self.logarithmic.toggled.connect(self.plot.set_logarithmic)
        tools = row(self.measure, self.logarithmic, margins=(12, 8, 10, 0), spacing=14, grow=self.measure)
        self.limit = Label(f"These are the {MOST_LINES} largest kinds of weight.", "muted", wrap=True)
        self.limit.setContentsMargins(14, 0, 14, 8)
        self.box = column(tools, self.plot, self.limit, grow=self.plot)
        self.setLayout(self.box)

    def present(self, subject: S) -> None:
        self.subject = subject
        self._load()

    def lines(self, subject: S, field: str) -> list[Line]:
        """Return the lines for one of the `MEASURES`. This runs on the worker."""
        raise NotImplementedError

    def _load(self) -> None:
        assert self.subject is not None
        field = self.MEASURES[self.measure.currentText()]
        self.plot.present(())
        self.limit.hide()
        self.channel.submit(partial(self.lines, self.subject, field), self._show, self.fail)

    def _show(self, lines: list[Line]) -> None:
        self.limit.setVisible(len(lines) == MOST_LINES)
        if lines:
            self.plot.present(lines, self.measure.currentText().lower())
        else:
            self.failed.emit(self.NOTHING)


_STATISTICS = {
    "Standard deviation": "std",
    "Norm": "norm",
    "Largest magnitude": "largest",
    "Mean": "mean",
    "Minimum": "min",
    "Maximum": "max",
    "Zeros": "zeros",
    "NaN": "nan",
    "Inf": "inf",
}


class StatisticsByLayer(LayersView[Document]):
    """Plots a statistic of a model's tensors."""

    MEASURES = _STATISTICS

    def lines(self, subject: Document, field: str) -> list[Line]:
        assert subject.checkpoint
        measured = measure_checkpoint(unpacked(subject.checkpoint), subject.stats)
        values = {name: getattr(stats, field) for name, stats in measured.items()}
        return across_layers(values, {tensor.name: tensor.count for tensor in subject.tensors}, subject.places)
