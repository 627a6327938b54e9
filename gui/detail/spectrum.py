"""The singular values of a weight or, for part of an adapter's module, of the module's update."""

from PySide6.QtWidgets import QCheckBox

from tensorloupe.engine.api.analysis import Line, Spectrum, of_part
from tensorloupe.gui.detail.view import Subject, View
from tensorloupe.gui.plots.lines import LinePlot
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets.labels import Label
from tensorloupe.gui.widgets.layouts import STRETCH, column, row


class SpectrumView(View):
    def __init__(self, worker: Worker) -> None:
        super().__init__(worker, "long")
        self.plot, self.note = LinePlot("Spectrum", "index", "singular value"), Label(role="muted", wrap=True)
        self.logarithmic = QCheckBox("Logarithmic")
        self.logarithmic.toggled.connect(self.plot.set_logarithmic)
        tools = row(self.logarithmic, STRETCH, self.plot.save_button(worker), margins=(14, 8, 10, 0))
        self.setLayout(column(tools, self.plot, row(self.note, margins=(14, 0, 14, 10)), grow=self.plot))

    def present(self, subject: Subject) -> None:
        tensor, checkpoint = subject.tensor, subject.document.checkpoint
        assert tensor and checkpoint

        self.plot.present(())
        self.note.setText("")
        self.channel.submit(lambda: of_part(checkpoint, tensor), self._show, self.fail)

    def _show(self, result: tuple[Spectrum, str]) -> None:
        found, what = result
        count = len(found.values)
        self.plot.present([Line("", list(range(1, count + 1)), found.values.tolist(), [])])
        self.note.setText(
            f"{what} has an effective rank of {found.effective_rank:.4g} out of {count:,}. "
            f"{found.rank_for(0.9):,} values hold 90% of its squared norm, and {found.rank_for(0.99):,} hold 99%."
        )
