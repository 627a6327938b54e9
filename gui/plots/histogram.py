"""One histogram, or two overlaid."""

import numpy as np
import pyqtgraph as pg

from tensorloupe.engine.api.analysis import Histogram
from tensorloupe.engine.api.text import count_text
from tensorloupe.gui.plots.base import Plot
from tensorloupe.gui.widgets import theme

COLOURS = ("accent", "positive")
FLOOR = -0.3  # of a logarithmic plot, so that a count of one shows
DRAWABLE = 1e150  # Qt multiplies coordinates


class HistogramPlot(Plot):
    def __init__(self) -> None:
        super().__init__("Histogram", "value", "count")
        self.histograms: tuple[Histogram | None, ...] = ()
        self.logarithmic = False
        self.curves = [pg.PlotCurveItem() for _ in COLOURS]
        for curve in self.curves:
            self.addItem(curve)
        self.setMouseEnabled(y=False)
        self.getAxis("left").setWidth(62)
        self.getAxis("left").tickStrings = self._count_labels
        self.recolour()

    def present(self, *histograms: Histogram | None) -> None:
        self.histograms = histograms
        self.redraw()
        self.enableAutoRange()

    def set_logarithmic(self, logarithmic: bool) -> None:
        self.logarithmic = logarithmic
        self.getAxis("left").setTickSpacing(*((1, 1) if logarithmic else ()))
        self.redraw()

    def redraw(self) -> None:
        for curve, colour, counted in zip(self.curves, COLOURS, (*self.histograms, None, None), strict=False):
            curve.setVisible(counted is not None)
            if counted is not None:
                heights = np.log10(np.maximum(counted.counts, 10**FLOOR)) if self.logarithmic else counted.counts
                curve.setData(
                    np.clip(counted.edges, -DRAWABLE, DRAWABLE),
                    heights.astype(float),
                    stepMode="center",
                    fillLevel=FLOOR if self.logarithmic else 0,
                    pen=pg.mkPen(theme.colour(colour), width=1),
                    brush=theme.colour(colour, 0.35),
                    antialias=False,
                )

    def _count_labels(self, values: list[float], *_: float) -> list[str]:
        counts = [10 ** min(value, 30) if self.logarithmic else value for value in values]
        return [count_text(round(count)) if count >= 0 and abs(count - round(count)) < 1e-6 else "" for count in counts]
