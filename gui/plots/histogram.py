"""A plot of one histogram, or of two overlaid."""

from itertools import zip_longest

import numpy as np
import pyqtgraph as pg

from tensorloupe.engine.api.analysis import Histogram
from tensorloupe.engine.api.text import count_text
from tensorloupe.gui.plots.base import DRAWABLE, Plot
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets import theme

HISTOGRAM_COLOURS = ("accent", "positive")
LOG_FLOOR = -0.3  # A logarithmic plot starts here, below log10(1), so that a count of one shows.


class HistogramPlot(Plot):
    """Draws histograms as filled steps, with a linear or a logarithmic count."""

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker, "Histogram", "value", "count")
        self.histograms: tuple[Histogram | None, ...] = ()
        self.logarithmic = False
        self.curves = [pg.PlotCurveItem() for _ in HISTOGRAM_COLOURS]
        for curve in self.curves:
            self.addItem(curve)
        self.setMouseEnabled(y=False)
        self.getAxis("left").setWidth(62)
        self.getAxis("left").tickStrings = self._count_labels
        self.recolour()

    def present(self, *histograms: Histogram | None) -> None:
        """Show up to two histograms. A None leaves its colour unused."""
        self.histograms = histograms
        self.redraw()
        self.enableAutoRange()

    def set_logarithmic(self, logarithmic: bool) -> None:
        self.logarithmic = logarithmic
        if logarithmic:
            self.getAxis("left").setTickSpacing(major=1, minor=1)
        else:
            self.getAxis("left").setTickSpacing()
        self.redraw()

    def redraw(self) -> None:
        for curve, colour, counted in zip_longest(self.curves, HISTOGRAM_COLOURS, self.histograms):
            curve.setVisible(counted is not None)
            if counted is not None:
                heights = np.log10(np.maximum(counted.counts, 10**LOG_FLOOR)) if self.logarithmic else counted.counts
                curve.setData(
                    np.clip(counted.edges, -DRAWABLE, DRAWABLE),
                    heights.astype(float),
                    stepMode="center",
                    fillLevel=LOG_FLOOR if self.logarithmic else 0,
                    pen=pg.mkPen(theme.colour(colour), width=1),
                    brush=theme.colour(colour, 0.35),
                    antialias=False,
                )

    def _count_labels(self, heights: list[float], *_: float) -> list[str]:
        """Return the label of each tick. One that is not at a whole count gets none."""
        labels = []
        for height in heights:
            count = 10 ** min(height, 30) if self.logarithmic else height
            is_whole = count >= 0 and abs(count - round(count)) < 1e-6
            labels.append(count_text(round(count)) if is_whole else "")
        return labels
