"""The model behind the grid of values. It reads tiles as they come into view, and colours cells by value."""

import cmath
from functools import partial
from typing import Any

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QObject, Qt, Signal

from tensorloupe.engine.api.analysis import Array, Plane, TokenRows, colour_range, read_cells
from tensorloupe.engine.api.text import number_text, printable, shorten, token_text
from tensorloupe.gui.services.worker import Channel, Worker
from tensorloupe.gui.widgets import theme
from tensorloupe.gui.widgets.item_views import (
    ALIGNMENT_ROLE,
    BACKGROUND_ROLE,
    DISPLAY_ROLE,
    NO_INDEX,
    RIGHT,
    TOOLTIP_ROLE,
    Index,
)

TILE_SIDE = 64
TILES_KEPT = 48
LONGEST_TOKEN = 14
REACH = 500_000  # No more rows or columns than this can be scrolled through. Going to an index moves that range.
_ROLES_WITH_VALUE = (DISPLAY_ROLE, TOOLTIP_ROLE, BACKGROUND_ROLE)


def _within_reach(length: int, centre: int) -> range:
    """Return at most `REACH` indexes of an axis, around `centre`."""
    start = max(0, min(centre - REACH // 2, length - REACH))
    return range(start, start + min(length, REACH))


class GridModel(QAbstractTableModel):
    """Qt's model of one plane of a tensor."""

    failed = Signal(object)  # A `TensorloupeError`.

    def __init__(self, worker: Worker, parent: QObject) -> None:
        super().__init__(parent)
        self.worker = worker
        self.plane: Plane | None = None
        self.rows = self.columns = range(0)  # The plane's rows and columns that the grid covers.
        # Each tile has its values, or the channel that is reading them. The oldest comes first.
        self.tiles: dict[tuple[int, int], Array | Channel] = {}
        self.tokens: TokenRows | None = None  # These label the rows of an embedding.
        self.scale = 0.0  # The magnitude that gets the full colour, taken from the first tile.

    def present(self, plane: Plane, row: int = 0, column: int = 0) -> None:
        """Show a plane. If it is too large to scroll through, show the part around a row and a column."""
        self.beginResetModel()
        while self.tiles:
            self._evict_oldest()
        height, width = plane.shape
        self.plane = plane
        self.rows = _within_reach(height, row)
        self.columns = _within_reach(width, column)
        self.scale = 0.0
        self.endResetModel()

    def label_rows(self, tokens: TokenRows | None) -> None:
        """Show each row's token beside its number, or only the numbers."""
        self.tokens = tokens if tokens and tokens.axis == 0 else None
        if self.rows:
            self.headerDataChanged.emit(Qt.Orientation.Vertical, 0, len(self.rows) - 1)

    def rowCount(self, parent: Index = NO_INDEX) -> int:
        return 0 if parent.isValid() else len(self.rows)

    def columnCount(self, parent: Index = NO_INDEX) -> int:
        return 0 if parent.isValid() else len(self.columns)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = DISPLAY_ROLE) -> Any:
        if role == DISPLAY_ROLE:
            indexes = self.columns if orientation == Qt.Orientation.Horizontal else self.rows
            number = indexes.start + section
            if self.tokens and orientation == Qt.Orientation.Vertical:
                return f"{shorten(printable(token_text(self.tokens.vocabulary.text(number))), LONGEST_TOKEN)}  {number}"
            return str(number)
        return RIGHT if role == ALIGNMENT_ROLE else None

    def data(self, index: Index, role: int = DISPLAY_ROLE) -> Any:
        if role == ALIGNMENT_ROLE:
            return RIGHT
        value = self.value(index) if role in _ROLES_WITH_VALUE else None
        if value is None:
            return None
        if role == DISPLAY_ROLE:
            return number_text(value)
        if role == TOOLTIP_ROLE:
            return f"{list(self.position(index))} = {value}"
        if not cmath.isfinite(value):
            return theme.colour("bad_value", 0.6)
        strength = min(1, abs(value) / self.scale) if self.scale else 0
        return theme.colour("negative" if value.real < 0 else "positive", 0.45 * strength)

    def value(self, index: Index) -> complex | None:
        """Return a cell's value. If its tile has not arrived, return None and see that it is read."""
        tile_row, row = divmod(index.row(), TILE_SIDE)
        tile_column, column = divmod(index.column(), TILE_SIDE)
        tile = self.tiles.get((tile_row, tile_column))
        if tile is None:
            self._read_tile(tile_row, tile_column)
            return None
        return None if isinstance(tile, Channel) else tile.item(row, column)

    def position(self, index: Index) -> tuple[int, ...]:
        """Return a cell's position in the tensor."""
        assert self.plane
        return self.plane.index(self.rows.start + index.row(), self.columns.start + index.column())

    def index_of(self, row: int, column: int) -> QModelIndex:
        """Return the cell for a row and a column of the plane."""
        return self.index(row - self.rows.start, column - self.columns.start)

    def ranges(self, top: int, left: int, height: int, width: int) -> tuple[range, range]:
        """Return the plane's rows and columns for a rectangle of cells."""
        return self.rows[top : top + height], self.columns[left : left + width]

    def _read_tile(self, tile_row: int, tile_column: int) -> None:
        if len(self.tiles) >= TILES_KEPT:
            self._evict_oldest()
        plane = self.plane
        assert plane
        rows, columns = self.ranges(tile_row * TILE_SIDE, tile_column * TILE_SIDE, TILE_SIDE, TILE_SIDE)

        def read() -> tuple[Array, float]:
            values = read_cells(plane, rows, columns)
            return values, colour_range(values)

        channel = self.tiles[tile_row, tile_column] = Channel(self.worker, "view", self.parent())
        channel.submit(read, partial(self._on_read, tile_row, tile_column), self.failed.emit)

    def _on_read(self, tile_row: int, tile_column: int, result: tuple[Array, float]) -> None:
        values, scale = result
        self.tiles[tile_row, tile_column] = values
        self.scale = self.scale or scale
        top, left = tile_row * TILE_SIDE, tile_column * TILE_SIDE
        height, width = values.shape
        self.dataChanged.emit(self.index(top, left), self.index(top + height - 1, left + width - 1))

    def _evict_oldest(self) -> None:
        oldest = self.tiles.pop(next(iter(self.tiles)))
        if isinstance(oldest, Channel):
            oldest.drop()
