"""A drawing that the worker has made ready, so that any part of it is quick to paint and to point at."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Generic, TypeVar

import numpy as np
from PySide6.QtCore import QLineF, QPointF, QRectF, QSize
from PySide6.QtGui import QColor, QImage, QPainter

from tensorloupe.engine.api import graph
from tensorloupe.engine.api.core import jobs
from tensorloupe.engine.api.graph import Box, Colouring, Drawing, Edge, Palette, Rectangle, Shading, Tint
from tensorloupe.gui.graph.canvas import QtCanvas, pen

T = TypeVar("T")

MINIMAP = QSize(150, 190)
_NARROWEST_MINIMAP = 56
_FEW_BOXES = 300  # A drawing with no more than these keeps its texts and edges from further away.
_TEXT_ZOOM, _TEXT_ZOOM_OF_FEW = 0.4, 0.2
_EDGE_ZOOM = 0.06
_OVERHANG = 120  # Badges and shapes reach this far beyond the box or the point that they belong to.
_DIMMED = 0.5


def area_of(box: Box) -> QRectF:
    return QRectF(box.x, box.y, box.width, box.height)


class _Index(Generic[T]):
    """Things with their bounds, for finding those in an area."""

    def __init__(self, things: Sequence[T], bounds: Iterable[Rectangle]) -> None:
        self.things = things
        x, y, width, height = np.fromiter(jobs.paced(bounds), np.dtype((float, 4)), len(things)).T.copy()
        self.left, self.top, self.right, self.bottom = x, y, x + width, y + height

    def within(self, area: QRectF) -> list[T]:
        is_across = (self.right >= area.left()) & (self.left <= area.right())
        numbers = np.flatnonzero(is_across & (self.bottom >= area.top()) & (self.top <= area.bottom()))
        return [self.things[number] for number in numbers.tolist()]


def _box_bounds(box: Box) -> Rectangle:
    return box.x, box.y, box.width, box.height


def _edge_bounds(edge: Edge) -> Rectangle:
    xs, ys = zip(*edge.points, strict=True)
    return min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)


@dataclass(frozen=True)
class Light:
    """The paths through a selected box: the colour and width of their edges, and the boxes that stay bright."""

    edges: dict[Edge, tuple[str, float]]
    boxes: set[Box]

    @classmethod
    def around(cls, drawing: Drawing, box: Box, before: str, after: str) -> "Light":
        """Light what feeds a box in one colour, and what it feeds in another. This runs on the worker."""
        boxes = {other for other in jobs.paced(drawing.boxes) if graph.is_within(other, box)}
        inside, edges = set(boxes), {}
        for path, colour in zip(graph.trace(drawing, box), (before, after), strict=True):
            for edge in jobs.paced(path):
                edges[edge] = colour, 2.2 if edge.source in inside or edge.target in inside else 1.2
                boxes.update((edge.source, edge.target, edge.tag or edge.source))
        return cls(edges, boxes)


class Sheet:
    """A drawing in one palette and colouring. It is made on the worker, and does not change afterwards."""

    def __init__(self, drawing: Drawing, palette: Palette, colouring: Colouring | None) -> None:
        self.drawing, self.palette = drawing, palette
        self.shading = Shading(drawing, colouring) if colouring else None
        self.tints = self.shading.tints(drawing.boxes, palette) if self.shading else {}
        self.by_key = {box.key: box for box in jobs.paced((*drawing.frames, *drawing.boxes))}
        self.tag_sources = {edge.tag: edge.source for edge in jobs.paced(drawing.edges) if edge.tag}
        self._numbers = {box: number for number, box in jobs.paced(enumerate(drawing.boxes))}
        self._frames = _Index(drawing.frames, map(_box_bounds, drawing.frames))
        self._boxes = _Index(drawing.boxes, map(_box_bounds, drawing.boxes))
        self._tags = _Index(drawing.tags, map(_box_bounds, drawing.tags))
        self._edges = _Index(drawing.edges, map(_edge_bounds, drawing.edges))
        self._labels = _Index(drawing.labels, ((label.x, label.y, 2 * _OVERHANG, 0) for label in drawing.labels))
        by_tint = defaultdict(list)
        for box in jobs.paced(drawing.boxes):
            by_tint[self.tints.get(box) or palette.families[box.family]].append(box)
        # Rare colours are painted last, so that one marked box among thousands shows from afar.
        self._plain: dict[Tint, _Index[QRectF]] = {
            tint: _Index([area_of(box) for box in jobs.paced(boxes)], map(_box_bounds, boxes))
            for tint, boxes in sorted(by_tint.items(), key=lambda item: -len(item[1]))
        }
        self.minimap = self._minimap()

    @property
    def area(self) -> QRectF:
        return QRectF(0, 0, self.drawing.width, self.drawing.height)

    def box_at(self, point: QPointF) -> Box | None:
        """Return the box or tag at a point or, failing that, the innermost frame."""
        spot = QRectF(point, point)
        found = [*self._frames.within(spot), *self._tags.within(spot), *self._boxes.within(spot)]
        return found[-1] if found else None

    def first_within(self, area: QRectF) -> Box | None:
        return next(iter(self._boxes.within(area) or self.drawing.boxes), None)

    def copy_at(self, point: QPointF) -> tuple[Box, int] | None:
        """Return the open repeat and the copy that a point leads to, if it is on a stepper or a strip."""
        for frame in self._frames.within(QRectF(point, point).adjusted(-12, 0, 0, 0)):
            if frame.repeats > 1:
                targets = list(zip((frame.copy - 1, frame.copy + 1), graph.stepper_buttons(frame), strict=True))
                for copy, area in targets + list(enumerate(self.shading.strip(frame) if self.shading else ())):
                    if QRectF(*area).contains(point):
                        return frame, copy % frame.repeats
        return None

    def frames_around(self, box: Box) -> list[Box]:
        """Return the frames that a box lies in, outermost first."""
        return [self.by_key[box.key[:depth]] for depth in range(1, len(box.key)) if box.key[:depth] in self.by_key]

    def neighbour(self, box: Box, dx: int, dy: int) -> Box | None:
        """Return the nearest box in a direction. At the end of a row, return the one that runs before or after."""
        boxes = self._boxes
        if box not in self._numbers:
            return next((inner for inner in boxes.within(area_of(box)) if graph.is_within(inner, box)), None)
        across = (boxes.left + boxes.right) / 2 - area_of(box).center().x()
        down = (boxes.top + boxes.bottom) / 2 - area_of(box).center().y()
        is_ahead = (across * dx > 0) & (abs(down) < box.height) if dx else down * dy > box.height / 2
        if is_ahead.any():
            return boxes.things[int(np.where(is_ahead, abs(across) / 2 + abs(down), np.inf).argmin())]
        number = self._numbers[box] + dx
        return boxes.things[number] if dx and 0 <= number < len(boxes.things) else None

    def paint(self, painter: QPainter, area: QRectF, zoom: float, light: Light | None) -> None:
        """Paint what lies in an area of the drawing, in as much detail as can be seen at a zoom."""
        has_few = len(self.drawing.boxes) <= _FEW_BOXES
        if zoom >= (_TEXT_ZOOM_OF_FEW if has_few else _TEXT_ZOOM):
            self._paint_near(painter, area.adjusted(-_OVERHANG, -12, 12, 12), light)
        else:
            margin = 2 / zoom
            self._paint_far(painter, area.adjusted(-margin, -margin, margin, margin), zoom >= _EDGE_ZOOM, light)

    def _paint_near(self, painter: QPainter, area: QRectF, light: Light | None) -> None:
        canvas, palette = QtCanvas(painter), self.palette
        frames, boxes = self._frames.within(area), self._boxes.within(area)
        for frame in frames:
            graph.paint_frame(canvas, frame, palette)
        for (colour, width), edges in self._edges_by_pen(area, light).items():
            by_source = defaultdict(list)
            for edge in edges:
                by_source[edge.tag or edge.source].append(edge)
            for own in by_source.values():
                graph.paint_edges(canvas, own, colour, width)
        for box in boxes + self._tags.within(area):
            painter.setOpacity(_DIMMED if light and light.edges and box not in light.boxes else 1)
            graph.paint_box(canvas, box, palette, self.tints.get(box))
        painter.setOpacity(1)
        for label in self._labels.within(area):
            graph.paint_label(canvas, label, palette)
        if self.shading:
            self.shading.paint_marks(canvas, frames + boxes, palette)

    def _edges_by_pen(self, area: QRectF, light: Light | None) -> dict[tuple[str, float], list[Edge]]:
        """Return the edges in an area by their colour and width, thinnest first."""
        usual, by_pen = (self.palette.edge, 1.1), defaultdict(list)
        for edge in self._edges.within(area):
            by_pen[light.edges.get(edge, usual) if light else usual].append(edge)
        return dict(sorted(by_pen.items(), key=lambda item: item[0][::-1]))

    def _paint_far(self, painter: QPainter, area: QRectF, has_edges: bool, light: Light | None) -> None:
        def paint_areas(tint: Tint, areas: list[QRectF]) -> None:
            painter.setPen(pen(tint.stroke, 0))
            painter.setBrush(QColor(tint.fill))
            painter.drawRects(areas)

        for frame in self._frames.within(area):
            paint_areas(self.palette.frames[frame.depth % len(self.palette.frames)], [area_of(frame)])
        for (colour, _), edges in self._edges_by_pen(area, light).items() if has_edges else ():
            painter.setPen(pen(colour, 0))
            painter.drawLines([QLineF(*start, *end) for edge in edges for start, end in pairwise(edge.points)])
        for tint, index in self._plain.items():
            areas = index.within(area)
            for start in range(0, len(areas), 1000):
                paint_areas(tint, areas[start : start + 1000])
                jobs.breathe()

    def _minimap(self) -> QImage:
        """Return the whole drawing, small and at twice the density. A long thin one is widened."""
        scale = min(MINIMAP.width() / self.drawing.width, MINIMAP.height() / self.drawing.height)
        width, height = (
            max(_NARROWEST_MINIMAP, round(side * scale)) for side in (self.area.width(), self.area.height())
        )
        image = QImage(2 * width, 2 * height, QImage.Format.Format_RGB32)
        image.fill(QColor(self.palette.background))
        with QPainter(image) as painter:
            painter.scale(image.width() / self.drawing.width, image.height() / self.drawing.height)
            self._paint_far(painter, self.area, len(self.drawing.boxes) <= _FEW_BOXES, None)
        return image
