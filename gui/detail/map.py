"""The Map tab: a heat map of a tensor. Zoomed out, a cell shows the extreme of its block; zoomed in, one value."""

import math
from collections.abc import Callable
from functools import partial
from itertools import zip_longest

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF, QRectF, QSize, QTimer
from PySide6.QtGui import QResizeEvent

from tensorloupe.engine.api.analysis import Plane, Pooled, pooled, read_cells
from tensorloupe.gui.detail.slicer import Slicer
from tensorloupe.gui.detail.subjects import ValuesSubject
from tensorloupe.gui.detail.view import View
from tensorloupe.gui.plots.picture import PicturePlot, largest_finite
from tensorloupe.gui.services.worker import Channel, Worker
from tensorloupe.gui.widgets import theme
from tensorloupe.gui.widgets.controls import IconButton
from tensorloupe.gui.widgets.labels import ElidedLabel
from tensorloupe.gui.widgets.layouts import column, row

CELL_PIXELS = 2  # A single cell can then still be seen.
MOST_RINGS = 60


def _area(picture: Pooled) -> QRectF:
    """Return the part of the plot that a picture covers. A value's cell is centred on its row and column."""
    height, width = picture.values.shape
    return QRectF(
        picture.columns.start - 0.5, picture.rows.start - 0.5, width * picture.columns.step, height * picture.rows.step
    )


def _indexes_between(low: float, high: float, length: int) -> range:
    """Return the indexes of an axis whose cells are at least partly between two coordinates."""
    return range(max(0, math.floor(low + 0.5)), min(length, math.ceil(high + 0.5)))


class MapView(View[ValuesSubject]):
    """Draws a picture of a whole plane and, over it, a finer one of the part that is zoomed into."""

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self.plane: Plane | None = None
        self.whole: Pooled | None = None
        self.whole_size = QSize()  # This is the size of the view that `whole` was made for.
        self.is_pointing = False  # This says that the readout has the value under the pointer.
        self.pointer_channel = Channel(worker, "view", self)
        self.slicer = Slicer()
        self.slicer.changed.connect(self._show_plane)
        self.readout = ElidedLabel("muted")
        self.plot = PicturePlot(worker, "Map", "column", "row")
        self.overview = self.plot.add_layer()
        self.closeup = self.plot.add_layer()
        self.rings = pg.ScatterPlotItem(size=15, brush=None)
        self.plot.addItem(self.rings, ignoreBounds=True)
        self.plot.hideButtons()
        self.zoom_timer = QTimer(self, singleShot=True, interval=80)
        self.zoom_timer.timeout.connect(self.look_closer)
        self.plot.getViewBox().sigRangeChanged.connect(self._on_moved)
        self.plot.scene().sigMouseMoved.connect(self._on_pointer)
        self.plot.tools.add(IconButton("fit", "Show all of it", self._fit))
        tools = row(self.readout, margins=(14, 0, 10, 8))
        self.setLayout(column(self.slicer, self.plot, tools, grow=self.plot))
        self.plot.recolour()

    def present(self, subject: ValuesSubject) -> None:
        self._show_plane(self.slicer.present(subject.tensor, subject.position))

    def look_closer(self) -> None:
        """Draw the part that is in view at the screen's resolution."""
        self.zoom_timer.stop()
        if not (self.plane and self.whole and self.isVisible()):
            return
        height, width = self.plane.shape
        (left, right), (top, bottom) = self.plot.viewRange()
        rows = _indexes_between(top, bottom, height)
        columns = _indexes_between(left, right, width)
        if rows and columns and (len(rows), len(columns)) != (height, width):
            self._pool(self.plane, rows, columns, partial(self._draw, self.closeup))
        else:
            self.channel.drop()
            self.plot.clear_layer(self.closeup)
            self._annotate(self.whole)
            if self.size() != self.whole_size:
                self._pool(self.plane, range(height), range(width), self._draw_whole)

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self.zoom_timer.start()

    def _on_moved(self) -> None:
        self._stop_pointing()
        self.zoom_timer.start()

    def _stop_pointing(self) -> None:
        self.is_pointing = False
        self.pointer_channel.drop()

    def _pool(self, plane: Plane, rows: range, columns: range, on_done: Callable[[Pooled], None]) -> None:
        """Have the worker reduce part of a plane to as many cells as the view has room for."""
        cells_down = max(100, self.height() - 100) // CELL_PIXELS
        cells_across = max(100, self.width() - 150) // CELL_PIXELS
        self.channel.submit(partial(pooled, plane, rows, columns, cells_down, cells_across), on_done, self.fail)

    def _show_plane(self, plane: Plane) -> None:
        self.plane = plane
        self.whole = None
        self._stop_pointing()
        self.plot.clear_layer(self.overview)
        self.plot.clear_layer(self.closeup)
        self.rings.clear()
        self.readout.setText("")
        sides = zip_longest(("left", "bottom"), plane.axes, fillvalue="–")
        self.plot.labels = {side: f"axis {axis}" for side, axis in sides}
        height, width = plane.shape
        self._pool(plane, range(height), range(width), self._show_whole)

    def _show_whole(self, picture: Pooled) -> None:
        self._draw_whole(picture)
        self._fit()

    def _draw_whole(self, picture: Pooled) -> None:
        self.whole, self.whole_size = picture, self.size()
        self.plot.limit = largest_finite(picture.values)
        self.plot.recolour()
        self._draw(self.overview, picture)

    def _fit(self) -> None:
        """Zoom out to the whole plane."""
        if self.plane:
            rows, columns = self.plane.shape
            limits = {"xMin": -0.5, "xMax": columns - 0.5, "yMin": -0.5, "yMax": rows - 0.5}
            self.plot.setLimits(**limits, minXRange=min(4, columns), minYRange=min(4, rows))
            self.plot.setRange(QRectF(-0.5, -0.5, columns, rows), padding=0)

    def _draw(self, layer: pg.ImageItem, picture: Pooled) -> None:
        self.plot.draw(layer, picture.values, _area(picture))
        self._annotate(picture)

    def _annotate(self, picture: Pooled) -> None:
        """Say what a cell stands for, and ring each NaN or Inf unless there are so many that they show anyway."""
        block_height, block_width = picture.rows.step, picture.columns.step
        rows, columns = np.nonzero(~np.isfinite(picture.values))
        if len(rows) > MOST_RINGS:
            self.rings.clear()
        else:
            area = _area(picture)
            x = area.left() + (columns + 0.5) * block_width
            y = area.top() + (rows + 0.5) * block_height
            self.rings.setData(x, y, pen=pg.mkPen(theme.colour("bad_value"), width=2))
        if self.is_pointing:  # A picture that arrives late must not take away the value under the pointer.
            return
        if block_height == block_width == 1:
            self.readout.setText("Each cell is one value.")
        else:
            self.readout.setText(f"Extremes of {block_height:,}×{block_width:,}. Scroll to zoom.")

    def _on_pointer(self, scene_position: QPointF) -> None:
        """Show the value that is under the mouse pointer."""
        plane, box = self.plane, self.plot.getViewBox()
        if not (plane and box.sceneBoundingRect().contains(scene_position)):
            return
        point = box.mapSceneToView(scene_position)
        down, across = round(point.y()), round(point.x())
        height, width = plane.shape

        def read() -> str:
            value = read_cells(plane, range(down, down + 1), range(across, across + 1))[0, 0]
            return f"{list(plane.index(down, across))} = {value!s}"

        if 0 <= down < height and 0 <= across < width:
            self.is_pointing = True
            self.pointer_channel.submit(read, self.readout.setText)
