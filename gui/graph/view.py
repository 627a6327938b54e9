"""The drawn graph, and what the mouse and the keyboard do in it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from PySide6.QtCore import QEvent, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QHelpEvent, QKeyEvent, QMouseEvent, QNativeGestureEvent, QPainter, QPen, QWheelEvent
from PySide6.QtWidgets import QApplication, QToolTip

from tensorloupe.engine.api.graph import HEADING_HEIGHT, Box, Key
from tensorloupe.gui.graph.canvas import QtCanvas
from tensorloupe.gui.graph.overlays import Legend, Minimap
from tensorloupe.gui.graph.sheet import Light, Sheet, area_of
from tensorloupe.gui.graph.viewport import READABLE_ZOOM, Viewport
from tensorloupe.gui.services.worker import Channel, Worker
from tensorloupe.gui.widgets import theme
from tensorloupe.gui.widgets.labels import copy_text, tooltip

ZOOM_STEP = 1.25
_PAN_STEP = 80
_HANDLE_WIDTH = 22  # A click this near the left of a box's label is on its triangle.
_KEY = Qt.Key
_DIRECTIONS = {_KEY.Key_Left: (-1, 0), _KEY.Key_Right: (1, 0), _KEY.Key_Up: (0, -1), _KEY.Key_Down: (0, 1)}


def _top_of(box: Box) -> QPointF:
    return QPointF(box.x + box.width / 2, box.y)


class GraphView(Viewport):
    """Shows a sheet, and has a selection in it. Whatever needs another drawing is asked for by a signal."""

    selection_changed = Signal()
    toggled = Signal(Box)  # A box is to be opened, or a frame closed.
    stepped = Signal(Box, int)  # An open repeat is to show a copy.
    flat_toggled = Signal()

    def __init__(self, worker: Worker) -> None:
        super().__init__()
        self.setObjectName("graphView")
        self.setAccessibleName("Graph")
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.setMouseTracking(True)
        self.setMinimumSize(320, 240)
        self.channel = Channel(worker, "view", self)
        self.selected: Box | None = None
        self.hovered: Box | None = None
        self.minimap = Minimap(self)
        self.legend = Legend(self)
        self._grabbed: QPointF | None = None  # This is the spot of the sheet on which the button went down.
        self._is_dragging = False

    def present(self, sheet: Sheet, anchor: Key | None, selected: Key | None) -> None:
        """Show another sheet, in which the box with the key `anchor` stays where it is on the screen."""
        before, self.sheet, self.hovered = self.sheet, sheet, None
        self.legend.refresh()
        self.repaint_all()
        if before is None:
            self.fit()
        elif before.drawing.view.is_flat != sheet.drawing.view.is_flat:
            self._start_over(sheet)
        elif before.drawing.view != sheet.drawing.view:
            self._keep_place(before, sheet, anchor or ())
        elif self.is_fitted:
            self.fit()
        self.moved.emit()
        self.select(sheet.by_key.get(selected or ()))

    def _start_over(self, sheet: Sheet) -> None:
        """Show the whole sheet or, if it could then not be read, its start."""
        self.fit()
        if self.zoom < READABLE_ZOOM / 2 and sheet.drawing.boxes:
            self.place(_top_of(sheet.drawing.boxes[0]), QPointF(self.width() / 2, 24), READABLE_ZOOM)

    def _keep_place(self, before: Sheet, sheet: Sheet, anchor: Key) -> None:
        while anchor and not (anchor in before.by_key and anchor in sheet.by_key):
            anchor = anchor[:-1]
        if anchor:
            old, new = before.by_key[anchor], sheet.by_key[anchor]
            self.place(_top_of(new), _top_of(old) * self.zoom + self.origin)
            if old.height != new.height:
                self.bring_into_view(area_of(new))

    def select(self, box: Box | None) -> None:
        """Select a box or a frame, and light the paths through it."""
        self.selected, self.light = box, None
        self.channel.drop()
        if self.sheet and box:
            colours = theme.code("negative"), theme.code("positive")
            self.channel.submit(partial(Light.around, self.sheet.drawing, box, *colours), self._on_lit)
        else:
            self.repaint_all()
        self.setAccessibleDescription(f"{box.label} {box.detail}" if box else "")
        self.update()
        self.selection_changed.emit()

    def _on_lit(self, light: Light) -> None:
        self.light = light
        self.repaint_all()

    def go_to(self, box: Box | None) -> None:
        """Select a box, and pan to it if it is out of view."""
        if box:
            self.select(box)
            self.bring_into_view(area_of(box))

    def centre_on_selection(self) -> None:
        """Put the selection in the middle, unless it can be read where it is."""
        if self.selected:
            area, zoom = area_of(self.selected), self.zoom if self.zoom > READABLE_ZOOM * 0.7 else READABLE_ZOOM
            if zoom != self.zoom or not self.seen.adjusted(20, 20, -20, -20).contains(area):
                self.place(area.center(), self.middle, zoom)

    def copy(self) -> None:
        """Copy the name of the selected node, or else the selected box's label."""
        if box := self.selected:
            is_node = box.block and box.block.kind == "step"
            copy_text(box.block.steps[0].node.name if box.block and is_node else box.label)

    def paint_over(self, painter: QPainter) -> None:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        for box, opacity in ((self.hovered, 0.35), (self.selected, 1.0)):
            if box:
                # A frame can be far larger than the screen, and its ring would then be slow to paint.
                ring = self.to_screen(area_of(box)).intersected(QRectF(self.rect()).adjusted(-30, -30, 30, 30))
                radius = (box.height / 2 if box.family == "terminal" or box.kind == "tag" else 7) * self.zoom + 1
                painter.setPen(QPen(theme.colour("accent", opacity), 2))
                if not ring.isEmpty():
                    painter.drawRoundedRect(ring.adjusted(-1, -1, 1, 1), radius, radius)
        if self.sheet and self.sheet.shading:  # A ring must not cross its box's badge.
            painter.translate(self.origin)
            painter.scale(self.zoom, self.zoom)
            ringed = filter(None, (self.hovered, self.selected))
            self.sheet.shading.paint_marks(QtCanvas(painter), ringed, self.sheet.palette)

    # The keyboard.

    def keyPressEvent(self, event: QKeyEvent) -> None:
        key = _KEY(event.key())
        if self.sheet is None:
            super().keyPressEvent(event)
        elif key in _DIRECTIONS and event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
            self.pan(*(-_PAN_STEP * step for step in _DIRECTIONS[key]))
        elif key in _DIRECTIONS:
            self._move_selection(self.sheet, *_DIRECTIONS[key])
        elif command := self._commands(self.sheet).get(key):
            command()
        else:
            super().keyPressEvent(event)

    def _commands(self, sheet: Sheet) -> dict[Qt.Key, Callable[[], Any]]:
        boxes, page = sheet.drawing.boxes, self.height() * 0.85
        return {
            **dict.fromkeys((_KEY.Key_Return, _KEY.Key_Enter, _KEY.Key_Space), lambda: self._toggle(self.selected)),
            **dict.fromkeys((_KEY.Key_Plus, _KEY.Key_Equal), partial(self.zoom_by, ZOOM_STEP)),
            **dict.fromkeys((_KEY.Key_BracketLeft, _KEY.Key_Comma), partial(self._step, sheet, -1)),
            **dict.fromkeys((_KEY.Key_BracketRight, _KEY.Key_Period), partial(self._step, sheet, 1)),
            _KEY.Key_Minus: partial(self.zoom_by, 1 / ZOOM_STEP),
            _KEY.Key_0: self.fit,
            _KEY.Key_1: lambda: self.zoom_by(1 / self.zoom),
            _KEY.Key_Backspace: partial(self._select_frame, sheet),
            _KEY.Key_PageUp: partial(self.pan, 0, page),
            _KEY.Key_PageDown: partial(self.pan, 0, -page),
            _KEY.Key_Home: lambda: self.go_to(boxes[0] if boxes else None),
            _KEY.Key_End: lambda: self.go_to(boxes[-1] if boxes else None),
            _KEY.Key_F: self.flat_toggled.emit,
            _KEY.Key_M: self.minimap.toggle,
        }

    def _move_selection(self, sheet: Sheet, dx: int, dy: int) -> None:
        self.go_to(sheet.neighbour(self.selected, dx, dy) if self.selected else sheet.first_within(self.seen))

    def _select_frame(self, sheet: Sheet) -> None:
        frames = sheet.frames_around(self.selected) if self.selected else []
        self.go_to(frames[-1] if frames else None)

    def _toggle(self, box: Box | None) -> None:
        if box and box.can_open:
            self.toggled.emit(box)

    def _step(self, sheet: Sheet, step: int) -> None:
        """Turn the innermost open repeat around the selection or, without one, the first."""
        around = [*sheet.frames_around(self.selected), self.selected][::-1] if self.selected else []
        frames = sheet.drawing.frames
        if frame := next((box for box in around + frames if box.repeats > 1 and box in frames), None):
            self.stepped.emit(frame, (frame.copy + step) % frame.repeats)

    # The mouse.

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._grabbed, self._is_dragging = self.to_sheet(event.position()), False

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        spot = self.to_sheet(event.position())
        if self._grabbed is None or not event.buttons():
            self._hover(spot)
        elif (
            self._is_dragging or (spot - self._grabbed).manhattanLength() * self.zoom > QApplication.startDragDistance()
        ):
            self._is_dragging = True
            self.setCursor(Qt.CursorShape.ClosedHandCursor)
            self.place(self._grabbed, event.position())

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        spot, self._grabbed = self._grabbed, None
        if self.sheet and spot is not None and not self._is_dragging and event.button() == Qt.MouseButton.LeftButton:
            box = self._target(spot)
            if copy := self.sheet.copy_at(spot):
                self.stepped.emit(*copy)
            elif box and self._is_on_handle(box, spot):
                self._toggle(box)
            elif box in self.sheet.tag_sources:
                self.go_to(self.sheet.tag_sources[box])
            else:
                self.select(box)
        self.unsetCursor()

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        spot = self.to_sheet(event.position())
        box = self._target(spot)
        if self.sheet and self.sheet.copy_at(spot):
            self.mousePressEvent(event)  # Quick clicks on a stepper each count.
        elif box is self.selected and box and not self._is_on_handle(box, spot):
            self._toggle(box)

    def _target(self, spot: QPointF) -> Box | None:
        """Return the box at a spot. A frame counts only by its heading, and the rest of it is background."""
        box = self.sheet.box_at(spot) if self.sheet else None
        is_frame = self.sheet and box and box.key in self.sheet.drawing.view.opened and box.can_open
        return None if box and is_frame and spot.y() > box.y + HEADING_HEIGHT + 4 else box

    def _is_on_handle(self, box: Box, spot: QPointF) -> bool:
        return box.kind == "group" and spot.x() < box.x + _HANDLE_WIDTH

    def _hover(self, spot: QPointF) -> None:
        box = self._target(spot)
        is_button = (self.sheet and self.sheet.copy_at(spot)) or (
            box and (box.kind == "tag" or self._is_on_handle(box, spot))
        )
        self.setCursor(Qt.CursorShape.PointingHandCursor if is_button else Qt.CursorShape.ArrowCursor)
        if box is not self.hovered:
            self.hovered = box
            self.update()

    def leaveEvent(self, event: QEvent) -> None:
        self.hovered = None
        self.update()

    def wheelEvent(self, event: QWheelEvent) -> None:
        turn = event.angleDelta() if event.pixelDelta().isNull() else event.pixelDelta()
        if event.modifiers() & Qt.KeyboardModifier.ControlModifier:
            self.zoom_by(ZOOM_STEP ** (event.angleDelta().y() / 120), event.position())
        elif event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
            self.pan(turn.x() or turn.y(), 0)
        else:
            self.pan(turn.x(), turn.y())

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QNativeGestureEvent) and event.gestureType() == Qt.NativeGestureType.ZoomNativeGesture:
            self.zoom_by(1 + event.value(), event.position())
            return True
        if isinstance(event, QHelpEvent) and event.type() == QEvent.Type.ToolTip:
            hint = self._hint(self.to_sheet(QPointF(event.pos())))
            QToolTip.showText(event.globalPos(), tooltip(hint) if hint else "", self)
            return True
        return super().event(event)

    def _hint(self, spot: QPointF) -> str:
        """Return the tooltip for a spot, which also names a box that is too small to read."""
        sheet, box = self.sheet, self._target(spot)
        if sheet and (target := sheet.copy_at(spot)):
            frame, copy = target
            readings = sheet.shading.copies.get(frame) if sheet.shading else None
            return f"Show {copy + 1} of {frame.repeats}  {readings[copy].text if readings else ''}".strip()
        if box is None:
            return ""
        name = box.block.steps[0].node.name if box.block and box.block.kind == "step" else ""
        return "\n".join(dict.fromkeys(filter(None, (box.label, box.detail, name, *box.values[:8]))))
