"""Where a model's parameters or bytes are, as nested rectangles that are as square as they can be."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from tensorloupe.engine.support import jobs
from tensorloupe.engine.weights.structure import Branch

Box = tuple[float, float, float, float]  # left, top, width, height

SMALLEST = 6.0  # the side of a square that is still drawn
ROOMY = 58.0  # from this side on, a tile has a heading and shows its children


class Tile(Struct, frozen=True):
    branch: Branch
    box: Box
    depth: int
    is_open: bool


def tiles(root: Branch, measure: str, box: Box, heading: float, depth: int = 0) -> Iterator[Tile]:
    """Outer tiles before inner ones. `measure` is `parameters` or `bytes`; a branch's own tensors leave room empty."""
    total, (_, _, width, height) = getattr(root, measure), box
    if not total or min(width, height) <= 0:
        return
    areas = ((getattr(child, measure) / total * width * height, child) for child in jobs.paced(root.children))
    shown = sorted((entry for entry in areas if entry[0] >= SMALLEST**2), key=lambda entry: -entry[0])
    for (_, child), (x, y, w, h) in zip(shown, _squarified([area for area, _ in shown], box), strict=False):
        is_open = bool(child.children) and min(w, h) >= ROOMY
        inner = (
            list(tiles(child, measure, (x + 3, y + heading, w - 6, h - heading - 3), heading, depth + 1))
            if is_open
            else []
        )
        yield Tile(child, (x, y, w, h), depth, bool(inner))
        yield from inner


def _squarified(areas: Sequence[float], box: Box) -> Iterator[Box]:
    """Lay rows along the short side, each for as long as another tile makes its worst one squarer."""
    x, y, width, height = box
    start = 0
    while start < len(areas) and (side := min(width, height)) > 0:

        def worst(end: int, start: int = start, side: float = side) -> float:
            thickness = sum(areas[start:end]) / side
            return max(areas[start] / thickness**2, thickness**2 / areas[end - 1])

        end = start + 1
        while end < len(areas) and worst(end + 1) <= worst(end):
            end += 1
        thickness, along = sum(areas[start:end]) / side, 0.0
        for area in areas[start:end]:
            length = area / thickness
            yield (x, y + along, thickness, length) if width >= height else (x + along, y, length, thickness)
            along += length
        x, y, width, height = (
            (x + thickness, y, width - thickness, height)
            if width >= height
            else (x, y + thickness, width, height - thickness)
        )
        start = end
