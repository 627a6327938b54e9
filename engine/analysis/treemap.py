"""Where a model's parameters or bytes are, as nested rectangles that are as square as they can be."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from tensorloupe.engine.support import jobs
from tensorloupe.engine.weights.structure import Branch

SMALLEST = 6.0  # A tile with less area than a square of this side is not drawn.
ROOMY = 58.0  # A tile whose sides are at least this long has a heading, and shows its children.
BORDER = 3.0


class Box(NamedTuple):
    left: float
    top: float
    width: float
    height: float


class TreemapTile(Struct, frozen=True):
    """The rectangle of one branch. It is open if its children's tiles lie inside it."""

    branch: Branch
    box: tuple[float, float, float, float]  # This is its left, top, width and height.
    depth: int
    is_open: bool


def tiles(
    root: Branch, measure: str, box: tuple[float, float, float, float], heading: float, depth: int = 0
) -> Iterator[TreemapTile]:
    """Yield the tiles of a branch's descendants, each before those inside it.

    Args:
        root: The branch. Its own tensors leave their share of the room empty.
        measure: What the areas stand for: `parameters` or `bytes`.
        box: The left, top, width and height of the room.
        heading: The height of an open tile's heading.
        depth: The depth of the outermost tiles.
    """
    room, total = Box(*box), getattr(root, measure)
    if not total or min(room.width, room.height) <= 0:
        return
    areas = {child: getattr(child, measure) / total * room.width * room.height for child in jobs.paced(root.children)}
    shown = sorted((child for child, area in areas.items() if area >= SMALLEST**2), key=lambda child: -areas[child])
    for child, outer in zip(shown, _squarified([areas[child] for child in shown], room), strict=False):
        inner_tiles = []
        if child.children and min(outer.width, outer.height) >= ROOMY:
            left, top, width, height = outer
            inner = Box(left + BORDER, top + heading, width - 2 * BORDER, height - heading - BORDER)
            inner_tiles = list(tiles(child, measure, inner, heading, depth + 1))
        yield TreemapTile(child, outer, depth, bool(inner_tiles))
        yield from inner_tiles


def _squarified(areas: Sequence[float], room: Box) -> Iterator[Box]:
    """Yield a box for each area, largest first. They are laid in strips along the short side of what room is left."""
    left, top, width, height = room
    start = 0
    while start < len(areas) and (side := min(width, height)) > 0:
        # A strip grows for as long as one more box makes its least square one squarer.
        end = start + 1
        while end < len(areas) and _worst_ratio(areas[start : end + 1], side) <= _worst_ratio(areas[start:end], side):
            end += 1
        thickness = sum(areas[start:end]) / side
        is_upright = width >= height
        along = 0.0
        for area in areas[start:end]:
            length = area / thickness
            yield Box(left, top + along, thickness, length) if is_upright else Box(left + along, top, length, thickness)
            along += length
        if is_upright:
            left, width = left + thickness, width - thickness
        else:
            top, height = top + thickness, height - thickness
        start = end


def _worst_ratio(areas: Sequence[float], side: float) -> float:
    """Return the aspect ratio of the least square box in a strip of this length. The areas are largest first."""
    thickness = sum(areas) / side
    return max(areas[0] / thickness**2, thickness**2 / areas[-1])
