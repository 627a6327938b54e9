"""A plot that follows the theme, labels its axes, answers the keyboard and can be saved."""

from typing import Any

import pyqtgraph as pg
from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QKeyEvent, QPainter

from tensorloupe.gui.plots import saving
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets import picture_tools, theme

pg.setConfigOptions(antialias=True, imageAxisOrder="row-major")

DRAWABLE = 1e150  # Larger values are clipped to this, because Qt multiplies coordinates.
_LEAST_SPAN = 0.004  # As a share of its values, a vertical axis spans at least this.
_ZOOM_FACTORS = {"+": 0.5, "=": 0.5, "-": 2.0}
_PAN_STEPS: dict[int, tuple[float, float]] = {  # These go rightwards and downwards, as shares of the view.
    Qt.Key.Key_Left: (-0.2, 0),
    Qt.Key.Key_Right: (0.2, 0),
    Qt.Key.Key_Up: (0, -0.2),
    Qt.Key.Key_Down: (0, 0.2),
}


class ViewBox(pg.ViewBox):  # type: ignore[misc]
    """Fits values that hardly vary into a range around them. pyqtgraph would show them as 0, or magnify their noise."""

    def childrenBounds(self, *arguments: Any, **options: Any) -> Any:
        x_range, y_range = super().childrenBounds(*arguments, **options)
        if y_range:
            middle = sum(y_range) / 2
            margin = abs(middle) * _LEAST_SPAN / 2
            y_range = [min(y_range[0], middle - margin), max(y_range[1], middle + margin)]
        return [x_range, y_range]


class Plot(pg.PlotWidget):  # type: ignore[misc]
    """The base class of the plots. A subclass implements `redraw`."""

    def __init__(self, worker: Worker, name: str, x_label: str, y_label: str) -> None:
        super().__init__(viewBox=ViewBox(enableMenu=False), enableMenu=False)
        self.labels = {"bottom": x_label, "left": y_label}
        self.setAccessibleName(name)
        self.plotItem.layout.setContentsMargins(6, picture_tools.HEIGHT, 16, 6)
        for side in self.labels:
            self.getAxis(side).enableAutoSIPrefix(False)
            self.getAxis(side).setStyle(tickLength=3, maxTickLevel=1, maxTextLevel=1)
        self.tools = saving.add_tools(self, self._paint, worker)
        theme.current.changed.connect(self.recolour)

    def recolour(self) -> None:
        """Apply the theme and `labels`, and draw the contents again."""
        self.setBackground(theme.colour("surface"))
        for side, text in self.labels.items():
            style_axis(self.getAxis(side))
            self.getAxis(side).setLabel(text, color=theme.code("muted"))
        self.redraw()

    def redraw(self) -> None:
        """Draw the contents again, in the theme's colours."""

    def use_whole_numbers(self, side: str) -> None:
        """Put an axis's ticks on whole numbers only."""
        axis = self.getAxis(side)
        spacing = axis.tickSpacing
        axis.tickSpacing = lambda *span: [(max(1, round(step)), offset) for step, offset in spacing(*span)]
        axis.tickStrings = lambda values, *_: [str(round(value)) for value in values]

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """Zoom on plus and minus, pan on the arrows, and show everything on 0. An axis that is locked stays."""
        box = self.getViewBox()
        x_is_free, y_is_free = box.state["mouseEnabled"]
        if factor := _ZOOM_FACTORS.get(event.text()):
            box.scaleBy((factor if x_is_free else 1, factor if y_is_free else 1))
        elif event.key() in _PAN_STEPS:
            right, down = _PAN_STEPS[event.key()]
            x = right * box.viewRect().width()
            y = (down if box.yInverted() else -down) * box.viewRect().height()
            box.translateBy((x if x_is_free else 0, y if y_is_free else 0))
        elif event.text() == "0":
            box.autoRange()
        else:
            event.ignore()

    def _paint(self, painter: QPainter) -> None:
        self.render(painter, QRectF(self.rect()), self.viewport().rect())


def style_axis(axis: pg.AxisItem) -> None:
    axis.setPen(theme.colour("faint"))
    axis.setTextPen(theme.colour("muted"))
