"""Writing a drawing as SVG, with no display."""

from collections.abc import Sequence
from html import escape
from math import ceil

from tensorloupe.engine.graph.drawing import Drawing
from tensorloupe.engine.graph.layout.cells import Point
from tensorloupe.engine.graph.painting import LIGHT, Anchor, Line, Palette, Rectangle
from tensorloupe.engine.graph.shading import Shading, page_size, paint_page
from tensorloupe.engine.support.text import printable

_FONTS = "Inter, 'Segoe UI', 'Helvetica Neue', Arial, sans-serif"


def as_svg(drawing: Drawing, palette: Palette = LIGHT, shading: Shading | None = None) -> str:
    """Return a drawing as the text of an SVG file. A `shading` colours it, and adds a legend."""
    width, height = map(ceil, page_size(drawing, shading))
    canvas = _SvgCanvas()
    paint_page(canvas, drawing, palette, shading)
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="{_FONTS}">', *canvas.elements, "</svg>\n"]
    )


class _SvgCanvas:
    def __init__(self) -> None:
        self.elements: list[str] = []

    def rectangle(self, area: Rectangle, radius: float, fill: str | None, stroke: str | None) -> None:
        x, y, width, height = area
        place = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" rx="{radius:g}"'
        self.elements.append(f'<rect {place} fill="{fill or "none"}" stroke="{stroke or "none"}"/>')

    def lines(self, lines: Sequence[Line], colour: str, width: float) -> None:
        path = ""
        for start, corners, end in lines:
            curves = "".join(f"L{_pair(entry)}Q{_pair(corner)} {_pair(leave)}" for entry, corner, leave in corners)
            path += f"M{_pair(start)}{curves}L{_pair(end)}"
        self.elements.append(f'<path d="{path}" fill="none" stroke="{colour}" stroke-width="{width:g}"/>')

    def polygon(self, points: Sequence[Point], fill: str) -> None:
        self.elements.append(f'<polygon points="{" ".join(map(_pair, points))}" fill="{fill}"/>')

    def text(self, text: str, at: Point, size: int, colour: str, anchor: Anchor, is_bold: bool = False) -> None:
        baseline = at[1] + size * 0.35
        style = f'font-size="{size}" fill="{colour}" text-anchor="{anchor}"' + ' font-weight="600"' * is_bold
        self.elements.append(f'<text x="{at[0]:.1f}" y="{baseline:.1f}" {style}>{escape(printable(text))}</text>')


def _pair(point: Point) -> str:
    return f"{point[0]:.1f},{point[1]:.1f}"
