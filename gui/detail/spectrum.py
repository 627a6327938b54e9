"""The Spectrum tab: the singular values of a weight or, for part of an adapter's module, of the module's update."""

from functools import partial
from typing import TypeVar

from PySide6.QtWidgets import QCheckBox

from tensorloupe.engine.api.analysis import Line, Spectrum, of_part
from tensorloupe.gui.detail.subjects import TensorSubject
from tensorloupe.gui.detail.view import View
from tensorloupe.gui.plots.lines import LinePlot
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets.labels import Label
from tensorloupe.gui.widgets.layouts import STRETCH, column, row

S = TypeVar("S")


class SpectrumPlot(View[S]):
    """Plots the singular values that a subclass measures, and says below them how many carry the matrix."""

    FLOOR = 0.0  # The plot ends soon after the values fall below this share of the largest.

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker, "long")
        self.plot = LinePlot(worker, "Spectrum", "index", "singular value")
        self.note = Label(role="muted", wrap=True)
        self.logarithmic = QCheckBox("Logarithmic")
        self.logarithmic.toggled.connect(self.plot.set_logarithmic)
        tools = row(self.logarithmic, STRETCH, margins=(14, 8, 10, 0))
        self.setLayout(column(tools, self.plot, row(self.note, margins=(14, 0, 14, 10)), grow=self.plot))

    def measure(self, subject: S) -> tuple[Spectrum, str]:
        """Return the spectrum, and words for its matrix. This runs on the worker."""
        raise NotImplementedError

    def present(self, subject: S) -> None:
        self.plot.present(())
        self.note.setText("")
        self.channel.submit(partial(self.measure, subject), self._show, self.fail)

    def _show(self, result: tuple[Spectrum, str]) -> None:
        spectrum, matrix_name = result
        count = len(spectrum.values)
        shown = spectrum.values[: int((spectrum.values >= self.FLOOR * spectrum.values[0]).sum()) + 4].tolist()
        self.plot.present([Line(role="", layers=list(range(1, len(shown) + 1)), values=shown, tensors=[])])
        self.note.setText(
            f"{matrix_name} has an effective rank of {spectrum.effective_rank:.4g} out of {count:,}. "
            f"{spectrum.rank_for(0.9):,} values hold 90% of its squared norm, and {spectrum.rank_for(0.99):,} hold 99%."
        )


class SpectrumView(SpectrumPlot[TensorSubject]):
    """Plots the spectrum of a checkpoint's tensor."""

    def measure(self, subject: TensorSubject) -> tuple[Spectrum, str]:
        return of_part(subject.checkpoint, subject.tensor)
