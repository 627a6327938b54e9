"""The Layers tab: a number plotted across a model's layers, with a line for each role that a tensor has in them."""

from collections.abc import Mapping
from typing import TypeVar

from PySide6.QtWidgets import QCheckBox

from tensorloupe.engine.api.analysis import MOST_LINES, Line, across_layers, measure_checkpoint
from tensorloupe.engine.api.browsing import unpacked
from tensorloupe.engine.api.core import jobs
from tensorloupe.engine.api.text import plural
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
        self.left_out = Label(role="muted", wrap=True)
        self.left_out.setContentsMargins(14, 0, 14, 8)
        self.box = column(tools, self.plot, self.left_out, grow=self.plot)
        self.setLayout(self.box)

    def present(self, subject: S) -> None:
        self.subject = subject
        self._load()

    def lines(self, subject: S, field: str) -> list[Line]:
        """Return the lines for one of the `MEASURES`. This runs on the worker."""
        raise NotImplementedError

    def count_unmeasured(self, subject: S, field: str) -> int:
        """Return how many tensors `lines` had no number for. This runs on the worker."""
        return 0

    def _load(self) -> None:
        subject, field = self.subject, self.MEASURES[self.measure.currentText()]
        assert subject is not None

        def work() -> tuple[list[Line], int]:
            return self.lines(subject, field), self.count_unmeasured(subject, field)

        self.plot.present(())
        self.left_out.hide()
        self.channel.submit(work, lambda result: self._show(*result), self.fail)

    def _show(self, lines: list[Line], unmeasured: int) -> None:
        notes = [f"These are the {MOST_LINES} largest kinds of weight."] if len(lines) == MOST_LINES else []
        if unmeasured:
            notes.append(f"Left out: {plural(unmeasured, 'tensor')} that cannot be read, or with no finite value.")
        self.left_out.setText(" ".join(notes))
        self.left_out.setVisible(bool(notes))
        if lines:
            self.plot.present(lines, self.measure.currentText().lower())
        else:
            self.failed.emit(" ".join([self.NOTHING, *notes]))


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

    def count_unmeasured(self, subject: Document, field: str) -> int:
        measured = (subject.stats.get(tensor.name) for tensor in jobs.paced(subject.tensors) if tensor.count)
        return sum(getattr(stats, field, None) is None for stats in measured)
