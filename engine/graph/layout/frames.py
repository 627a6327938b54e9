"""Laying out frames within frames.

Rows are ordered from the outside in, so that each frame knows in which order lines cross its edges. Sizes and positions
are then found from the inside out.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from tensorloupe.engine.graph.layout.cells import Cell, Net, Point, Rows, Slot
from tensorloupe.engine.graph.layout.columns import place_rows
from tensorloupe.engine.graph.layout.routes import Routes, route_rows
from tensorloupe.engine.graph.layout.rows import fill_rows, order_rows
from tensorloupe.engine.support import jobs

HEADING_HEIGHT = 22
PADDING = 12
_LABEL_REACH = 88

Link = tuple[Cell, Cell]
_Leg = tuple[Cell, Cell | None, Cell | None]  # This is a frame, and the children that a link joins in it.


def lay_out(root: Cell, links: Sequence[Link]) -> list[list[Point]]:
    """Set the position of every cell and the size of every frame, and return the corners of each link's route."""
    parents = {child: frame for frame in _frames(root) for child in frame.children}
    legs = [_legs(source, target, parents) for source, target in jobs.paced(links)]
    nets: dict[Cell, dict[Cell, Net]] = defaultdict(dict)
    for (box, _), own_legs in jobs.paced(zip(links, legs, strict=True)):
        for frame, source, target in own_legs:
            nets[frame].setdefault(box, Net(box, source)).targets[target] = None
    routes: dict[Cell, Routes] = {}
    _lay_out_frame(root, nets, routes, [], [])
    make_absolute(root)
    return [
        _straightened(
            [(frame.x + x, frame.y + y) for frame, _, target in own_legs for x, y in routes[frame][box, target]]
        )
        for (box, _), own_legs in jobs.paced(zip(links, legs, strict=True))
    ]


def _frames(root: Cell) -> Iterator[Cell]:
    """Yield a frame and those inside it, outermost first."""
    yield root
    for child in root.children:
        if child.children:
            yield from _frames(child)


def make_absolute(root: Cell) -> None:
    """Turn positions within frames into positions within the root."""
    for frame in _frames(root):
        for child in jobs.paced(frame.children):
            child.x += frame.x
            child.y += frame.y


def _legs(source: Cell, target: Cell, parents: dict[Cell, Cell]) -> list[_Leg]:
    """Return a link's way out of the frames around its source, and into those around its target."""
    upward, downward = [source], [target]
    for chain in (upward, downward):
        while chain[-1] in parents:
            chain.append(parents[chain[-1]])
    while upward[-1] is downward[-1]:
        shared = upward.pop()
        downward.pop()
    legs: list[_Leg] = [(parents[cell], cell, None) for cell in upward[:-1]]
    legs.append((shared, upward[-1], downward[-1]))
    return legs + [(parents[cell], None, cell) for cell in reversed(downward[:-1])]


def _lay_out_frame(
    frame: Cell,
    nets: dict[Cell, dict[Cell, Net]],
    routes: dict[Cell, Routes],
    entering: list[Cell],
    leaving: list[Cell],
) -> tuple[dict[Cell, float], dict[Cell, float]]:
    """Lay out a frame. Return how far from its centre each box's net enters it, and each leaves it."""
    rows = fill_rows(frame.children, list(nets[frame].values()))
    order_rows(rows, entering, leaving)
    for slot in (slot for row in rows for slot in row):
        if slot.cell and slot.cell.children:
            ups = [hop.net.box for hop in sorted(slot.ups, key=lambda hop: hop.upper.position)]
            downs = [hop.net.box for hop in sorted(slot.downs, key=lambda hop: hop.lower.position)]
            entries, exits = _lay_out_frame(slot.cell, nets, routes, ups, downs)
            for hop in slot.ups:
                hop.lower_offset = entries[hop.net.box]
            for hop in slot.downs:
                hop.upper_offset = exits[hop.net.box]
    place_rows(rows)
    _fit_frame(frame, rows)
    routes[frame], frame.height = route_rows(rows, HEADING_HEIGHT if any(frame.heading) else 0, frame.width)
    entries = {slot.downs[0].net.box: slot.x - frame.width / 2 for slot in rows[0]}
    exits = {slot.ups[0].net.box: slot.x - frame.width / 2 for slot in rows[-1]}
    _unlink(rows)
    return entries, exits


def _fit_frame(frame: Cell, rows: Rows) -> None:
    """Set a frame's width so that it holds its rows and no line crosses its heading, and move the rows into it."""
    slots = [slot for row in rows for slot in row]
    left = min((slot.x - _reach(slot) for slot in jobs.paced(slots)), default=0) - PADDING
    right = max((slot.x + _reach(slot) for slot in jobs.paced(slots)), default=0) + PADDING
    if rows[0]:
        left = min(left, rows[0][0].x - frame.heading[0])
        right = max(right, rows[0][-1].x + frame.heading[1])
    frame.width = max(right - left, sum(frame.heading))
    shift = (frame.width - right - left) / 2
    for slot in jobs.paced(slots):
        slot.x += shift


def _reach(slot: Slot) -> float:
    """Return how far a slot extends from its centre, with room for the shape that may be written below a box."""
    return max(slot.width / 2, _LABEL_REACH) if slot.cell and slot.cell.height > HEADING_HEIGHT else slot.width / 2


def _unlink(rows: Rows) -> None:
    """Break the cycles between slots and hops, so that they are freed without a long collection."""
    for row in jobs.paced(rows):
        for slot in row:
            slot.ups.clear()
            slot.downs.clear()


def _straightened(points: list[Point]) -> list[Point]:
    """Return a route without the points that lie on a vertical line between their neighbours."""
    kept = points[:1]
    for point, following in pairwise(points[1:]):
        if abs(kept[-1][0] - point[0]) > 0.6 or abs(following[0] - point[0]) > 0.6:
            kept.append(point)
    return [*kept, points[-1]]
