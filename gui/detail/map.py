"""A heat map of a tensor. Zoomed out, each cell shows the extreme of its block; zoomed in, the real values."""

import math

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF, QRectF, QTimer

from tensorloupe.engine.api.analysis import Plane, Pooled, computable, pooled
from tensorloupe.gui.detail.slicer import Slicer
from tensorloupe.gui.detail.view import Subject, View
from tensorloupe.gui.plots.picture import PicturePlot, largest_finite
from tensorloupe.gui.services.worker import Channel, Worker
from tensorloupe.gui.widgets import theme
from tensorloupe.gui.widgets.controls import button
from tensorloupe.gui.widgets.labels import ElidedLabel
from tensorloupe.gui.widgets.layouts import column, row

CELL = 2  # pixels, so that a single cell can be seen
RINGS = 60


def _place(picture: Pooled) -> QRectF:
    height, width = picture.values.shape
    return QRectF(
        picture.columns.start - 0.5, picture.rows.start - 0.5, width * picture.columns.step, height * picture.rows.step
    )


class Map(View):
    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self.plane: Plane | None = None
        self.whole: Pooled | None = None
        self.pointer = Channel(worker, "view", self)
        self.slicer, self.plot, self.readout = Slicer(), PicturePlot("Map", "column", "row"), ElidedLabel("muted")
        self.overview, self.closeup = self.plot.layer(), self.plot.layer()
        self.rings = pg.ScatterPlotItem(size=15, brush=None)
        self.plot.addItem(self.rings, ignoreBounds=True)
        self.plot.hideButtons()
        self.settle = QTimer(self, singleShot=True, interval=80)
        self.settle.timeout.connect(self.look_closer)
        self.plot.getViewBox().sigRangeChanged.connect(lambda: self.settle.start())
        self.plot.scene().sigMouseMoved.connect(self._point)
        self.slicer.changed.connect(self._show_plane)
        tools = row(
            self.readout,
            button("Fit", self._fit, "link"),
            self.plot.save_button(worker),
            margins=(14, 0, 10, 6),
            grow=self.readout,
        )
        self.setLayout(column(self.slicer, self.plot, tools, grow=self.plot))
        self.plot.recolour()

    def present(self, subject: Subject) -> None:
        assert subject.tensor
        self._show_plane(self.slicer.present(subject.tensor, subject.position))

    def _cells(self) -> tuple[int, int]:
        return max(100, self.height() - 100) // CELL, max(100, self.width() - 150) // CELL

    def _show_plane(self, plane: Plane) -> None:
        self.plane, self.whole, cells = plane, None, self._cells()
        for layer in (self.overview, self.closeup):
            self.plot.draw(layer, None)
        self.rings.clear()
        self.readout.setText("")
        self.plot.labels = {
            side: f"axis {axis}" for side, axis in zip(("left", "bottom"), (*plane.axes, "–", "–"), strict=False)
        }
        self.channel.submit(
            lambda: pooled(plane, range(plane.shape[0]), range(plane.shape[1]), *cells), self._show_whole, self.fail
        )

    def _show_whole(self, picture: Pooled) -> None:
        self.whole, self.plot.limit = picture, largest_finite(picture.values)
        self.plot.recolour()
        self._draw(self.overview, picture)
        self._fit()

    def _fit(self) -> None:
        if self.plane:
            rows, columns = self.plane.shape
            limits = {"xMin": -0.5, "xMax": columns - 0.5, "yMin": -0.5, "yMax": rows - 0.5}
            self.plot.setLimits(**limits, minXRange=min(4, columns), minYRange=min(4, rows))
            self.plot.setRange(QRectF(-0.5, -0.5, columns, rows), padding=0)

    def look_closer(self) -> None:
        if not (self.plane and self.whole and self.isVisible()):
            return
        plane, cells = self.plane, self._cells()
        columns, rows = (
            range(max(0, math.floor(low + 0.5)), min(length, math.ceil(high + 0.5)))
            for (low, high), length in zip(self.plot.viewRange(), reversed(plane.shape), strict=True)
        )
        if (len(rows), len(columns)) == plane.shape or not (rows and columns):
            self.channel.drop()
            self.plot.draw(self.closeup, None)
            self._annotate(self.whole)
        else:
            self.channel.submit(
                lambda: pooled(plane, rows, columns, *cells), lambda part: self._draw(self.closeup, part), self.fail
            )

    def _draw(self, layer: pg.ImageItem, picture: Pooled) -> None:
        self.plot.draw(layer, picture.values, _place(picture))
        self._annotate(picture)

    def _annotate(self, picture: Pooled) -> None:
        """A ring around each NaN or Inf, unless there are so many that they show by themselves."""
        bad, place = np.argwhere(~np.isfinite(picture.values)), _place(picture)
        steps = picture.rows.step, picture.columns.step
        rows, columns = ((bad if len(bad) <= RINGS else bad[:0]) + 0.5).T * np.array(steps)[:, None]
        self.rings.setData(place.left() + columns, place.top() + rows, pen=pg.mkPen(theme.colour("bad_value"), width=2))
        block = f"Extremes of {steps[0]:,}×{steps[1]:,}. Scroll to zoom."
        self.readout.setText(block if steps != (1, 1) else "Each cell is one value.")

    def _point(self, at: QPointF) -> None:
        point, plane = self.plot.getViewBox().mapSceneToView(at), self.plane
        down, across = round(point.y()), round(point.x())
        if (
            plane
            and self.plot.getViewBox().sceneBoundingRect().contains(at)
            and 0 <= down < plane.shape[0]
            and 0 <= across < plane.shape[1]
        ):
            cell = plane.part(range(down, down + 1), range(across, across + 1))
            self.pointer.submit(
                lambda: f"{list(plane.index(down, across))} = {computable(cell.numpy())[0, 0]!s}",
                self.readout.setText,
            )
