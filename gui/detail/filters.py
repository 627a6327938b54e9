"""A convolution's kernels side by side, in colour if it has three input channels."""

import numpy as np
from PySide6.QtCore import QRectF
from PySide6.QtWidgets import QSpinBox

from tensorloupe.engine.api.analysis import Filters, filters
from tensorloupe.engine.api.core import Tensor
from tensorloupe.gui.detail.view import Subject, View
from tensorloupe.gui.plots.picture import PicturePlot, largest_finite
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets.labels import ElidedLabel
from tensorloupe.gui.widgets.layouts import column, row


class FiltersView(View):
    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self.tensor: Tensor | None = None
        self.plot, self.first, self.note = (
            PicturePlot("Filters", "", ""),
            QSpinBox(prefix="From filter "),
            ElidedLabel("muted"),
        )
        self.first.setAccessibleName("First filter")
        self.image = self.plot.layer()
        self.plot.setAspectLocked(True)
        self.first.valueChanged.connect(self._load)
        tools = row(self.first, self.note, self.plot.save_button(worker), margins=(12, 8, 10, 0), grow=self.note)
        self.setLayout(column(tools, self.plot, grow=self.plot))
        self.plot.recolour()

    def present(self, subject: Subject) -> None:
        assert subject.tensor
        self.tensor = subject.tensor
        self.first.setMaximum(min(subject.tensor.shape[0], 2**31) - 1)
        self.first.setValue(0)
        self._load()

    def _load(self) -> None:
        tensor, first = self.tensor, self.first.value()
        assert tensor
        self.plot.draw(self.image, None)
        self.channel.submit(lambda: filters(tensor, first), self._show, self.fail)

    def _show(self, found: Filters) -> None:
        assert self.tensor
        outputs, inputs = self.tensor.shape[:2]
        is_square, rows = inputs in (1, 3), len(found.picture) // found.cell[0]
        self.plot.labels = {
            "bottom": "filter, counted from the row's first" if is_square else "input channel",
            "left": "filter",
        }
        per_row = found.across if is_square else 1
        self.plot.getAxis("left").setTicks([[(n, str(found.shown.start + n * per_row)) for n in range(0, rows, 2)]])
        self.plot.getAxis("bottom").setTicks([[(n, str(n)) for n in range(0, found.across, 2)]])
        self.plot.limit = largest_finite(np.ma.filled(found.picture, 0))
        self.plot.bar.setVisible(inputs != 3)
        self.plot.recolour()
        self.plot.draw(self.image, found.picture, QRectF(-0.5, -0.5, found.across, rows))
        self.plot.autoRange(padding=0.01)
        self.first.setSingleStep(len(found.shown))
        self.note.setText(f"{len(found.shown):,} of {outputs:,}" + ", each on its own scale" * (inputs == 3))
