"""Routing nets between placed rows, with vertical and horizontal lines, and so finding how far apart the rows are."""

from collections import defaultdict
from itertools import pairwise

from tensorloupe.engine.graph.layout.cells import Cell, Hop, Net, Point, Rows, Slot
from tensorloupe.engine.support import jobs

LABEL_HEIGHT = 16  # Below a box, this is kept free of horizontal lines, for the shape of its result.
_ARROW_HEIGHT = 9
_TRACK_HEIGHT = 7
_PORT_GAP, _PORT_MARGIN = 16, 10
_TRACKS_COMPARED = 64

Routes = dict[tuple[Cell, Cell | None], list[Point]]  # These go from a net's source to each target, by the net's box.


def route_rows(rows: Rows, top: float, width: float) -> tuple[Routes, float]:
    """Set where each cell is in a frame whose contents start at `top`. Return the routes, and the frame's height."""
    routes: Routes = {}
    trunks: dict[Net, list[Point]] = {}
    y = top
    for number, row in jobs.paced(enumerate(rows[:-1])):
        height = max((slot.cell.height for slot in row if slot.cell), default=0)
        for slot in row:
            if cell := slot.cell:
                cell.x, cell.y = slot.x - cell.width / 2, y + (height - cell.height) / (2 if slot.ups else 1)
        _measure_room(row, width)
        for slot in rows[number + 1]:
            if slot.cell and not slot.cell.children:
                _spread_arrivals(slot)
        by_net = defaultdict(list)
        for hop in (hop for slot in row for hop in slot.downs):
            by_net[hop.net].append(hop)
        tracks = _tracks(by_net)
        has_boxes = any(slot.cell and not slot.cell.children for slot in row)
        y += height + (LABEL_HEIGHT if has_boxes and by_net else 4)
        for net, hops in by_net.items():
            source = net.source
            trunk = trunks.setdefault(net, [(_start(hops[0]), source.y + source.height if source else 0)])
            track_y = y + (tracks.get(net, 0) + 0.5) * _TRACK_HEIGHT
            for hop in hops:
                bend = [(_start(hop), track_y), (_end(hop), track_y)] if abs(_start(hop) - _end(hop)) > 0.5 else []
                if hop.lower.cell or not hop.lower.downs:
                    routes[net.box, hop.lower.cell] = trunk + bend
                elif bend:
                    trunks[net] = trunk + bend
        y += (max(tracks.values(), default=-1) + 1) * _TRACK_HEIGHT
        y += _ARROW_HEIGHT if number else _ARROW_HEIGHT / 2
    for (_, target), points in jobs.paced(routes.items()):
        points.append((points[-1][0], target.y if target else y))
    return routes, y


def _start(hop: Hop) -> float:
    return hop.upper.x + hop.upper_offset


def _end(hop: Hop) -> float:
    return hop.lower.x + hop.lower_offset


def _measure_room(row: list[Slot], width: float) -> None:
    """Set each box's `room`. Between two boxes, the space is the left one's."""
    for position, slot in enumerate(row):
        if slot.cell:
            after = row[position + 1] if position + 1 < len(row) else None
            right = width if after is None else min(map(_start, after.downs), default=after.x)
            slot.cell.room = (slot.x if position == 0 else 0, right - slot.x)


def _spread_arrivals(slot: Slot) -> None:
    """Choose where lines meet the top of a box: straight down if they can, and else side by side near its middle."""
    reach = max(slot.width / 2 - _PORT_MARGIN, 0)
    hops = sorted(slot.ups, key=_start)
    wanted = [_start(hop) - slot.x for hop in hops]
    straight = [offset for offset in wanted if abs(offset) <= reach]
    on_left = sum(offset < -reach for offset in wanted)
    on_right = len(hops) - len(straight) - on_left
    if straight:
        left_gap = min(_PORT_GAP, (reach + straight[0]) / (on_left or 1))
        right_gap = min(_PORT_GAP, (reach - straight[-1]) / (on_right or 1))
        offsets = [straight[0] - left_gap * (on_left - number) for number in range(on_left)] + straight
        offsets += [straight[-1] + right_gap * (number + 1) for number in range(on_right)]
    if not straight or any(b - a < 6 for a, b in pairwise(offsets)):
        gap = min(_PORT_GAP, 2 * reach / max(len(hops) - 1, 1))
        offsets = [gap * (number - (len(hops) - 1) / 2) for number in range(len(hops))]
    for hop, offset in zip(hops, offsets, strict=True):
        hop.lower_offset = offset


def _tracks(by_net: dict[Net, list[Hop]]) -> dict[Net, int]:
    """Return the track, from the top, in which each net that bends runs sideways between two rows."""
    spans = {}
    for net, hops in by_net.items():
        xs = [_start(hops[0]), *map(_end, hops)]
        if max(xs) - min(xs) > 0.5:
            spans[net] = xs
    # Of two nets that head the same way, the one in front turns first, so that they do not cross.
    order = sorted(spans, key=lambda net: -spans[net][0] if max(spans[net]) > spans[net][0] + 0.5 else spans[net][0])
    if len(order) <= _TRACKS_COMPARED:
        for net in list(order):  # A net must have left its place before another arrives there.
            arriving = [other for other in order if any(abs(x - spans[net][0]) < 4 for x in spans[other][1:])]
            if arriving and order.index(arriving[0]) < order.index(net):
                order.remove(net)
                order.insert(order.index(arriving[0]), net)
    placed: list[tuple[float, float, int]] = []
    for net in jobs.paced(order):
        low, high = min(spans[net]), max(spans[net])
        above = (track for left, right, track in placed[-_TRACKS_COMPARED:] if left < high + 8 and low < right + 8)
        placed.append((low, high, max(above, default=-1) + 1))
    return {net: track for net, (_, _, track) in zip(order, placed, strict=True)}
