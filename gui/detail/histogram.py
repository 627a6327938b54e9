"""The histogram of a tensor, with a choice of scale and range."""

from PySide6.QtWidgets import QCheckBox

from tensorloupe.engine.api.analysis import Histogram, Stats, histogram
from tensorloupe.engine.api.core import jobs
from tensorloupe.gui.detail.view import Subject, View
from tensorloupe.gui.plots.histogram import HistogramPlot
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets.labels import Label
from tensorloupe.gui.widgets.layouts import STRETCH, column, row


class HistogramView(View):
    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self.subject: Subject | None = None
        self.plot = HistogramPlot()
        self.logarithmic = QCheckBox("Logarithmic")
        self.robust = QCheckBox("Robust range")
        self.robust.setToolTip("Leave out the lowest and the highest 0.1% of the values")
        self.note = Label(role="muted", wrap=True)
        self.logarithmic.toggled.connect(self.plot.set_logarithmic)
        self.robust.toggled.connect(lambda: self.subject and self.present(self.subject))
        controls = row(
            self.logarithmic, self.robust, STRETCH, self.plot.save_button(worker), margins=(14, 8, 10, 0), spacing=14
        )
        self.setLayout(column(controls, self.plot, row(self.note, margins=(14, 0, 14, 10)), grow=self.plot))

    def present(self, subject: Subject) -> None:
        self.subject, tensor, robust = subject, subject.tensor, self.robust.isChecked()
        assert tensor

        def count() -> tuple[Stats, Histogram | None]:
            stats = subject.stats()
            jobs.begin_phase("Counting", tensor.count * (1 + robust))
            return stats, histogram(tensor, stats, 160, robust)

        self.plot.present(None)
        self.note.setText("")
        self.channel.submit(count, self._show, self.fail)

    def _show(self, result: tuple[Stats, Histogram | None]) -> None:
        stats, counted = result
        if counted is None:
            return self.failed.emit("This tensor has no finite values to count.")
        self.plot.present(counted)
        left = {"below the range": counted.below, "above it": counted.above, "NaN": stats.nan, "Inf": stats.inf}
        told = ", ".join(f"{count:,} {what}" for what, count in left.items() if count)
        self.note.setText(f"Not shown: {told}." if told else f"All {stats.count:,} values are counted.")
