"""A window onto a sheet, which pans and zooms. It keeps what it has painted, so a pan paints only the new strip."""

from PySide6.QtCore import QPoint, QPointF, QRect, QRectF, QSizeF, Signal
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QPixmap, QResizeEvent
from PySide6.QtWidgets import QWidget

from tensorloupe.gui.graph.sheet import Light, Sheet
from tensorloupe.gui.widgets import theme

MOST_ZOOM, MOST_FITTED_ZOOM, READABLE_ZOOM = 4.0, 1.25, 0.85
_KEPT_IN_VIEW = 80  # This many pixels of the picture stay in view, however far it is dragged.
_MARGIN = 24


def _uncovered(whole: QRect, shift: QPoint) -> list[QRect]:
    """Return the strips of a rectangle that are left bare when its contents shift."""
    beside = QRect(0 if shift.x() > 0 else whole.width() + shift.x(), 0, abs(shift.x()), whole.height())
    across = QRect(0, 0 if shift.y() > 0 else whole.height() + shift.y(), whole.width(), abs(shift.y()))
    return [strip for strip in (beside, across) if not strip.isEmpty()]


class Viewport(QWidget):
    """Shows a sheet at a `zoom`, with its top left at `origin`."""

    moved = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.sheet: Sheet | None = None
        self.light: Light | None = None
        self.zoom = 1.0
        self.origin = QPointF()
        self.is_fitted = True  # While this is true, the picture is fitted again when the widget's size changes.
        self.inset = 0  # A fitted picture keeps clear of this many pixels on the left, if there is room.
        self._painted = QPixmap()
        self._painted_origin: QPointF | None = None  # This is None when all has to be painted again.

    def to_sheet(self, point: QPointF) -> QPointF:
        return (point - self.origin) / self.zoom

    def to_screen(self, area: QRectF) -> QRectF:
        return QRectF(area.topLeft() * self.zoom + self.origin, area.size() * self.zoom)

    @property
    def middle(self) -> QPointF:
        return QRectF(self.rect()).center()

    @property
    def seen(self) -> QRectF:
        """The part of the sheet that is in view."""
        return QRectF(self.to_sheet(QPointF()), QSizeF(self.size()) / self.zoom)

    def repaint_all(self) -> None:
        self._painted_origin = None
        self.update()

    def place(self, spot: QPointF, at: QPointF, zoom: float | None = None) -> None:
        """Put a spot of the sheet at a point of the widget."""
        if self.sheet is None:
            return
        if zoom is not None and zoom != self.zoom:
            self.zoom = zoom
            self.repaint_all()
        origin, size = at - spot * self.zoom, self.sheet.area.size() * self.zoom
        x = min(max(origin.x(), _KEPT_IN_VIEW - size.width()), self.width() - _KEPT_IN_VIEW)
        y = min(max(origin.y(), _KEPT_IN_VIEW - size.height()), self.height() - _KEPT_IN_VIEW)
        density = self.devicePixelRatioF()  # What is painted can be moved only by whole pixels of the screen.
        self.origin = QPointF(round(x * density), round(y * density)) / density
        self.is_fitted = False
        self.update()
        self.moved.emit()

    def pan(self, dx: float, dy: float) -> None:
        self.place(QPointF(), self.origin + QPointF(dx, dy))

    def zoom_by(self, factor: float, at: QPointF | None = None) -> None:
        """Zoom about a point of the widget, or about its middle."""
        at = self.middle if at is None else at
        least = min(self._fitting_zoom() / 1.5, self.zoom)
        self.place(self.to_sheet(at), at, min(max(self.zoom * factor, least), MOST_ZOOM))

    def fit(self) -> None:
        """Show the whole sheet."""
        if self.sheet:
            zoom = self._fitting_zoom()
            spare = (self.width() - self.sheet.area.width() * zoom) / 2
            shift = min(max(self.inset - spare, 0), spare)
            self.place(self.sheet.area.center(), self.middle + QPointF(shift, 0), zoom)
            self.is_fitted = True

    def _fitting_zoom(self) -> float:
        if self.sheet is None:
            return 1
        area = self.sheet.area
        width, height = max(self.width() - 8 - min(self.inset, self.width() // 3), 1), max(self.height() - 8, 1)
        return min(width / area.width(), height / area.height(), MOST_FITTED_ZOOM)

    def bring_into_view(self, area: QRectF) -> None:
        """Pan as little as shows an area of the sheet. Of one that is too large, show the top left."""
        shown = self.to_screen(area)
        if not QRectF(self.rect()).contains(shown):
            dx = max(min(0, self.width() - _MARGIN - shown.right()), _MARGIN - shown.left())
            dy = max(min(0, self.height() - _MARGIN - shown.bottom()), _MARGIN - shown.top())
            self.pan(dx, dy)

    def resizeEvent(self, event: QResizeEvent) -> None:
        if self.is_fitted:
            self.fit()
        self.moved.emit()

    def paintEvent(self, event: QPaintEvent) -> None:
        if self.sheet:
            self._paint_what_is_new(self.sheet)
        with QPainter(self) as painter:
            if self.sheet:
                painter.drawPixmap(0, 0, self._painted)
                self.paint_over(painter)
            else:
                painter.fillRect(self.rect(), theme.colour("surface"))

    def paint_over(self, painter: QPainter) -> None:
        """Paint what changes often, on top of the sheet."""

    def _paint_what_is_new(self, sheet: Sheet) -> None:
        density = self.devicePixelRatioF()
        size = self.size() * density
        if self._painted.size() != size or self._painted.devicePixelRatio() != density:
            self._painted, self._painted_origin = QPixmap(size), None
            self._painted.setDevicePixelRatio(density)
        whole = self._painted.rect()
        exposed = [whole]
        if self._painted_origin is not None:
            shift = ((self.origin - self._painted_origin) * density).toPoint()
            if whole.intersects(whole.translated(shift)):
                self._painted.scroll(shift.x(), shift.y(), whole)
                exposed = _uncovered(whole, shift)
        self._painted_origin = self.origin
        for strip in exposed:
            self._paint_strip(sheet, strip, density)

    def _paint_strip(self, sheet: Sheet, pixels: QRect, density: float) -> None:
        with QPainter(self._painted) as painter:
            painter.scale(1 / density, 1 / density)
            painter.setClipRect(pixels)
            painter.fillRect(pixels, QColor(sheet.palette.background))
            painter.translate(self.origin * density)
            painter.scale(self.zoom * density, self.zoom * density)
            corner = self.to_sheet(QPointF(pixels.topLeft()) / density)
            area = QRectF(corner, QSizeF(pixels.size()) / (density * self.zoom))
            sheet.paint(painter, area, self.zoom, self.light)
