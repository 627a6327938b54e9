"""The Layers tab: a number plotted across a model's layers, with a line for each role that a tensor has in them."""

from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from PySide6.QtWidgets import QCheckBox

from tensorloupe.engine.api.analysis import Line, across_layers, measure_checkpoint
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


class Numbers(NamedTuple):
    """What `across_layers` plots. A tensor's value is None if it could not be measured."""

    values: Mapping[str, float | None]
    sizes: Mapping[str, int]
    places: Mapping[str, str]


def _left_out(numbers: Numbers, lines: list[Line], unmeasured_reason: str) -> str:
    """Return the words for the tensors that no line stands for."""
    unmeasured = sum(value is None for value in jobs.paced(numbers.values.values()))
    undrawn = len(numbers.values) - unmeasured - sum(line.count for line in lines)
    reasons = {"smaller, all 0 or outside the layers": undrawn if lines else 0, unmeasured_reason: unmeasured}
    parts = [f"{plural(count, 'tensor')} ({reason})" for reason, count in reasons.items() if count]
    return f"Left out: {'; '.join(parts)}." if parts else ""


class LayersView(View[S]):
    """Plots the measure that is chosen in a combo box. A subclass gives `MEASURES` and implements `numbers`."""

    MEASURES: Mapping[str, str]  # Each measure's label, and the name of the field that holds it.
    NOTHING = "There are no numbered layers to plot across."
    UNMEASURED = "unreadable, or with no finite value"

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

    def numbers(self, subject: S, field: str) -> Numbers:
        """Return the numbers for one of the `MEASURES`. This runs on the worker."""
        raise NotImplementedError

    def _load(self) -> None:
        subject, field = self.subject, self.MEASURES[self.measure.currentText()]
        assert subject is not None

        def work() -> tuple[list[Line], str]:
            numbers = self.numbers(subject, field)
            lines = across_layers(*numbers)
            return lines, _left_out(numbers, lines, self.UNMEASURED)

        self.plot.present(())
        self.left_out.hide()
        self.channel.submit(work, lambda result: self._show(*result), self.fail)

    def _show(self, lines: list[Line], left_out: str) -> None:
        self.left_out.setText(left_out)
        self.left_out.setVisible(bool(left_out))
        if lines:
            self.plot.present(lines, self.measure.currentText().lower())
        else:
            self.failed.emit(f"{self.NOTHING} {left_out}".strip())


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

    def numbers(self, subject: Document, field: str) -> Numbers:
        assert subject.checkpoint
        measured = measure_checkpoint(unpacked(subject.checkpoint), subject.stats)
        sizes = {tensor.name: tensor.count for tensor in jobs.paced(subject.tensors) if tensor.count}
        return Numbers({name: getattr(measured.get(name), field, None) for name in sizes}, sizes, subject.places)
