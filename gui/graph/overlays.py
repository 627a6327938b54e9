"""What floats over the picture: the minimap and the legend."""

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QMouseEvent, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QWidget

from tensorloupe.engine.api.graph import LEGEND_WIDTH
from tensorloupe.gui.graph.canvas import QtCanvas
from tensorloupe.gui.graph.viewport import Viewport
from tensorloupe.gui.widgets import theme

_GAP, _BORDER = 12, 5


class Minimap(QWidget):
    """The whole sheet, with the part that is in view. It shows only while some of the sheet is out of view."""

    def __init__(self, viewport: Viewport) -> None:
        super().__init__(viewport)
        self.viewport = viewport
        self.is_wanted = True
        self.setAccessibleName("Minimap")
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.hide()
        viewport.moved.connect(self.follow)

    def toggle(self) -> None:
        self.is_wanted = not self.is_wanted
        self.follow()

    def follow(self) -> None:
        viewport, sheet = self.viewport, self.viewport.sheet
        if sheet:
            self.resize(sheet.minimap.width() // 2 + 2 * _BORDER, sheet.minimap.height() // 2 + 2 * _BORDER)
            self.move(viewport.width() - self.width() - _GAP, viewport.height() - self.height() - _GAP)
        is_all_seen = not sheet or viewport.seen.contains(sheet.area.adjusted(_GAP, _GAP, -_GAP, -_GAP))
        self.setVisible(self.is_wanted and not is_all_seen)

    @property
    def _inner(self) -> QRectF:
        return QRectF(self.rect()).adjusted(_BORDER, _BORDER, -_BORDER, -_BORDER)

    def paintEvent(self, event: QPaintEvent) -> None:
        sheet, inner = self.viewport.sheet, self._inner
        if sheet is None:
            return
        seen = self.viewport.seen.intersected(sheet.area)
        across, down = inner.width() / sheet.area.width(), inner.height() / sheet.area.height()
        marked = QRectF(seen.x() * across, seen.y() * down, seen.width() * across, seen.height() * down)
        with QPainter(self) as painter:
            card = (0.5, 0.5, self.width() - 1, self.height() - 1)
            QtCanvas(painter).rectangle(card, 8, sheet.palette.background, sheet.palette.families["movement"].stroke)
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
            painter.drawImage(inner, sheet.minimap)
            painter.setPen(QPen(theme.colour("accent"), 1.5))
            painter.setBrush(theme.colour("accent", 0.14))
            painter.drawRoundedRect(marked.translated(inner.topLeft()).adjusted(-2, -2, 2, 2), 2, 2)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if (sheet := self.viewport.sheet) and event.buttons():
            inner, at = self._inner, event.position() - self._inner.topLeft()
            spot = QPointF(at.x() / inner.width() * sheet.area.width(), at.y() / inner.height() * sheet.area.height())
            self.viewport.place(spot, self.viewport.middle)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        event.accept()


class Legend(QWidget):
    """The legend of the sheet's colouring, if it has one."""

    def __init__(self, viewport: Viewport) -> None:
        super().__init__(viewport)
        self.viewport = viewport
        self.setAccessibleName("Legend")
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.move(_GAP, _GAP)
        self.hide()

    def refresh(self) -> None:
        shading = self.viewport.sheet.shading if self.viewport.sheet else None
        self.viewport.inset = LEGEND_WIDTH if shading else 0
        self.setVisible(shading is not None)
        if shading:
            self.resize(LEGEND_WIDTH + 1, shading.legend_height + 1)
            self.setAccessibleDescription(" ".join((shading.colouring.title, *shading.colouring.notes)))

    def paintEvent(self, event: QPaintEvent) -> None:
        if (sheet := self.viewport.sheet) and sheet.shading:
            with QPainter(self) as painter:
                sheet.shading.paint_legend(QtCanvas(painter), (0.5, 0.5), sheet.palette)
