"""How a drawing looks, in terms of four things that any canvas can paint. An SVG and the window share this."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

from tensorloupe.engine.graph.captions import DETAIL_SIZE, LABEL_SIZE, STEPPER_WIDTH
from tensorloupe.engine.graph.drawing import Box, Drawing, Edge, Family, ShapeLabel
from tensorloupe.engine.graph.layout.cells import Point
from tensorloupe.engine.graph.layout.frames import HEADING_HEIGHT
from tensorloupe.engine.support import jobs

Rectangle = tuple[float, float, float, float]  # These are x, y, width and height.
Anchor = Literal["start", "middle"]
Corner = tuple[Point, Point, Point]  # A path goes straight to the first, and curves around the second to the third.
Line = tuple[Point, Sequence[Corner], Point]  # These are its start, its corners and its end.
_CORNER_RADIUS = 6


class Canvas(Protocol):
    """Something to paint on. Colours are `#rrggbb`, or None for nothing."""

    def rectangle(self, area: Rectangle, radius: float, fill: str | None, stroke: str | None) -> None:
        """Paint a rounded rectangle with an outline of one pixel."""

    def lines(self, lines: Sequence[Line], colour: str, width: float) -> None:
        """Paint some lines as one path, so that they are no darker where they run together."""

    def polygon(self, points: Sequence[Point], fill: str) -> None:
        """Paint a filled polygon."""

    def text(self, text: str, at: Point, size: int, colour: str, anchor: Anchor, is_bold: bool = False) -> None:
        """Paint one line of plain text, whose vertical middle is at `at`. `size` is in pixels."""


class Tint(NamedTuple):
    """The colours of a box."""

    fill: str
    stroke: str


class Palette(NamedTuple):
    """The colours of a picture. Nested frames take those in `frames` in turn."""

    background: str
    text: str
    muted: str
    edge: str
    shape: str
    heading: str
    frames: Sequence[Tint]
    families: Mapping[Family, Tint]


LIGHT = Palette(
    background="#ffffff",
    text="#1c2029",
    muted="#565e70",
    edge="#7d8598",
    shape="#1a7f58",
    heading="#3a4a8c",
    frames=(Tint("#f6f7fc", "#c9d0e8"), Tint("#edf0fa", "#bfc8e6"), Tint("#f9faff", "#bfc8e6")),
    families={
        "terminal": Tint("#efe8fd", "#a88be3"),
        "group": Tint("#ffffff", "#6c82d6"),
        "linear": Tint("#dbe8ff", "#6f9bea"),
        "attention": Tint("#fde3ef", "#e08bb2"),
        "norm": Tint("#dcf4e5", "#68bd8b"),
        "activation": Tint("#ffe9d4", "#eaa463"),
        "pooling": Tint("#d8f2f6", "#5db6c6"),
        "arithmetic": Tint("#fdf5d3", "#d3b95a"),
        "movement": Tint("#f1f2f5", "#b9bfcc"),
    },
)
DARK = Palette(
    background="#181a20",
    text="#e5e8ef",
    muted="#aab2c4",
    edge="#7f889e",
    shape="#63cfa0",
    heading="#aebdff",
    frames=(Tint("#1e212b", "#394060"), Tint("#242938", "#414a6e"), Tint("#1c1f2a", "#414a6e")),
    families={
        "terminal": Tint("#362b52", "#8d70cf"),
        "group": Tint("#2b3042", "#7188e0"),
        "linear": Tint("#223a63", "#4f7fd1"),
        "attention": Tint("#4d2539", "#b9658d"),
        "norm": Tint("#1c4030", "#469c6d"),
        "activation": Tint("#4e331a", "#bd7f42"),
        "pooling": Tint("#193f47", "#4196a6"),
        "arithmetic": Tint("#403919", "#9c8a3d"),
        "movement": Tint("#2c2f39", "#565d70"),
    },
)


def paint(canvas: Canvas, drawing: Drawing, palette: Palette, tints: Mapping[Box, Tint] | None = None) -> None:
    """Paint a whole drawing. `tints` gives some boxes other colours than their families'."""
    for frame in drawing.frames:
        paint_frame(canvas, frame, palette)
    by_source = defaultdict(list)
    for edge in jobs.paced(drawing.edges):
        by_source[edge.tag or edge.source].append(edge)
    for edges in jobs.paced(by_source.values()):
        paint_edges(canvas, edges, palette.edge)
    for box in jobs.paced((*drawing.boxes, *drawing.tags)):
        paint_box(canvas, box, palette, tints.get(box) if tints else None)
    for label in jobs.paced(drawing.labels):
        paint_label(canvas, label, palette)


def paint_frame(canvas: Canvas, frame: Box, palette: Palette) -> None:
    """Paint an open box, with its label and, if it is a repeat, its stepper."""
    tint = palette.frames[frame.depth % len(palette.frames)]
    _paint_stack(canvas, frame, 10, tint)
    x, y = frame.x + 10, frame.y + HEADING_HEIGHT / 2 + 2
    canvas.polygon([(x, y - 2.5), (x + 7, y - 2.5), (x + 3.5, y + 3)], palette.heading)
    canvas.text(frame.label, (x + 12, y), LABEL_SIZE, palette.heading, "start", is_bold=True)
    if frame.repeats > 1:
        back, forward = (area[0] + area[2] / 2 for area in stepper_buttons(frame))
        canvas.polygon([(back + 2.5, y - 3.5), (back + 2.5, y + 3.5), (back - 2.5, y)], palette.heading)
        canvas.polygon([(forward - 2.5, y - 3.5), (forward - 2.5, y + 3.5), (forward + 2.5, y)], palette.heading)
        position = f"{frame.copy + 1} of {frame.repeats}"
        canvas.text(position, ((back + forward) / 2, y), DETAIL_SIZE, palette.heading, "middle")


def stepper_buttons(frame: Box) -> tuple[Rectangle, Rectangle]:
    """Return the areas in an open repeat that lead to the previous copy and to the next."""
    right, side = frame.x + frame.width - 2, HEADING_HEIGHT
    return (right - STEPPER_WIDTH + 4, frame.y + 2, side, side), (right - side, frame.y + 2, side, side)


def paint_box(canvas: Canvas, box: Box, palette: Palette, tint: Tint | None = None) -> None:
    """Paint a closed box or a tag."""
    x, y = box.x + box.width / 2, box.y + box.height / 2
    if box.kind == "tag":
        tint = tint or Tint(palette.background, palette.families["movement"].stroke)
        _paint_stack(canvas, box, box.height / 2, tint)
        canvas.text(box.label, (x, y), DETAIL_SIZE, palette.muted, "middle")
        return
    radius = box.height / 2 if box.family == "terminal" else 6
    _paint_stack(canvas, box, radius, tint or palette.families[box.family])
    if not box.detail:
        canvas.text(box.label, (x, y), LABEL_SIZE, palette.text, "middle")
        return
    if box.kind == "group":
        left, top = box.x + 8, y - 7
        canvas.polygon([(left, top - 3.5), (left, top + 3.5), (left + 5, top)], palette.heading)
    canvas.text(box.label, (x + (3 if box.kind == "group" else 0), y - 7), LABEL_SIZE, palette.text, "middle", True)
    canvas.text(box.detail, (x, y + 8), DETAIL_SIZE, palette.muted, "middle")


def _paint_stack(canvas: Canvas, box: Box, radius: float, tint: Tint) -> None:
    """Paint a box's outline, on top of two more if it stands for several copies."""
    for shift in (5, 2.5, 0) if box.repeats > 1 else (0,):
        canvas.rectangle((box.x + shift, box.y + shift, box.width, box.height), radius, *tint)


def paint_edges(canvas: Canvas, edges: Sequence[Edge], colour: str, width: float = 1.1) -> None:
    """Paint edges with rounded corners and arrowheads. Those from one source look best when painted together."""
    canvas.lines([_line(edge.points) for edge in edges], colour, width)
    for edge in edges:
        x, y = edge.points[-1]
        canvas.polygon([(x - 3, y - 6), (x + 3, y - 6), (x, y)], colour)


def _line(points: list[Point]) -> Line:
    """Return a route with its corners rounded. It ends inside its arrowhead."""
    corners = [
        (_towards(corner, before), corner, _towards(corner, after))
        for before, corner, after in zip(points, points[1:], points[2:], strict=False)
    ]
    x, y = points[-1]
    return points[0], corners, (x, y - 4)


def _towards(corner: Point, other: Point) -> Point:
    """Return where the curve around a corner meets the line to a neighbouring point."""
    dx, dy = other[0] - corner[0], other[1] - corner[1]
    share = min(0.5, _CORNER_RADIUS / (abs(dx) + abs(dy) or 1))
    return corner[0] + dx * share, corner[1] + dy * share


def paint_label(canvas: Canvas, label: ShapeLabel, palette: Palette) -> None:
    """Paint the shape beside an edge."""
    canvas.text(label.text, (label.x, label.y), DETAIL_SIZE, palette.shape, "start")
