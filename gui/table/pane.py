"""The filter box and the table of tensors under it."""

from collections.abc import Mapping
from functools import partial

from msgspec import structs
from PySide6.QtCore import QEvent, QObject, Qt, Signal
from PySide6.QtGui import QKeyEvent, QMouseEvent

from tensorloupe.engine.api.browsing import CONSTANTS, Branch, matching_rows
from tensorloupe.engine.api.core import Tensor
from tensorloupe.engine.api.text import natural, plural, shape_text, size_text
from tensorloupe.gui.document import Document
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.table.statistics import USUAL_STATISTICS, StatisticsColumns
from tensorloupe.gui.widgets.controls import SearchBox
from tensorloupe.gui.widgets.enlarging import EnlargeButton
from tensorloupe.gui.widgets.labels import tooltip
from tensorloupe.gui.widgets.layouts import Panel, column, row
from tensorloupe.gui.widgets.part_rows import PartRows
from tensorloupe.gui.widgets.records import Column, RecordTable
from tensorloupe.gui.widgets.styling import restyle

ROOM_FOR_ALL = 900  # In fewer pixels than this, statistics take the place of shape, type and size.
ARROW_WIDTH = 30  # A click within this many pixels of the left edge opens or closes a quantised weight.
_OPENING_KEYS: dict[int, bool] = {Qt.Key.Key_Right: True, Qt.Key.Key_Left: False}
FILTER_HELP = """Every word has to fit:
attention\tpart of the name
-bias\tleaves those out
dtype:f16\tthe type
shape:768\tan axis, or shape:768x768 for all of them
/\\.[0-3]\\./\ta regular expression"""


def _name_text(places: Mapping[str, str], tensor: Tensor) -> str:
    """Return a tensor's name and, after an anonymous one, the name that its graph shows."""
    place = places.get(tensor.name, CONSTANTS)
    return tensor.name or "(no name)" if place.startswith(CONSTANTS) else f"{tensor.name}  →  {place}"


def _name_colour(parts: PartRows, places: Mapping[str, str], tensor: Tensor) -> str | None:
    if tensor.missing:
        return "unverified" if tensor.packing else "dangerous"
    is_constant = places.get(tensor.name, "").startswith(CONSTANTS)
    return "muted" if is_constant or tensor.role in ("optimiser", "attribute") or parts.is_part(tensor) else None


def _type_text(tensor: Tensor) -> str:
    """Return a tensor's dtype or scheme, without the longer libraries' names, which the tooltip has."""
    scheme = tensor.scheme.removeprefix("bitsandbytes ").replace("compressed-tensors", "packed")
    return f"{scheme}, assumed" if tensor.packing and tensor.packing.assumption else scheme


def _type_colour(tensor: Tensor) -> str:
    if packing := tensor.packing:
        return "unverified" if packing.assumption or tensor.missing else "accent"
    return "muted"


def _basic_columns(parts: PartRows, places: Mapping[str, str]) -> list[Column[Tensor]]:
    return [
        Column(
            "Key",
            text=partial(_name_text, places),
            plain=lambda tensor: tensor.name,
            key=lambda tensor: natural(places.get(tensor.name, tensor.name)),
            colour=partial(_name_colour, parts, places),
            icon=parts.icon,
            is_key=True,
        ),
        Column(
            "Shape",
            text=lambda tensor: shape_text(tensor.shape),
            key=lambda tensor: (tensor.count, tensor.shape),
            width="-",
            numeric=True,
        ),
        Column(
            "Dtype",
            text=_type_text,
            width="-",
            colour=_type_colour,
            hint=lambda tensor: tensor.packing.label if tensor.packing else tensor.dtype,
        ),
        Column(
            "Size",
            text=lambda tensor: size_text(tensor.stored_bytes),
            key=lambda tensor: tensor.stored_bytes,
            width="88.8 MB",
            numeric=True,
        ),
    ]


class TablePane(Panel):
    """A document's tensors, narrowed by the filter and by a branch of the structure tree."""

    chosen = Signal(object)  # The current `Tensor`, or None.
    counted = Signal(str)  # How many tensors are shown, or what is wrong with the filter.
    outgrown = Signal(int)  # How many more pixels the columns need.
    shrunk = Signal()  # They no longer need those.

    def __init__(self, worker: Worker) -> None:
        super().__init__()
        self.document: Document | None = None
        self.branch: Branch | None = None
        self.extra_columns: list[str] = []  # The titles of the statistics that are shown.
        self.is_new = False  # The document's rows have not been shown yet.
        self.revealed: int | None = None  # This tensor has to be among the rows that are on their way.
        self.parts = PartRows()
        self.places: Mapping[str, str] = {}
        self.table = RecordTable[Tensor]("Tensors", _basic_columns(self.parts, self.places), worker)
        self.table.installEventFilter(self)
        self.table.viewport().installEventFilter(self)
        self.table.setObjectName("tensorTable")
        self.table.on_shown = self._on_shown
        self.table.selectionModel().currentRowChanged.connect(lambda: self.chosen.emit(self.table.current()))
        self.filter = SearchBox("Filter the tensors", "Filter: attention -bias dtype:f16 shape:768", self.table)
        self.filter.setObjectName("filterBox")
        self.filter.setToolTip(tooltip(FILTER_HELP))
        self.filter.textChanged.connect(self.refilter)
        self.statistics = StatisticsColumns(self.table, worker)
        self.setLayout(column(row(self.filter, EnlargeButton(self), margins=(10, 10, 8, 4)), self.table))

    def present(self, document: Document | None) -> None:
        self.document = document
        self.parts = document.parts if document else PartRows()
        self.places = document.places if document else {}
        if self.parts.records is not self.table.records:
            self.branch = self.revealed = None
            self.is_new = bool(self.parts.records)
            self.table.unfold = self.parts.with_open_parts
            self.refilter()
            self.choose_columns(self.extra_columns)

    def choose_columns(self, titles: list[str]) -> None:
        """Show these of `ALL_STATISTICS` after the basic columns."""
        self.extra_columns = titles
        self.statistics.present(self.document, titles)
        key, *facts = _basic_columns(self.parts, self.places)
        if titles:
            facts = [structs.replace(fact, needs=ROOM_FOR_ALL) for fact in facts]
        self.table.set_columns([key, *facts, *self.statistics.columns()])
        lacking = self.table.horizontalHeader().length() - self.table.viewport().width()
        if titles and lacking > 0:
            self.outgrown.emit(lacking)
        elif not titles:
            self.shrunk.emit()

    def toggle_column(self, title: str) -> None:
        if title in self.extra_columns:
            self.choose_columns([other for other in self.extra_columns if other != title])
        else:
            self.choose_columns([*self.extra_columns, title])

    def toggle_statistics(self) -> None:
        """Show the usual statistics or, if any are shown, none."""
        self.choose_columns([] if self.extra_columns else USUAL_STATISTICS)

    def narrow(self, branch: Branch | None) -> None:
        """Show only the tensors of one branch."""
        self.branch = branch
        self.refilter()

    def set_open(self, is_open: bool) -> None:
        """Show or hide the stored parts of the current row's quantised weight."""
        number = self.table.current_number()
        owners = (weight for weight in self.parts.opened if number in self.parts.parts[weight])
        weight = number if number in self.parts.parts else next(owners, None)
        if weight is not None and is_open != (weight in self.parts.opened):
            self.parts.opened ^= {weight}
            self.table.wanted = weight
            self.refilter()

    def _toggle(self) -> None:
        if (number := self.table.current_number()) in self.parts.parts:
            self.set_open(number not in self.parts.opened)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """Open and close a quantised weight as a tree would: by its arrow, a double click, or the arrow keys."""
        if not self.parts.parts:
            return False
        if isinstance(event, QMouseEvent) and event.button() == Qt.MouseButton.LeftButton:
            is_on_arrow = event.position().x() + self.table.horizontalScrollBar().value() < ARROW_WIDTH
            toggling = QEvent.Type.MouseButtonRelease if is_on_arrow else QEvent.Type.MouseButtonDblClick
            if event.type() == toggling and self.table.indexAt(event.position().toPoint()).isValid():
                self._toggle()
        elif isinstance(event, QKeyEvent) and event.type() == QEvent.Type.KeyPress and event.key() in _OPENING_KEYS:
            self.set_open(_OPENING_KEYS[event.key()])
            return True
        return False

    def reveal(self, number: int) -> None:
        """Make a tensor current, by its place in reading order. A filter that hides it is cleared."""
        self.table.wanted = self.revealed = number
        self.refilter()

    def refilter(self) -> None:
        tensors, text = self.parts.records, self.filter.text()
        rows = range(self.branch.start, self.branch.stop) if self.branch else range(len(self.parts.weights))
        if text or len(rows) < len(tensors):
            self.table.present(tensors, partial(matching_rows, tensors, rows, text, self.places))
        else:
            self.table.present(tensors)

    def _on_shown(self, error: str | None) -> None:
        was_new, self.is_new = self.is_new, False
        if was_new and self.filter.text() and not self.table.source.rows and self.revealed is None:
            self.filter.clear()  # It was typed for another model, and would leave this one blank.
            return
        revealed, self.revealed = self.revealed, None
        if revealed is not None and self.filter.text() and self.table.current_number() != revealed:
            self.table.wanted = revealed
            self.filter.clear()
            return
        restyle(self.filter, invalid=bool(error))
        count = self.table.count("tensor") if self.document and self.document.checkpoint else ""
        if count and self.parts.parts:
            total = len(self.parts.weights)
            shown = sum(row < total for row in self.table.source.rows)
            count = plural(total, "tensor") if shown == total else f"{shown:,} of {plural(total, 'tensor')}"
        self.counted.emit(error or count)
        self.chosen.emit(self.table.current())
        self.statistics.measure_more()
