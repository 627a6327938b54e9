"""Laying out nested frames that no lines join: in reading order, on shelves."""

from tensorloupe.engine.graph.layout.cells import Cell
from tensorloupe.engine.graph.layout.frames import HEADING_HEIGHT, PADDING, make_absolute
from tensorloupe.engine.support import jobs

_GAP = 10
_WIDEST = 980


def shelve(root: Cell) -> None:
    """Set the position of every cell and the size of every frame."""
    _fill(root, _WIDEST)
    make_absolute(root)


def _fill(frame: Cell, widest: float) -> None:
    """Put each inner frame on a shelf of its own, and runs of boxes side by side as far as they fit."""
    shelves: list[list[Cell]] = []
    for cell in jobs.paced(frame.children):
        if cell.children:
            _fill(cell, widest - 2 * PADDING)
        last = shelves[-1] if shelves else []
        if last and not (cell.children or last[0].children) and _width([*last, cell]) <= widest:
            last.append(cell)
        else:
            shelves.append([cell])
    frame.width = max([sum(frame.heading), *(_width(shelf) + 2 * PADDING for shelf in shelves)])
    y: float = HEADING_HEIGHT + 4 if any(frame.heading) else PADDING
    for shelf in jobs.paced(shelves):
        x = (frame.width - _width(shelf)) / 2
        for cell in shelf:
            cell.x, cell.y = x, y
            x += cell.width + _GAP
        y += max(cell.height for cell in shelf) + _GAP
    frame.height = y - _GAP + PADDING


def _width(shelf: list[Cell]) -> float:
    return sum(cell.width + _GAP for cell in shelf) - _GAP
