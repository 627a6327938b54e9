"""Lines across a model's layers, or one line of singular values."""

from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import Signal

from tensorloupe.engine.api.analysis import Line
from tensorloupe.engine.api.text import printable, shorten
from tensorloupe.gui.plots.base import Plot
from tensorloupe.gui.widgets import theme


class LinePlot(Plot):
    picked = Signal(str)  # a point's tensor

    def __init__(self, name: str, across: str, up: str) -> None:
        super().__init__(name, across, up)
        self.lines: Sequence[Line] = ()
        self.logarithmic = False
        self.legend = pg.LegendItem(colCount=2, verSpacing=-6, horSpacing=8, labelTextSize="8.5pt")
        self.plotItem.layout.addItem(self.legend, 4, 1)
        self.whole_numbers("bottom")
        self.getAxis("left").setWidth(66)
        self.recolour()

    def present(self, lines: Sequence[Line], up: str | None = None) -> None:
        self.lines, self.labels["left"] = lines, up or self.labels["left"]
        self.recolour()
        self.enableAutoRange()

    def set_logarithmic(self, logarithmic: bool) -> None:
        self.logarithmic = logarithmic
        self.getAxis("left").setLogMode(False, logarithmic)
        self.present(self.lines)

    def redraw(self) -> None:
        self.plotItem.clear()
        self.legend.clear()
        for number, line in enumerate(self.lines):
            colour, values = theme.series(number), np.array(line.values, float)
            if self.logarithmic:
                values = np.log10(np.where(values > 0, values, np.nan))
            dots: dict[str, Any] = {"symbol": "o", "symbolSize": 6, "symbolPen": None, "symbolBrush": colour}
            curve = self.plot(
                line.layers,
                values,
                pen=pg.mkPen(colour, width=1.6),
                connect="finite",
                **(dots if len(values) <= 130 else {}),
            )
            if line.tensors:
                curve.sigPointsClicked.connect(
                    lambda _, points, _event, names=line.tensors: self.picked.emit(names[points[0].index()])
                )
            if line.role:
                self.legend.addItem(
                    curve,
                    f'<span style="color: {theme.code("text")}">{escape(printable(shorten(line.role, 30)))}</span>',
                )
