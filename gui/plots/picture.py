"""Values as colours, on a diverging scale about zero, with a colour of its own for NaN and Inf."""

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QRectF

from tensorloupe.engine.api.analysis import Array
from tensorloupe.gui.plots.base import Plot, style_axis
from tensorloupe.gui.widgets import theme

STEPS = 255
CONTRAST = 0.75  # below 1, so that ordinary values still show beside an outlier


def _palette() -> Array:
    """Red, green, blue and alpha, from the most negative value to the most positive."""
    shares = np.linspace(-1, 1, STEPS)
    stops = np.array(
        [theme.colour(name).getRgb() for name in ("most_negative", "negative", "zero", "positive", "most_positive")]
    )
    places = np.sign(shares) * np.abs(shares) ** CONTRAST
    return np.stack([np.interp(places, (-1, -0.6, 0, 0.6, 1), channel) for channel in stops.T], 1).astype(np.uint8)


def largest_finite(values: Array) -> float:
    return min(float(np.abs(values[np.isfinite(values)]).max(initial=0)), 1e150) or 1.0


class PicturePlot(Plot):
    def __init__(self, name: str, across: str, up: str) -> None:
        super().__init__(name, across, up)
        self.limit = 1.0
        self.pictures: dict[pg.ImageItem, tuple[Array, QRectF]] = {}
        self.bar = pg.ColorBarItem(interactive=False, width=10, colorMapMenu=False)
        self.plotItem.layout.addItem(self.bar, 2, 5)
        self.plotItem.layout.setColumnFixedWidth(4, 8)
        self.plotItem.layout.setContentsMargins(6, 12, 4, 6)
        self.bar.axis.setWidth(58)
        self.bar.axis.setStyle(tickLength=3, maxTickLevel=1)
        self.invertY(True)
        for side in self.labels:
            self.whole_numbers(side)

    def layer(self) -> pg.ImageItem:
        image = pg.ImageItem()
        self.addItem(image)
        return image

    def draw(self, image: pg.ImageItem, values: Array | None, place: QRectF | None = None) -> None:
        """A masked value is left clear. With a last axis of three, the values are red, green and blue from 0 to 1."""
        self.pictures.pop(image, None)
        image.setVisible(values is not None)
        if values is None or place is None:
            return
        self.pictures[image] = values, place
        plain, hidden = np.ma.filled(values, 0), np.ma.getmaskarray(values)
        if values.ndim == 3:
            colours = (np.dstack([plain, ~hidden[..., 0]]) * 255).astype(np.uint8)
        else:
            steps = (np.nan_to_num(np.clip(plain, -self.limit, self.limit)) / self.limit + 1) * (STEPS - 1) / 2
            colours = _palette()[np.rint(steps).astype(np.intp)]
            colours[~np.isfinite(plain)] = theme.colour("bad_value").getRgb()
            colours[hidden] = 0
        image.setImage(colours, autoLevels=False, rect=place)

    def redraw(self) -> None:
        for side in ("left", "right", "top", "bottom"):
            style_axis(self.bar.getAxis(side))
        self.bar.setColorMap(pg.ColorMap(None, _palette()))
        self.bar.setLevels((-self.limit, self.limit))
        for image, (values, place) in list(self.pictures.items()):
            self.draw(image, values, place)
