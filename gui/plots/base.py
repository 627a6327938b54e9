"""A plot that follows the theme, labels its axes and can be saved."""

import pyqtgraph as pg
from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QKeyEvent, QPainter

from tensorloupe.gui.plots import saving
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets import theme
from tensorloupe.gui.widgets.controls import IconButton

pg.setConfigOptions(antialias=True, imageAxisOrder="row-major")

_ZOOMS = {"+": 0.5, "=": 0.5, "-": 2.0}
_STEPS: dict[int, tuple[float, float]] = {
    Qt.Key.Key_Left: (-0.2, 0),
    Qt.Key.Key_Right: (0.2, 0),
    Qt.Key.Key_Up: (0, -0.2),
    Qt.Key.Key_Down: (0, 0.2),
}


class Plot(pg.PlotWidget):  # type: ignore[misc]
    def __init__(self, name: str, across: str, up: str) -> None:
        super().__init__(enableMenu=False)
        self.labels = {"bottom": across, "left": up}
        self.setAccessibleName(name)
        self.plotItem.layout.setContentsMargins(6, 12, 16, 6)
        for side in self.labels:
            self.getAxis(side).enableAutoSIPrefix(False)
            self.getAxis(side).setStyle(tickLength=3, maxTickLevel=1, maxTextLevel=1)
        theme.current.changed.connect(self.recolour)

    def recolour(self) -> None:
        self.setBackground(theme.colour("surface"))
        for side, text in self.labels.items():
            style_axis(self.getAxis(side))
            self.getAxis(side).setLabel(text, color=theme.code("muted"))
        self.redraw()

    def redraw(self) -> None:
        """Draw what is shown again, in the theme's colours."""

    def whole_numbers(self, side: str) -> None:
        axis = self.getAxis(side)
        spacing = axis.tickSpacing
        axis.tickSpacing = lambda *span: [(max(1, round(step)), offset) for step, offset in spacing(*span)]
        axis.tickStrings = lambda values, *_: [str(round(value)) for value in values]

    def save_button(self, worker: Worker) -> IconButton:
        return saving.save_button(self, self._paint, worker)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """Plus and minus zoom, the arrows pan, and 0 shows everything."""
        box = self.getViewBox()
        free, area = box.state["mouseEnabled"], box.viewRect()
        if factor := _ZOOMS.get(event.text()):
            box.scaleBy([factor if each else 1 for each in free])
        elif step := _STEPS.get(event.key()):
            down = 1 if box.yInverted() else -1
            box.translateBy((step[0] * area.width() * free[0], step[1] * area.height() * free[1] * down))
        elif event.text() == "0":
            box.autoRange()
        else:
            event.ignore()

    def _paint(self, painter: QPainter) -> None:
        self.render(painter, QRectF(self.rect()), self.viewport().rect())


def style_axis(axis: pg.AxisItem) -> None:
    axis.setPen(theme.colour("faint"))
    axis.setTextPen(theme.colour("muted"))
