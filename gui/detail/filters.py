"""The Filters tab: a convolution's kernels side by side, in colour if it has three input channels."""

from functools import partial

import numpy as np
from PySide6.QtCore import QRectF
from PySide6.QtWidgets import QSpinBox

from tensorloupe.engine.api.analysis import Filters, filters
from tensorloupe.engine.api.core import Tensor
from tensorloupe.gui.detail.slicer import SPIN_BOX_LIMIT
from tensorloupe.gui.detail.subjects import ValuesSubject
from tensorloupe.gui.detail.view import View
from tensorloupe.gui.plots.picture import PicturePlot, largest_finite
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets.labels import Label
from tensorloupe.gui.widgets.layouts import column, row


class FiltersView(View[ValuesSubject]):
    """Shows as many filters as fit one picture, from the one that is chosen in a spin box."""

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self.tensor: Tensor | None = None
        self.plot = PicturePlot(worker, "Filters", "", "")
        self.plot.setAspectLocked(True)
        self.image = self.plot.add_layer()
        self.first = QSpinBox(prefix="From filter ")
        self.first.setAccessibleName("First filter")
        self.first.valueChanged.connect(self._load)
        self.note = Label(role="muted", wrap=True)
        tools = row(self.first, self.note, margins=(12, 8, 10, 0), grow=self.note)
        self.setLayout(column(tools, self.plot, grow=self.plot))
        self.plot.recolour()

    def present(self, subject: ValuesSubject) -> None:
        self.tensor = subject.tensor
        self.first.setMaximum(min(subject.tensor.shape[0] - 1, SPIN_BOX_LIMIT))
        self.first.setValue(0)
        self._load()

    def _load(self) -> None:
        assert self.tensor
        self.plot.clear_layer(self.image)
        self.channel.submit(partial(filters, self.tensor, self.first.value()), self._show, self.fail)

    def _show(self, sheet: Filters) -> None:
        assert self.tensor
        outputs, inputs = self.tensor.shape[:2]
        cell_height, _ = sheet.cell
        rows = len(sheet.picture) // cell_height
        is_in_colour = inputs == 3
        self._label_axes(sheet, rows, has_one_cell_per_filter=inputs in (1, 3))
        self.plot.limit = largest_finite(np.ma.filled(sheet.picture, 0))
        self.plot.bar.setVisible(not is_in_colour)
        self.plot.recolour()
        self.plot.draw(self.image, sheet.picture, QRectF(-0.5, -0.5, sheet.across, rows))
        self.plot.autoRange(padding=0.01)
        self.first.setSingleStep(len(sheet.shown))
        note = f"{len(sheet.shown):,} of {outputs:,}"
        self.note.setText(f"{note}, each on its own scale" if is_in_colour else note)

    def _label_axes(self, sheet: Filters, rows: int, has_one_cell_per_filter: bool) -> None:
        """Label the axes. A row of the picture holds either several filters, or the input channels of one."""
        if has_one_cell_per_filter:
            across, filters_per_row = "filter, counted from the row's first", sheet.across
        else:
            across, filters_per_row = "input channel", 1
        self.plot.labels = {"bottom": across, "left": "filter"}
        row_ticks = [(number, str(sheet.shown.start + number * filters_per_row)) for number in range(0, rows, 2)]
        column_ticks = [(number, str(number)) for number in range(0, sheet.across, 2)]
        self.plot.getAxis("left").setTicks([row_ticks])
        self.plot.getAxis("bottom").setTicks([column_ticks])
