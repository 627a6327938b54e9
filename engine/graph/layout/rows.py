"""Putting a frame's cells in rows, and ordering each row so that few lines cross."""

from bisect import bisect, insort
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

from tensorloupe.engine.graph.layout.cells import Cell, Hop, Net, Rows, Slot
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError

T = TypeVar("T", bound=Hashable)

MOST_HOPS = 1_000_000
_MOST_SLACK = 5  # Something that is needed this many rows later moves down to where it is used.
_SWEEPS = 3


def rank(items: Sequence[T], users: Mapping[T, Iterable[T]], fed: Sequence[T] = ()) -> dict[T, int]:
    """Return the row of each item, from 0. Users follow what they use, and `fed` items are fed from above the first."""
    ranks = dict.fromkeys(items, 0)
    has_input = set(fed)
    for item in jobs.paced(items):
        for user in users.get(item, ()):
            ranks[user] = max(ranks[user], ranks[item] + 1)
            has_input.add(user)
    is_inner = set(fed)  # The rest only prepare an input, and belong just above their users.
    is_inner.update(user for item in jobs.paced(has_input) for user in users.get(item, ()))
    for item in jobs.paced(reversed(items)):
        latest = min((ranks[user] for user in users.get(item, ())), default=ranks[item] + 1) - 1
        if item not in is_inner or latest - ranks[item] > _MOST_SLACK:
            ranks[item] = latest
    return ranks


def fill_rows(cells: list[Cell], nets: list[Net]) -> Rows:
    """Return the rows of a frame. A net has one slot in each row that it passes, however many targets it has."""
    users: dict[Cell, list[Cell]] = {}
    for net in jobs.paced(nets):
        if net.source:
            users.setdefault(net.source, []).extend(filter(None, net.targets))
    fed = [target for net in nets if not net.source for target in net.targets if target]
    ranks = {cell: row + 1 for cell, row in rank(cells, users, fed).items()}
    rows: Rows = [[] for _ in range(max(ranks.values(), default=0) + 2)]
    slots = {cell: Slot(cell) for cell in jobs.paced(cells)}
    for cell, slot in slots.items():
        rows[ranks[cell]].append(slot)
    hops = 0
    for net in jobs.paced(nets):
        row, slot = (ranks[net.source], slots[net.source]) if net.source else (0, Slot(None))
        if not net.source:
            rows[0].append(slot)
        ends = [(ranks[target] if target else len(rows) - 1, target) for target in net.targets]
        for end, target in sorted(ends, key=lambda end: end[0]):
            hops += end - row
            if hops > MOST_HOPS:
                raise TensorloupeError("This view has too many long edges to lay out.", "Close some of its boxes.")
            while row < end - 1:
                row += 1
                slot = _hop(net, slot, Slot(None))
                rows[row].append(slot)
            arrival = _hop(net, slot, slots[target] if target else Slot(None))
            if not target:
                rows[-1].append(arrival)
    return rows


def _hop(net: Net, upper: Slot, lower: Slot) -> Slot:
    hop = Hop(net, upper, lower)
    upper.downs.append(hop)
    lower.ups.append(hop)
    return lower


def order_rows(rows: Rows, entering: Sequence[Cell], leaving: Sequence[Cell]) -> None:
    """Order each row. The nets of the boxes in `entering` and `leaving` cross the frame's edges in that order."""
    rows[0].sort(key=lambda slot: entering.index(slot.downs[0].net.box))
    rows[-1].sort(key=lambda slot: leaving.index(slot.ups[0].net.box))
    _number(rows)
    fewest, best = None, rows
    for sweep in range(2 * _SWEEPS - 1):
        is_downward = sweep % 2 == 0
        for row in jobs.paced(rows[1:-1] if is_downward else rows[-2:0:-1]):
            if len(row) > 1:
                _follow_neighbours(row, is_downward)
        crossings = sum(map(_crossings_below, jobs.paced(rows)))
        if fewest is None or crossings < fewest:
            fewest, best = crossings, [list(row) for row in rows]
        if not crossings:
            break
    rows[:] = best
    _number(rows)


def _number(rows: Rows) -> None:
    for row in jobs.paced(rows):
        for position, slot in enumerate(row):
            slot.position = position


def _follow_neighbours(row: list[Slot], is_downward: bool) -> None:
    """Sort a row by where its slots' neighbours are, above or below. Slots without any stay where they are."""
    means = {}
    for slot in row:
        positions = (
            [hop.upper.position for hop in slot.ups] if is_downward else [hop.lower.position for hop in slot.downs]
        )
        if positions:
            means[slot] = sum(positions) / len(positions)
    moved = iter(sorted(means, key=means.__getitem__))
    row[:] = [next(moved) if slot in means else slot for slot in row]
    for position, slot in enumerate(row):
        slot.position = position


def _crossings_below(row: list[Slot]) -> int:
    if len(row) < 2:
        return 0
    count = 0
    arrivals: list[int] = []
    for slot in row:
        positions = [hop.lower.position for hop in slot.downs]
        for position in positions:
            count += len(arrivals) - bisect(arrivals, position)
        for position in positions:
            insort(arrivals, position)
    return count
