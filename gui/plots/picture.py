"""A plot of values as colours, on a diverging scale about zero, with a colour of its own for NaN and Inf."""

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QRectF

from tensorloupe.engine.api.analysis import Array
from tensorloupe.gui.plots.base import DRAWABLE, Plot, style_axis
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets import picture_tools, theme

COLOUR_STEPS = 255
CONTRAST = 0.75  # This exponent is below 1, so that ordinary values still show beside an outlier.
_COLOUR_STOPS = {"most_negative": -1, "negative": -0.6, "zero": 0, "positive": 0.6, "most_positive": 1}


def _palette() -> Array:
    """Return red, green, blue and alpha for each step from the most negative value to the most positive."""
    shares = np.linspace(-1, 1, COLOUR_STEPS)
    places = np.sign(shares) * np.abs(shares) ** CONTRAST
    stop_colours = np.array([theme.colour(name).getRgb() for name in _COLOUR_STOPS])
    channels = [np.interp(places, list(_COLOUR_STOPS.values()), channel) for channel in stop_colours.T]
    return np.stack(channels, axis=1).astype(np.uint8)


def largest_finite(values: Array) -> float:
    """Return the largest finite magnitude, as the end of a colour scale. It is 1 if there is none above zero."""
    largest = float(np.abs(values[np.isfinite(values)]).max(initial=0))
    return min(largest, DRAWABLE) or 1.0


class PicturePlot(Plot):
    """Draws arrays as pictures on one or more layers, beside a colour bar that runs from `-limit` to `limit`."""

    def __init__(self, worker: Worker, name: str, x_label: str, y_label: str) -> None:
        super().__init__(worker, name, x_label, y_label)
        self.limit = 1.0
        self.pictures: dict[pg.ImageItem, tuple[Array, QRectF]] = {}  # These are kept to redraw in another theme.
        self.bar = pg.ColorBarItem(interactive=False, width=10, colorMapMenu=False)
        self.plotItem.layout.addItem(self.bar, 2, 5)  # That cell of the plot's grid is to the right of the picture.
        self.plotItem.layout.setColumnFixedWidth(4, 8)
        self.plotItem.layout.setContentsMargins(6, picture_tools.HEIGHT, 4, 6)
        self.bar.axis.setWidth(58)
        self.bar.axis.setStyle(tickLength=3, maxTickLevel=1)
        self.invertY(True)
        for side in self.labels:
            self.use_whole_numbers(side)

    def add_layer(self) -> pg.ImageItem:
        """Return a new layer above the others."""
        layer = pg.ImageItem()
        self.addItem(layer)
        return layer

    def clear_layer(self, layer: pg.ImageItem) -> None:
        self.pictures.pop(layer, None)
        layer.setVisible(False)

    def draw(self, layer: pg.ImageItem, values: Array, area: QRectF) -> None:
        """Draw an array on a layer.

        Args:
            layer: A layer from `add_layer`.
            values: A matrix, or an array whose third axis holds red, green and blue from 0 to 1. Masked values are
                left transparent.
            area: Where the picture goes, in the plot's coordinates.
        """
        self.pictures[layer] = values, area
        layer.setVisible(True)
        layer.setImage(self._colours(values), autoLevels=False, rect=area)

    def _colours(self, values: Array) -> Array:
        """Return red, green, blue and alpha as bytes, for each cell of `values`."""
        filled, masked = np.ma.filled(values, 0), np.ma.getmaskarray(values)
        if values.ndim == 3:
            opacity = ~masked[..., 0]
            return np.asarray(np.dstack([filled, opacity]) * 255, np.uint8)
        shares = np.nan_to_num(np.clip(filled, -self.limit, self.limit)) / self.limit
        steps = np.rint((shares + 1) * (COLOUR_STEPS - 1) / 2).astype(np.intp)
        colours: Array = _palette()[steps]
        colours[~np.isfinite(filled)] = theme.colour("bad_value").getRgb()
        colours[masked] = 0
        return colours

    def redraw(self) -> None:
        for side in ("left", "right", "top", "bottom"):
            style_axis(self.bar.getAxis(side))
        self.bar.setColorMap(pg.ColorMap(None, _palette()))
        self.bar.setLevels((-self.limit, self.limit))
        for layer, (values, area) in list(self.pictures.items()):
            self.draw(layer, values, area)
