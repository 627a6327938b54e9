"""Any statistic across a model's layers, with a line for each role."""

from PySide6.QtWidgets import QCheckBox

from tensorloupe.engine.api.analysis import Line, across_layers, measure_checkpoint
from tensorloupe.gui.detail.view import Subject, View
from tensorloupe.gui.document import Document
from tensorloupe.gui.plots.lines import LinePlot
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets.controls import combo_box
from tensorloupe.gui.widgets.layouts import column, row


class Layers(View):
    MEASURES: tuple[tuple[str, str], ...] = (
        ("Standard deviation", "std"),
        ("Norm", "norm"),
        ("Largest magnitude", "largest"),
        ("Mean", "mean"),
        ("Minimum", "min"),
        ("Maximum", "max"),
        ("Zeros", "zeros"),
        ("NaN", "nan"),
        ("Inf", "inf"),
    )

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker, "long")
        self.document: Document | None = None
        self.measure, self.logarithmic, self.plot = (
            combo_box("Statistic"),
            QCheckBox("Logarithmic"),
            LinePlot("Layers", "layer", ""),
        )
        for label, field in self.MEASURES:
            self.measure.addItem(label, field)
        self.measure.currentIndexChanged.connect(self._load)
        self.logarithmic.toggled.connect(self.plot.set_logarithmic)
        self.plot.picked.connect(lambda name: self.asked_for.emit(name, None))
        tools = row(
            self.measure,
            self.logarithmic,
            self.plot.save_button(worker),
            margins=(12, 8, 10, 0),
            spacing=14,
            grow=self.measure,
        )
        self.setLayout(column(tools, self.plot, grow=self.plot))

    def present(self, subject: Subject) -> None:
        self.document = subject.document
        self._load()

    def values(self, document: Document, field: str) -> dict[str, float | None]:
        """For the worker."""
        assert document.checkpoint
        return {
            name: getattr(stats, field)
            for name, stats in measure_checkpoint(document.checkpoint, document.stats).items()
        }

    def _load(self) -> None:
        document, field = self.document, self.measure.currentData()
        assert document

        def work() -> list[Line]:
            return across_layers(
                self.values(document, field), {tensor.name: tensor.count for tensor in document.tensors}
            )

        self.plot.present(())
        self.channel.submit(work, self._show, self.fail)

    def _show(self, lines: list[Line]) -> None:
        if lines:
            self.plot.present(lines, self.measure.currentText().lower())
        else:
            self.failed.emit("There are no numbered layers to plot across.")
