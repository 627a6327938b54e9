"""A plot of lines across a model's layers, or of one line of singular values."""

from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import Signal
from PySide6.QtGui import QColor, QFontMetrics, QResizeEvent

from tensorloupe.engine.api.analysis import Line
from tensorloupe.engine.api.text import printable, shorten
from tensorloupe.gui.plots.base import Plot
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets import theme

MOST_DOTS = 130  # A line with more points is drawn without dots.
AXIS_WIDTH = 80  # In pixels. The title and a tick such as 0.00168 fit side by side.
SAMPLE_WIDTH = 44  # The pixels that a legend's entry takes beside its text.
LEGEND_POINTS = 8.5


def _label(line: Line) -> str:
    return printable(shorten(line.role, 30))


class LinePlot(Plot):
    """Draws each line in its own colour, with a legend of the lines' roles below."""

    picked = Signal(str)  # The name of the tensor whose point was clicked.

    def __init__(self, worker: Worker, name: str, x_label: str, y_label: str) -> None:
        super().__init__(worker, name, x_label, y_label)
        self.lines: Sequence[Line] = ()
        self.logarithmic = False
        self.legend = self._add_legend()
        self.use_whole_numbers("bottom")
        self.getAxis("left").setWidth(AXIS_WIDTH)
        self.recolour()

    def present(self, lines: Sequence[Line], y_label: str | None = None) -> None:
        self.lines = lines
        if y_label:
            self.labels["left"] = y_label
        self.recolour()
        self.enableAutoRange()

    def set_logarithmic(self, logarithmic: bool) -> None:
        self.logarithmic = logarithmic
        self.getAxis("left").setLogMode(False, logarithmic)
        self.present(self.lines)

    def redraw(self) -> None:
        self.plotItem.clear()
        # A legend that has been wide never shrinks again, so it is replaced.
        self.legend.clear()
        self.plotItem.layout.removeItem(self.legend)
        self.scene().removeItem(self.legend)
        self.legend = self._add_legend()
        for number, line in enumerate(self.lines):
            self._draw_line(line, theme.series(number))
        self.plotItem.layout.activate()
        super().resizeEvent(None)

    def _add_legend(self) -> pg.LegendItem:
        size = f"{LEGEND_POINTS}pt"
        legend = pg.LegendItem(colCount=self._legend_columns(), verSpacing=-6, horSpacing=8, labelTextSize=size)
        self.plotItem.layout.addItem(legend, 4, 1)  # That cell of the plot's grid is below the bottom axis.
        return legend

    def resizeEvent(self, event: QResizeEvent | None) -> None:
        super().resizeEvent(event)
        # pyqtgraph also calls this itself, with no event, before there is a legend.
        if event and self.legend.columnCount != self._legend_columns():
            self.redraw()

    def _legend_columns(self) -> int:
        """Return how many columns of the legend fit. More would push the plot out of its pane."""
        font = self.font()
        font.setPointSizeF(LEGEND_POINTS)
        widest = max((QFontMetrics(font).horizontalAdvance(_label(line)) for line in self.lines), default=0)
        return max(1, min(4, (self.width() - AXIS_WIDTH - 22) // (widest + SAMPLE_WIDTH)))

    def _draw_line(self, line: Line, colour: QColor) -> None:
        values = np.array(line.values, float)
        if self.logarithmic:
            values = np.log10(np.where(values > 0, values, np.nan))
        style: dict[str, Any] = {"pen": pg.mkPen(colour, width=1.6), "connect": "finite"}
        if len(values) <= MOST_DOTS and not np.isnan(values).all():
            style |= {"symbol": "o", "symbolSize": 6, "symbolPen": None, "symbolBrush": colour}
        curve = self.plot(line.layers, values, **style)
        if line.tensors:
            curve.sigPointsClicked.connect(lambda _, points, _event: self.picked.emit(line.tensors[points[0].index()]))
        if line.role:
            self.legend.addItem(curve, f'<span style="color: {theme.code("text")}">{escape(_label(line))}</span>')
