"""The model behind the grid of values. It reads tiles as they come into view, and colours cells by value."""

import cmath
from functools import partial
from typing import Any

from PySide6.QtCore import QAbstractTableModel, Qt, Signal

from tensorloupe.engine.api.analysis import Array, Plane, colour_range, computable
from tensorloupe.engine.api.text import number_text
from tensorloupe.gui.services.worker import Channel, Worker
from tensorloupe.gui.widgets import theme
from tensorloupe.gui.widgets.item_views import NO_INDEX, RIGHT, Index, Role

TILE = 64
TILES_KEPT = 48
REACH = 500_000  # rows or columns that can be scrolled through; going to an index moves that window


class GridModel(QAbstractTableModel):
    failed = Signal(object)

    def __init__(self, worker: Worker, parent: Any) -> None:
        super().__init__(parent)
        self.worker = worker
        self.plane: Plane | None = None
        self.origin, self.size = (0, 0), (0, 0)
        self.tiles: dict[tuple[int, int], Array | Channel] = {}
        self.scale = 0.0  # the magnitude that gets the full colour

    def present(self, plane: Plane, around: tuple[int, int] = (0, 0)) -> None:
        self.beginResetModel()
        while self.tiles:
            self._evict()
        row, column = (max(0, min(at - REACH // 2, n - REACH)) for at, n in zip(around, plane.shape, strict=True))
        self.plane, self.origin, self.scale = plane, (row, column), 0.0
        self.size = min(plane.shape[0], REACH), min(plane.shape[1], REACH)
        self.endResetModel()

    def rowCount(self, parent: Index = NO_INDEX) -> int:
        return 0 if parent.isValid() else self.size[0]

    def columnCount(self, parent: Index = NO_INDEX) -> int:
        return 0 if parent.isValid() else self.size[1]

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Role.DisplayRole) -> Any:
        if role == Role.DisplayRole:
            return str(section + self.origin[orientation == Qt.Orientation.Horizontal])
        return RIGHT if role == Role.TextAlignmentRole else None

    def value(self, index: Index) -> complex | None:
        (down, row), (across, column) = divmod(index.row(), TILE), divmod(index.column(), TILE)
        tile = self.tiles.get((down, across))
        if tile is None:
            self._fetch(down, across)
        return None if tile is None or isinstance(tile, Channel) else tile.item(row, column)

    def data(self, index: Index, role: int = Role.DisplayRole) -> Any:
        if role == _ALIGNMENT:
            return RIGHT
        if role not in _SHOWN or (value := self.value(index)) is None:
            return None
        if role == _DISPLAY:
            return number_text(value)
        if role == _TOOLTIP:
            return f"{list(self.position(index))} = {value}"
        if not cmath.isfinite(value):
            return theme.colour("bad_value", 0.6)
        strength = min(1, abs(value) / self.scale) if self.scale else 0
        return theme.colour("negative" if value.real < 0 else "positive", 0.45 * strength)

    def position(self, index: Index) -> tuple[int, ...]:
        assert self.plane
        return self.plane.index(index.row() + self.origin[0], index.column() + self.origin[1])

    def ranges(self, top: int, left: int, height: int, width: int) -> tuple[range, range]:
        rows, columns = (range(start, start + size) for start, size in zip(self.origin, self.size, strict=True))
        return rows[top : top + height], columns[left : left + width]

    def _fetch(self, down: int, across: int) -> None:
        if len(self.tiles) >= TILES_KEPT:
            self._evict()
        plane, (rows, columns) = self.plane, self.ranges(down * TILE, across * TILE, TILE, TILE)
        assert plane

        def read() -> tuple[Array, float]:
            values = computable(plane.part(rows, columns).numpy())
            return values, colour_range(values)

        channel = self.tiles[down, across] = Channel(self.worker, "view", self.parent())
        channel.submit(read, partial(self._arrived, down, across), self.failed.emit)

    def _arrived(self, down: int, across: int, tile: tuple[Array, float]) -> None:
        self.tiles[down, across], self.scale = tile[0], self.scale or tile[1]
        top, left = down * TILE, across * TILE
        self.dataChanged.emit(self.index(top, left), self.index(top + len(tile[0]) - 1, left + tile[0].shape[1] - 1))

    def _evict(self) -> None:
        if isinstance(oldest := self.tiles.pop(next(iter(self.tiles))), Channel):
            oldest.drop()


_DISPLAY, _TOOLTIP, _ALIGNMENT = Role.DisplayRole.value, Role.ToolTipRole.value, Role.TextAlignmentRole.value
_SHOWN = (_DISPLAY, _TOOLTIP, Role.BackgroundRole.value)
