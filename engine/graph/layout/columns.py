"""Placing ordered rows from left to right, so that the main paths are straight and the rest stays close."""

from bisect import bisect
from collections import defaultdict
from graphlib import TopologicalSorter
from itertools import pairwise
from statistics import median

from tensorloupe.engine.graph.layout.cells import Hop, Rows, Slot
from tensorloupe.engine.support import jobs

_BOX_GAP, _LINE_GAP = 20, 12
_ROUNDS = 4


def place_rows(rows: Rows) -> None:
    """Set the `x` of every slot. Slots joined by straight lines form a column, which moves as one."""
    columns: dict[Slot, int] = {}
    offsets: dict[Slot, float] = {}  # This is from each slot's column to its centre.
    count = 0
    for row in jobs.paced(rows):
        for hop in _straight_hops(row):
            columns[hop.lower] = columns[hop.upper]
            offsets[hop.lower] = offsets[hop.upper] + hop.upper_offset - hop.lower_offset
        for slot in row:
            if slot not in columns:
                columns[slot], offsets[slot] = count, 0
                count += 1

    # For each column, these have the least distance to each neighbour, and where each bent line would like it to be.
    lefts: list[dict[int, float]] = [{} for _ in range(count)]
    rights: list[dict[int, float]] = [{} for _ in range(count)]
    pulls = defaultdict(list)
    for row in jobs.paced(rows):
        for left, right in pairwise(row):
            a, b = columns[left], columns[right]
            gap = _BOX_GAP if left.cell and right.cell else _LINE_GAP
            distance = offsets[left] - offsets[right] + (left.width + right.width) / 2 + gap
            lefts[b][a] = rights[a][b] = max(distance, rights[a].get(b, distance))
        for hop in (hop for slot in row for hop in slot.ups):
            a, b = columns[hop.upper], columns[hop.lower]
            if a != b:
                distance = offsets[hop.upper] + hop.upper_offset - offsets[hop.lower] - hop.lower_offset
                pulls[b].append((a, distance))
                pulls[a].append((b, -distance))

    order = list(jobs.paced(TopologicalSorter(dict(enumerate(lefts))).static_order()))
    xs = _packed(order, lefts, rights)
    for number in range(_ROUNDS):
        for column in jobs.paced(reversed(order) if number % 2 else order):
            wanted = median([xs[other] + distance for other, distance in pulls[column]] or [0])
            least = max((xs[other] + distance for other, distance in lefts[column].items()), default=wanted)
            most = min((xs[other] - distance for other, distance in rights[column].items()), default=max(least, wanted))
            xs[column] = min(max(wanted, least), most)
    for slot, column in jobs.paced(columns.items()):
        slot.x = xs[column] + offsets[slot]


def _packed(order: list[int], lefts: list[dict[int, float]], rights: list[dict[int, float]]) -> list[float]:
    """Return positions halfway between packing every column to the left, and packing it to the right."""
    from_left, from_right = [0.0] * len(order), [0.0] * len(order)
    for column in jobs.paced(order):
        from_left[column] = max((from_left[other] + gap for other, gap in lefts[column].items()), default=0)
    for column in jobs.paced(reversed(order)):
        from_right[column] = min((from_right[other] - gap for other, gap in rights[column].items()), default=0)
    return [(left + right) / 2 for left, right in zip(from_left, from_right, strict=True)]


def _straight_hops(row: list[Slot]) -> list[Hop]:
    """Choose the hops into a row that are drawn straight. No two of them share a slot or cross."""
    hops = [hop for slot in row for hop in slot.ups]
    if len(hops) < 2:
        return hops
    chosen: list[tuple[int, int]] = []
    straight = []
    for hop in sorted(hops, key=_bendiness):
        upper, lower = ends = hop.upper.position, hop.lower.position
        at = bisect(chosen, ends)
        clears_left = at == 0 or (chosen[at - 1][0] < upper and chosen[at - 1][1] < lower)
        clears_right = at == len(chosen) or (chosen[at][0] > upper and chosen[at][1] > lower)
        if clears_left and clears_right:
            chosen.insert(at, ends)
            straight.append(hop)
    return straight


def _bendiness(hop: Hop) -> tuple[int, float]:
    """Sort first a line that passes by, then one between two boxes, and among those the middle one of a fork."""
    upper, lower = hop.upper, hop.lower
    comes_from_box = bool(upper.cell or not upper.ups)  # A frame's edge counts as a box.
    goes_to_box = bool(lower.cell or not lower.downs)
    if comes_from_box != goes_to_box:
        return 2, 0
    if not comes_from_box:
        return 0, 0
    is_side_input = bool(upper.cell and not upper.ups and len(lower.ups) > 1)
    return 1, is_side_input + _off_centre(lower, upper.downs, "lower") + _off_centre(upper, lower.ups, "upper")


def _off_centre(slot: Slot, hops: list[Hop], end: str) -> float:
    """Return how far a slot is from the middle of the boxes at one end of some hops."""
    positions = [other.position for hop in hops[:16] if (other := getattr(hop, end)).cell]
    return abs(slot.position - sum(positions) / len(positions)) if positions else 0
