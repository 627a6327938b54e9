"""The Run workspace's plots: layers against steps, the training log, and one tensor's histograms over time."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QRectF, Qt, Signal
from PySide6.QtGui import QFontMetrics

from tensorloupe.engine.api.analysis import Histogram, colour_range
from tensorloupe.engine.api.runs import LayerMap, Log
from tensorloupe.engine.api.text import printable
from tensorloupe.gui.plots.base import DRAWABLE, Plot, ViewBox, style_axis
from tensorloupe.gui.plots.picture import PicturePlot
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets import picture_tools, theme

# The map and the log have these margins in common, so that a step is at one place in both.
LEFT_WIDTH = 150
RIGHT_WIDTH = 81
COLUMNS = 1200  # Steps need not be evenly spaced, so the map is drawn with this many narrow columns.
LABEL_WIDTH = LEFT_WIDTH - 16  # An axis draws no label that is wider than the room beside its ticks.
MOST_LABELS = 32


def _edges(steps: Sequence[int]) -> np.ndarray:
    """Return where each step's column starts, and where the last one ends."""
    middles = np.array(steps, float)
    between = (middles[1:] + middles[:-1]) / 2
    return np.array([2 * middles[0] - between[0], *between, 2 * middles[-1] - between[-1]])


class LayerMapPlot(PicturePlot):
    """A row for each layer and a column for each step."""

    picked = Signal(str)  # The name of the tensor whose cell was clicked.

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker, "Layers against steps", "step", "")
        self.map: LayerMap | None = None
        self.edges = np.zeros(0)
        self.is_signed = True
        self.layer = self.add_layer()
        self.outline = pg.PlotCurveItem()
        self.addItem(self.outline)
        self.getAxis("left").setWidth(LEFT_WIDTH)
        self.bar.axis.tickStrings = lambda values, *_: [self._scale_label(value) for value in values]
        self.scene().sigMouseClicked.connect(self._on_click)
        self.recolour()

    def present(self, layer_map: LayerMap, steps: Sequence[int], is_signed: bool) -> None:
        self.map, self.edges, self.is_signed = layer_map, _edges(steps), is_signed
        rows = len(layer_map.layers)
        if not rows:
            self.clear_layer(self.layer)
            return
        self.limit = colour_range(np.ma.filled(layer_map.values, 0)) or 1.0
        places = np.linspace(self.edges[0], self.edges[-1], COLUMNS)
        columns = np.searchsorted(self.edges[1:-1], places)
        area = QRectF(self.edges[0], 0, self.edges[-1] - self.edges[0], rows)
        self.draw(self.layer, layer_map.values[:, columns], area)
        ticks = [(row + 0.5, self._label(layer)) for row, layer in enumerate(layer_map.layers)]
        self.getAxis("left").setTicks([ticks[:: -(-rows // MOST_LABELS)], []])
        self.setRange(area, padding=0)
        self.recolour()

    def redraw(self) -> None:
        super().redraw()
        if not self.is_signed:  # The bar shows only the half of the scale that is used.
            colours = self.bar.colorMap().getLookupTable(0.5, 1.0, 128)
            self.bar.setColorMap(pg.ColorMap(None, colours))
            self.bar.setLevels((0, self.limit))

    def _label(self, layer: str) -> str:
        metrics = QFontMetrics(self.getAxis("left").style["tickFont"] or self.font())
        name = printable(layer.removeprefix("base_model.model."))
        return metrics.elidedText(name, Qt.TextElideMode.ElideLeft, LABEL_WIDTH)

    def _scale_label(self, value: float) -> str:
        return f"×{2 ** min(value, 1000):.4g}" if self.is_signed else f"{100 * value:.3g}%"

    def mark(self, layer: str | None) -> None:
        """Outline a layer's row, or none."""
        layers = self.map.layers if self.map else []
        self.outline.setVisible(layer in layers)
        if layer in layers:
            top, left, right = layers.index(layer), self.edges[0], self.edges[-1]
            corners = np.array([(left, top), (right, top), (right, top + 1), (left, top + 1), (left, top)])
            self.outline.setData(*corners.T, pen=pg.mkPen(theme.colour("text"), width=1.5))

    def _on_click(self, event: Any) -> None:
        point = self.getViewBox().mapSceneToView(event.scenePos())
        if self.map and 0 <= point.y() < len(self.map.layers) and self.edges[0] <= point.x() <= self.edges[-1]:
            column = int(np.searchsorted(self.edges[1:-1], point.x()))
            self.picked.emit(self.map.tensors[int(point.y())][column])


class LogPlot(Plot):
    """The losses on the left axis and the learning rate on the right, under the map and over the same steps."""

    def __init__(self, worker: Worker, above: Plot) -> None:
        super().__init__(worker, "Loss and learning rate", "step", "")
        self.log: Log = {}
        self.rate_box = ViewBox(enableMouse=False)
        self.scene().addItem(self.rate_box)
        self.showAxis("right")
        right = self.getAxis("right")
        right.linkToView(self.rate_box)
        right.enableAutoSIPrefix(False)
        right.setStyle(tickLength=3, maxTickLevel=0)
        right.setWidth(RIGHT_WIDTH)
        self.plotItem.layout.setContentsMargins(6, picture_tools.HEIGHT, 4, 6)
        self.getAxis("left").setWidth(LEFT_WIDTH)
        self.use_whole_numbers("bottom")
        self.legend = self.addLegend(offset=(-8, 2), colCount=3, labelTextSize="8.5pt")
        self.rate_box.setXLink(self.getViewBox())
        self.setXLink(above)
        self.getViewBox().sigResized.connect(lambda box: self.rate_box.setGeometry(box.sceneBoundingRect()))
        self.recolour()

    def present(self, log: Log) -> None:
        self.log = log
        self.setVisible(bool(log))
        self.redraw()
        self.enableAutoRange(y=True)

    def redraw(self) -> None:
        style_axis(self.getAxis("right"))
        self.plotItem.clear()
        self.rate_box.clear()
        self.legend.clear()
        for number, (metric, points) in enumerate(self.log.items()):
            is_rate = metric == "learning_rate"
            colour = theme.colour("muted") if is_rate else theme.series(number)
            pen = pg.mkPen(colour, width=1.4, style=Qt.PenStyle.DashLine if is_rate else Qt.PenStyle.SolidLine)
            curve = pg.PlotDataItem(np.clip(np.array(points), -DRAWABLE, DRAWABLE), pen=pen)
            (self.rate_box if is_rate else self.plotItem).addItem(curve)
            label = escape(metric.replace("_", " "))
            self.legend.addItem(curve, f'<span style="color: {theme.code("text")}">{label}</span>')


class RidgePlot(Plot):
    """A tensor's histogram at several steps, one above another with the latest in front."""

    HEIGHT = 1.5  # Each histogram's tallest bar spans this many rows.

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker, "Histograms over time", "value", "step")
        self.histograms: Mapping[int, Histogram] = {}
        self.getAxis("left").setWidth(66)
        self.setMouseEnabled(y=False)
        self.recolour()

    def present(self, histograms: Mapping[int, Histogram]) -> None:
        self.histograms = histograms
        self.redraw()
        self.enableAutoRange()

    def redraw(self) -> None:
        self.plotItem.clear()
        for row, counted in enumerate(self.histograms.values()):
            middles = np.clip((counted.edges[1:] + counted.edges[:-1]) / 2, -DRAWABLE, DRAWABLE)
            heights = self.HEIGHT * counted.counts / max(1, counted.counts.max()) - row
            pen = pg.mkPen(theme.colour("accent"), width=1)
            self.plot(middles, heights, pen=pen, fillLevel=-row, brush=theme.colour("accent", 0.25))
        self.getAxis("left").setTicks([[(-row, f"{step:,}") for row, step in enumerate(self.histograms)], []])
