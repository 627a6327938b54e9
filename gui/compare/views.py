"""The detail pane's views of a comparison and of one pair."""

from typing import Any

from PySide6.QtWidgets import QCheckBox

from tensorloupe.engine.api.analysis import on_one_range
from tensorloupe.engine.api.text import number_text, shape_text, shorten
from tensorloupe.gui.compare.result import Compared
from tensorloupe.gui.detail.layers import Layers
from tensorloupe.gui.detail.page import LINE_BREAK, PageView, joined, styled
from tensorloupe.gui.detail.unchecked import write_unchecked
from tensorloupe.gui.detail.view import Subject
from tensorloupe.gui.document import Document
from tensorloupe.gui.plots.histogram import COLOURS, HistogramPlot
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets.layouts import STRETCH, Panel, column, row


def _compared(document: Document) -> Compared:
    assert isinstance(document, Compared)
    return document


class Change(Layers):
    MEASURES = (
        ("Relative norm of the change", "relative_norm"),
        ("Largest difference", "max_abs"),
        ("Cosine", "cosine"),
    )

    def values(self, document: Document, field: str) -> dict[str, float | None]:
        return {pair.a: getattr(pair, field) for pair in _compared(document).comparison.pairs}


class Settings(PageView):
    def write(self, subject: Subject) -> None:
        comparison = _compared(subject.document).comparison

        def side(letter: str, colour: str, value: Any) -> str:
            return joined(
                styled(f"{letter}  ", colour, bold=True),
                styled("not there", "muted") if value is None else shorten(str(value), 300),
            )

        for title, entries in (("Metadata", comparison.metadata), ("Config", comparison.config)):
            self.page.heading(title)
            rows = (
                (key, joined(side("A", COLOURS[0], a), LINE_BREAK, side("B", COLOURS[1], b)))
                for key, (a, b) in entries.items()
            )
            self.page.facts(rows) if entries else self.page.paragraph("The same on both sides.")


class NotCompared(PageView):
    def write(self, subject: Subject) -> None:
        document = _compared(subject.document)
        write_unchecked(self, document.comparison.not_compared, {pair.a for pair in document.comparison.pairs})


class PairView(PageView):
    """Both histograms, overlaid on one range, and the numbers of the difference."""

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self.plot, self.logarithmic = HistogramPlot(), QCheckBox("Logarithmic")
        self.plot.setFixedHeight(260)
        self.logarithmic.toggled.connect(self.plot.set_logarithmic)
        tools = row(self.logarithmic, STRETCH, self.plot.save_button(worker), margins=(14, 8, 10, 0))
        self.histograms = Panel(layout=column(tools, self.plot))
        self.box.insertWidget(0, self.histograms)

    def write(self, subject: Subject) -> None:
        current, page = _compared(subject.document).current, self.page
        sides = (current.a, current.b)
        self.histograms.setVisible(current.word != "not compared")
        self.plot.present()
        self.channel.submit(lambda: on_one_range(sides), lambda both: self.plot.present(*both), lambda _: None)
        for letter, colour, tensor in zip("AB", COLOURS, sides, strict=True):
            if tensor:
                facts = styled(f"{shape_text(tensor.shape)}  ·  {tensor.dtype}", "muted")
                page.paragraph(styled(f"{letter}  ", colour, bold=True), tensor.name, LINE_BREAK, facts)
        page.heading(current.word)
        if (pair := current.pair) and pair.status == "changed":
            rows = [
                ("Largest difference", number_text(pair.max_abs)),
                ("Relative norm", number_text(pair.relative_norm)),
            ]
            rows += [("Cosine", "–" if pair.cosine is None else f"{pair.cosine:.8g}")]
            page.facts(rows + [("NaN or Inf on one side", f"{pair.non_finite:,}")] * bool(pair.non_finite))
            if pair.rounding:
                page.paragraph("The values are the same, up to the rounding from one dtype to the other.")
        elif pair and pair.reason:
            page.paragraph(pair.reason)
