"""The detail pane's views of a comparison and of one pair."""

from functools import partial
from typing import Any

from PySide6.QtWidgets import QCheckBox

from tensorloupe.engine.api.analysis import (
    Comparison,
    ComparisonRow,
    Spectrum,
    on_one_range,
    spectrum,
)
from tensorloupe.engine.api.browsing import places_of
from tensorloupe.engine.api.core import Tensor, jobs
from tensorloupe.engine.api.text import number_text, shape_text, shorten
from tensorloupe.gui.compare.result import ComparisonResult
from tensorloupe.gui.detail.layers import LayersView, Numbers
from tensorloupe.gui.detail.page import LINE_BREAK, Markup, PageView, joined, styled
from tensorloupe.gui.detail.spectrum import SpectrumPlot
from tensorloupe.gui.detail.unchecked import write_unchecked
from tensorloupe.gui.plots.histogram import HISTOGRAM_COLOURS, HistogramPlot
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets.labels import Label
from tensorloupe.gui.widgets.layouts import STRETCH, Panel, column, row

_COLOUR_A, _COLOUR_B = HISTOGRAM_COLOURS
_LABEL_A = styled("A  ", _COLOUR_A, bold=True)
_LABEL_B = styled("B  ", _COLOUR_B, bold=True)
_CHANGES = {"Relative norm of the change": "relative_norm", "Largest difference": "max_abs", "Cosine": "cosine"}
_UPDATES = {"Relative norm of the update": "relative_norm", "Largest change": "max_abs"}
_ERRORS = {"Relative error": "relative_norm", "Bits per weight": "bits", "Largest error": "max_abs", "Cosine": "cosine"}


class ChangeByLayer(LayersView[ComparisonResult]):
    """Plots how much each layer has changed."""

    MEASURES = _CHANGES
    NOTHING = "No tensor of a numbered layer was compared, so there is nothing to plot across."
    UNMEASURED = "without this number, or with NaN or Inf on one side"

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self.notes = Label(role="muted", wrap=True)
        self.notes.setContentsMargins(14, 4, 14, 10)
        self.box.addWidget(self.notes)

    def present(self, subject: ComparisonResult) -> None:
        self.notes.setText("\n".join(subject.comparison.notes))
        self.notes.setVisible(bool(subject.comparison.notes))
        super().present(subject)

    def numbers(self, subject: ComparisonResult, field: str) -> Numbers:
        pairs = jobs.paced(subject.comparison.pairs)
        values = {pair.a: None if pair.non_finite else getattr(pair, field) for pair in pairs}
        sizes = {row.a.name: row.a.count for row in jobs.paced(subject.rows) if row.a}
        return Numbers(values, sizes, places_of(subject.a))


class ErrorByLayer(ChangeByLayer):
    """Plots what quantisation has cost each layer."""

    MEASURES = _ERRORS


class UpdateByLayer(ChangeByLayer):
    """Plots how much an adapter changes each layer."""

    MEASURES = _UPDATES


class DifferenceSpectrum(SpectrumPlot[Tensor]):
    """Plots the singular values of a difference. It opens on those that stand above rounding."""

    FLOOR = 1e-3

    def measure(self, subject: Tensor) -> tuple[Spectrum, str]:
        return spectrum(subject), "The difference"


class MetadataDifferences(PageView[Comparison]):
    """Lists the entries of the metadata and the config that differ between A and B."""

    def write(self, subject: Comparison) -> None:
        for title, differences in (("Metadata", subject.metadata), ("Config", subject.config)):
            self.page.heading(title)
            if differences:
                self.page.facts((key, _both_values(a, b)) for key, (a, b) in differences.items())
            else:
                self.page.paragraph("The same on both sides.")


def _both_values(a: Any, b: Any) -> Markup:
    return joined(_LABEL_A, _value_text(a), LINE_BREAK, _LABEL_B, _value_text(b))


def _value_text(value: Any) -> str:
    return styled("not there", "muted") if value is None else shorten(str(value), 300)


class NotComparedView(PageView[Comparison]):
    """Lists what the comparison does not cover, and why."""

    def write(self, subject: Comparison) -> None:
        write_unchecked(self, subject.not_compared, {pair.a for pair in subject.pairs})


class PairView(PageView[ComparisonRow]):
    """Shows both tensors' histograms, overlaid on one range, and the numbers of their difference."""

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self.plot = HistogramPlot(worker)
        self.plot.setFixedHeight(260)
        self.logarithmic = QCheckBox("Logarithmic")
        self.logarithmic.toggled.connect(self.plot.set_logarithmic)
        tools = row(self.logarithmic, STRETCH, margins=(14, 8, 10, 0))
        self.histograms = Panel(layout=column(tools, self.plot))
        self.box.insertWidget(0, self.histograms)

    def present(self, subject: ComparisonRow) -> None:
        self.histograms.setVisible(subject.word != "not compared")
        self.plot.present()
        count = partial(on_one_range, (subject.a, subject.b))
        # The page already says why a tensor cannot be read, so an error only leaves the plot empty.
        self.channel.submit(count, lambda histograms: self.plot.present(*histograms), lambda _: None)
        super().present(subject)

    def write(self, subject: ComparisonRow) -> None:
        page, pair = self.page, subject.pair
        for label, tensor in ((_LABEL_A, subject.a), (_LABEL_B, subject.b)):
            if tensor:
                facts = styled(f"{shape_text(tensor.shape)}  ·  {tensor.scheme}", "muted")
                page.paragraph(label, tensor.name, LINE_BREAK, facts)
        page.heading(subject.word)
        if pair and pair.transposed:
            page.paragraph("B is stored as the transpose of A, and was turned to compare them.")
        if pair and pair.status == "changed":
            numbers = [
                ("Largest difference", number_text(pair.max_abs)),
                ("Relative norm", number_text(pair.relative_norm)),
                ("Cosine", "–" if pair.cosine is None else f"{pair.cosine:.8g}"),
            ]
            if pair.bits:
                numbers.append(("Bits per weight", f"{pair.bits:.3g}"))
            if pair.non_finite:
                numbers.append(("NaN or Inf on one side", f"{pair.non_finite:,}"))
            page.facts(numbers)
            if pair.rounding:
                page.paragraph("The values are the same, up to the rounding from one dtype to the other.")
        elif pair and pair.reason:
            page.paragraph(pair.reason)
