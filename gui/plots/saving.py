"""Saving a picture as PNG or SVG."""

from collections.abc import Callable

from PySide6.QtCore import QBuffer, QRect
from PySide6.QtGui import QImage, QPainter
from PySide6.QtSvg import QSvgGenerator
from PySide6.QtWidgets import QWidget

from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets import saving
from tensorloupe.gui.widgets.picture_tools import PictureTools

FILE_TYPES = "PNG image (*.png);;SVG drawing (*.svg)"


def add_tools(widget: QWidget, paint: Callable[[QPainter], None], worker: Worker) -> PictureTools:
    """Give a widget the button that saves what `paint` paints, at its size and under its accessible name."""

    def save() -> None:
        # Widgets paint only on the window's thread, so both forms are made before the worker writes the chosen one.
        image, drawing = _as_image(widget, paint), _as_drawing(widget, paint)
        name = f"{widget.accessibleName().lower()}.png"
        saving.ask_and_save(
            widget, worker, name, FILE_TYPES, lambda suffix: [drawing if suffix == ".svg" else png_bytes(image)]
        )

    return PictureTools(widget, save)


def _as_image(widget: QWidget, paint: Callable[[QPainter], None]) -> QImage:
    """Return the picture at twice the widget's resolution."""
    image = QImage(widget.size() * 2, QImage.Format.Format_RGB32)
    image.setDevicePixelRatio(2)
    with QPainter(image) as painter:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        paint(painter)
    return image


def _as_drawing(widget: QWidget, paint: Callable[[QPainter], None]) -> bytes:
    """Return the picture as SVG."""
    buffer, drawing = QBuffer(), QSvgGenerator()
    drawing.setOutputDevice(buffer)
    drawing.setSize(widget.size())
    drawing.setViewBox(QRect(widget.rect()))
    drawing.setResolution(widget.logicalDpiX())
    drawing.setTitle(widget.accessibleName())
    with QPainter(drawing) as painter:
        paint(painter)
    return bytes(buffer.data().data())


def png_bytes(image: QImage) -> bytes:
    """Return an image as the bytes of a PNG file."""
    buffer = QBuffer()
    image.save(buffer, "PNG")  # type: ignore[call-overload]
    return bytes(buffer.data().data())
