"""A sheet as the bytes of an SVG or a PNG file. This runs on the worker."""

from math import ceil, sqrt

from PySide6.QtGui import QImage, QPainter

from tensorloupe.engine.api.core import TensorloupeError
from tensorloupe.engine.api.graph import as_svg, page_size, paint_page
from tensorloupe.gui.graph.canvas import QtCanvas
from tensorloupe.gui.graph.sheet import Sheet
from tensorloupe.gui.plots.saving import png_bytes

FILE_TYPES = "SVG drawing (*.svg);;PNG image (*.png)"
_LONGEST_SIDE, _MOST_PIXELS = 32_000, 50_000_000
_BEST_SCALE, _LEAST_SCALE = 2, 0.75


def encoded(sheet: Sheet, suffix: str) -> list[bytes]:
    """Return the whole picture, with its legend.

    Raises:
        TensorloupeError: It is too large for a PNG that could be read.
    """
    if suffix != ".png":
        return [as_svg(sheet.drawing, sheet.palette, sheet.shading).encode()]
    width, height = page_size(sheet.drawing, sheet.shading)
    scale = min(_BEST_SCALE, _LONGEST_SIDE / max(width, height), sqrt(_MOST_PIXELS / (width * height)))
    if scale < _LEAST_SCALE:
        raise TensorloupeError("This picture is too large for a PNG.", "Save it as SVG, or close some boxes.")
    image = QImage(ceil(width * scale), ceil(height * scale), QImage.Format.Format_RGB32)
    image.fill(sheet.palette.background)
    with QPainter(image) as painter:
        painter.scale(scale, scale)
        paint_page(QtCanvas(painter), sheet.drawing, sheet.palette, sheet.shading)
    return [png_bytes(image)]
