"""The engine's `Canvas` on a Qt painter, for the screen and for PNG files. It works on any thread."""

from collections.abc import Sequence
from functools import lru_cache

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QFont, QFontMetricsF, QPainter, QPainterPath, QPen

from tensorloupe.engine.api.graph import Anchor, Line, Point, Rectangle


@lru_cache(maxsize=512)
def pen(colour: str | None, width: float = 1) -> QPen:
    """Return a pen, or no pen for None. One of width 0 is a pixel wide at any zoom."""
    return QPen(QColor(colour), width) if colour else QPen(Qt.PenStyle.NoPen)


class QtCanvas:
    """Paints with a painter's present transform."""

    def __init__(self, painter: QPainter) -> None:
        self.painter = painter
        self._fonts: dict[tuple[int, bool], tuple[QFont, QFontMetricsF]] = {}
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)

    def rectangle(self, area: Rectangle, radius: float, fill: str | None, stroke: str | None) -> None:
        self.painter.setPen(pen(stroke))
        self.painter.setBrush(QColor(fill) if fill else Qt.BrushStyle.NoBrush)
        self.painter.drawRoundedRect(QRectF(*area), radius, radius)

    def lines(self, lines: Sequence[Line], colour: str, width: float) -> None:
        path = QPainterPath()
        for start, corners, end in lines:
            path.moveTo(*start)
            for entry, corner, leave in corners:
                path.lineTo(*entry)
                path.quadTo(*corner, *leave)
            path.lineTo(*end)
        self.painter.strokePath(path, pen(colour, width))

    def polygon(self, points: Sequence[Point], fill: str) -> None:
        self.painter.setPen(pen(None))
        self.painter.setBrush(QColor(fill))
        self.painter.drawPolygon([QPointF(*point) for point in points])

    def text(self, text: str, at: Point, size: int, colour: str, anchor: Anchor, is_bold: bool = False) -> None:
        font, metrics = self._font(size, is_bold)
        left = at[0] - (metrics.horizontalAdvance(text) / 2 if anchor == "middle" else 0)
        self.painter.setFont(font)
        self.painter.setPen(pen(colour))
        self.painter.drawText(QPointF(left, at[1] + size * 0.35), text)

    def _font(self, size: int, is_bold: bool) -> tuple[QFont, QFontMetricsF]:
        if (size, is_bold) not in self._fonts:
            font = QFont()
            font.setPixelSize(size)
            font.setWeight(QFont.Weight.DemiBold if is_bold else QFont.Weight.Normal)
            font.setHintingPreference(QFont.HintingPreference.PreferNoHinting)  # Hinted text does not scale evenly.
            self._fonts[size, is_bold] = font, QFontMetricsF(font)
        return self._fonts[size, is_bold]
