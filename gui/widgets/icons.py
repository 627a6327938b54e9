"""The SVG icons in `resources/icons`, in a colour of the theme."""

from functools import cache

from PySide6.QtCore import Qt
from PySide6.QtGui import QGuiApplication, QIcon, QPainter, QPixmap
from PySide6.QtSvg import QSvgRenderer

from tensorloupe import resources
from tensorloupe.gui.widgets import theme


def icon(name: str, colour: str = "muted") -> QIcon:
    """Return a small icon, by its file's stem and the name of a colour of the theme."""
    return _icon(name, theme.code(colour))


def pixmap(name: str, size: int, colour: str = "muted") -> QPixmap:
    """Return an icon as a square of `size` logical pixels, sharp on the densest screen."""
    return _pixmap(name, size, theme.code(colour))


@cache
def _icon(name: str, code: str) -> QIcon:
    result = QIcon()
    for mode in (QIcon.Mode.Normal, QIcon.Mode.Selected):
        result.addPixmap(_pixmap(name, 16, code), mode)
    return result


@cache
def _pixmap(name: str, size: int, code: str) -> QPixmap:
    ratio = max(screen.devicePixelRatio() for screen in QGuiApplication.screens())
    result = QPixmap(round(size * ratio), round(size * ratio))
    result.fill(Qt.GlobalColor.transparent)
    drawing = (resources.FOLDER / "icons" / f"{name}.svg").read_bytes().replace(b"currentColor", code.encode())
    with QPainter(result) as painter:
        QSvgRenderer(drawing).render(painter)
    result.setDevicePixelRatio(ratio)
    return result
