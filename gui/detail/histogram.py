"""The Histogram tab of a tensor, with a choice of scale and range."""

from PySide6.QtWidgets import QCheckBox

from tensorloupe.engine.api.analysis import Histogram, Stats, histogram, measure_once
from tensorloupe.engine.api.core import jobs
from tensorloupe.gui.detail.subjects import ValuesSubject
from tensorloupe.gui.detail.view import View
from tensorloupe.gui.plots.histogram import HistogramPlot
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets.labels import Label
from tensorloupe.gui.widgets.layouts import STRETCH, column, row

BINS = 160


class HistogramView(View[ValuesSubject]):
    """Plots a histogram, and says below it which values it leaves out."""

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self.subject: ValuesSubject | None = None
        self.plot = HistogramPlot(worker)
        self.logarithmic = QCheckBox("Logarithmic")
        self.logarithmic.toggled.connect(self.plot.set_logarithmic)
        self.robust = QCheckBox("Robust range")
        self.robust.setToolTip("Leave out the lowest and the highest 0.1% of the values")
        self.robust.toggled.connect(self._load)
        self.note = Label(role="muted", wrap=True)
        tools = row(self.logarithmic, self.robust, STRETCH, margins=(14, 8, 10, 0), spacing=14)
        self.setLayout(column(tools, self.plot, row(self.note, margins=(14, 0, 14, 10)), grow=self.plot))

    def present(self, subject: ValuesSubject) -> None:
        self.subject = subject
        self._load()

    def _load(self) -> None:
        subject, robust = self.subject, self.robust.isChecked()
        assert subject

        def count() -> tuple[Stats, Histogram | None]:
            stats = measure_once(subject.tensor, subject.known_stats)
            passes = 2 if robust else 1
            jobs.begin_phase("Counting", subject.tensor.count * passes)
            return stats, histogram(subject.tensor, stats, BINS, robust)

        self.plot.present()
        self.note.setText("")
        self.channel.submit(count, self._show, self.fail)

    def _show(self, result: tuple[Stats, Histogram | None]) -> None:
        stats, counted = result
        if counted is None:
            self.failed.emit("This tensor has no finite values to count.")
            return
        self.plot.present(counted)
        counts = {"below the range": counted.below, "above it": counted.above, "NaN": stats.nan, "Inf": stats.inf}
        left_out = ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)
        self.note.setText(f"Not shown: {left_out}." if left_out else f"All {stats.count:,} values are counted.")
