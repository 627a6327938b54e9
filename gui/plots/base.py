"""A plot that follows the theme, labels its axes and saves itself."""

from pathlib import Path

import pyqtgraph as pg
from PySide6.QtCore import QRectF, QSize
from PySide6.QtGui import QImage, QPainter
from PySide6.QtSvg import QSvgGenerator

from tensorloupe.gui import dialogs, theme
from tensorloupe.gui.widgets import IconButton

pg.setConfigOptions(antialias=True, imageAxisOrder="row-major")


class Plot(pg.PlotWidget):  # type: ignore[misc]
    def __init__(self, name: str, across: str, up: str) -> None:
        super().__init__(enableMenu=False)
        self.plot_name, self.labels = name, {"bottom": across, "left": up}
        self.setAccessibleName(name)
        self.plotItem.layout.setContentsMargins(6, 12, 16, 6)
        for side in self.labels:
            self.getAxis(side).enableAutoSIPrefix(False)
            self.getAxis(side).setStyle(tickLength=3, maxTickLevel=1, maxTextLevel=1)
        theme.current.changed.connect(self.recolour)

    def recolour(self) -> None:
        self.setBackground(theme.colour("surface"))
        for side, text in self.labels.items():
            axis = self.getAxis(side)
            axis.setPen(theme.colour("faint"))
            axis.setTextPen(theme.colour("muted"))
            axis.setLabel(text, color=theme.code("muted"))
        self.redraw()

    def redraw(self) -> None:
        """Draw what is shown again, in the theme's colours."""

    def save_button(self) -> IconButton:
        return IconButton("save", "Save the plot as PNG or SVG", self.ask_and_save)

    def ask_and_save(self) -> None:
        kinds = "PNG image (*.png);;SVG drawing (*.svg)"
        if (path := dialogs.save_path(self, "Save the Plot", f"{self.plot_name.lower()}.png", kinds)) and not self.save(
            path
        ):
            dialogs.warn(self, f"{path} could not be written. Check its folder's permissions and free space.")

    def save(self, path: Path) -> bool:
        size: QSize = self.viewport().size()
        if path.suffix.lower() == ".svg":
            drawing = QSvgGenerator(fileName=str(path), size=size, title=self.plot_name)
            drawing.setViewBox(QRectF(self.viewport().rect()))
            drawing.setResolution(self.logicalDpiX())
            return self._paint_on(drawing)
        image = QImage(size * 2, QImage.Format.Format_RGB32)
        return self._paint_on(image) and image.save(str(path))

    def _paint_on(self, device: QImage | QSvgGenerator) -> bool:
        painter = QPainter()
        if not painter.begin(device):
            return False
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        self.render(painter)
        return painter.end()
