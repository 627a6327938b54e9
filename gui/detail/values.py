"""The Values tab: a grid over any plane of a tensor."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QItemSelectionModel
from PySide6.QtWidgets import QHeaderView, QLineEdit, QTableView

from tensorloupe.engine.api.analysis import Stats, measure_once, npy_pieces, parse_index, read_cells, token_rows
from tensorloupe.engine.api.browsing import is_named_as_token_table
from tensorloupe.engine.api.core import jobs
from tensorloupe.engine.api.text import shape_text
from tensorloupe.gui.detail.grid import GridModel
from tensorloupe.gui.detail.slicer import Slicer
from tensorloupe.gui.detail.subjects import TensorSubject, ValuesSubject
from tensorloupe.gui.detail.view import View
from tensorloupe.gui.services.worker import Channel, Worker
from tensorloupe.gui.widgets import saving
from tensorloupe.gui.widgets.controls import IconButton, button
from tensorloupe.gui.widgets.item_views import selected_spans
from tensorloupe.gui.widgets.labels import ElidedLabel, copy_text
from tensorloupe.gui.widgets.layouts import column, row
from tensorloupe.gui.widgets.styling import restyle

MOST_COPIED = 1_000_000
_WIDEST_NUMBER = "−8.8888e-08"


class _Grid(QTableView):
    """The table of values. Edit ▸ Copy calls its `copy`."""

    def __init__(self, model: GridModel, copy: Callable[[], None]) -> None:
        super().__init__(showGrid=False, wordWrap=False, cornerButtonEnabled=False)
        self.copy = copy
        self.setTabKeyNavigation(False)
        self.setObjectName("grid")
        self.setAccessibleName("Values")
        self.setModel(model)
        self.setSelectionMode(QTableView.SelectionMode.ContiguousSelection)
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 9)
        for header in (self.horizontalHeader(), self.verticalHeader()):
            header.setSectionResizeMode(QHeaderView.ResizeMode.Fixed)
            header.setSelectionModel(QItemSelectionModel(model, self))  # Sharing the grid's would slow each repaint.


class ValuesView(View[ValuesSubject]):
    """The grid, with controls to go to a position, copy values and save the tensor."""

    subject: ValuesSubject  # The pane calls `present` before the user can reach any control.

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self.model = GridModel(worker, self)
        self.token_channel = Channel(worker, "measure", self)
        self.model.failed.connect(self.fail)
        self.grid = _Grid(self.model, self.copy)
        self.model.dataChanged.connect(self._show_current_value)
        self.grid.selectionModel().currentChanged.connect(self._show_current_value)
        self.slicer = Slicer()
        self.slicer.changed.connect(lambda plane: self.model.present(plane))
        self.go_to = QLineEdit(placeholderText="Go to index")
        self.go_to.setAccessibleName("Go to index")
        self.go_to.returnPressed.connect(self._go_to_typed_index)
        self.readout = ElidedLabel("muted")
        first_nan = button("First NaN", self._go_to_first_non_finite)
        copy = IconButton("copy", "Copy the selected values", self.copy)
        save = IconButton("save", "Save the tensor as .npy", self.save)
        tools = row(self.go_to, first_nan, copy, save, margins=(12, 8, 10, 2), spacing=6)
        self.setLayout(column(tools, self.slicer, self.grid, row(self.readout, margins=(12, 6, 12, 6))))

    def present(self, subject: ValuesSubject) -> None:
        self.subject = subject
        widest = _WIDEST_NUMBER * 2 if subject.tensor.dtype.startswith("complex") else _WIDEST_NUMBER
        self.grid.horizontalHeader().setDefaultSectionSize(self.fontMetrics().horizontalAdvance(widest) + 10)
        self.readout.setText("")
        self._go_to(subject.position)
        self.token_channel.drop()
        self.model.label_rows(None)
        if isinstance(subject, TensorSubject) and is_named_as_token_table(subject.tensor):
            find = partial(token_rows, subject.checkpoint, subject.tensor.name)
            self.token_channel.submit(find, self.model.label_rows, lambda _: None)  # The Tokens tab says why it failed.
        if not subject.tensor.count:
            self.failed.emit("This tensor is empty.")

    def copy(self) -> None:
        """Copy the selected values as lines of tab-separated numbers."""
        spans, plane = selected_spans(self.grid), self.model.plane
        if not (spans and plane):
            self.readout.setText("Select some cells first.")
            return
        span = spans[0]
        rows, columns = self.model.ranges(span.top(), span.left(), span.height(), span.width())
        if len(rows) * len(columns) > MOST_COPIED:
            self.readout.setText(f"That is more than {MOST_COPIED:,} values, too many to copy.")
            return

        def read() -> str:
            return "\n".join("\t".join(map(str, jobs.paced(line))) for line in read_cells(plane, rows, columns))

        self.channel.submit(read, copy_text, lambda error: self.readout.setText(str(error)))

    def save(self) -> None:
        tensor = self.subject.tensor
        name = f"{tensor.name or 'tensor'}.npy"
        saving.ask_and_save(self, self.worker, name, "NumPy array (*.npy)", lambda _: npy_pieces(tensor))

    def _go_to(self, position: tuple[int, ...] | None) -> None:
        """Show the plane through a position and select its cell or, without one, show the first cells."""
        plane = self.slicer.present(self.subject.tensor, position)
        down, across = plane.cell(position) if position else (0, 0)
        self.model.present(plane, down, across)
        index = self.model.index_of(down, across)
        if position is not None:
            self.grid.setCurrentIndex(index)
        self.grid.scrollTo(index, QTableView.ScrollHint.PositionAtCenter)

    def _go_to_typed_index(self) -> None:
        shape = self.subject.tensor.shape
        position = parse_index(self.go_to.text(), shape)
        restyle(self.go_to, invalid=position is None)
        if position is None:
            self.readout.setText(f"Type an index within {shape_text(shape)}, with commas between the axes.")
        else:
            self._go_to(position)

    def _go_to_first_non_finite(self) -> None:
        def on_measured(stats: Stats) -> None:
            if stats.first_bad is None:
                self.readout.setText("No NaN and no Inf.")
            else:
                self._go_to(stats.first_bad)

        self.channel.submit(
            partial(measure_once, self.subject.tensor, self.subject.known_stats), on_measured, self.fail
        )

    def _show_current_value(self) -> None:
        index = self.grid.currentIndex()
        value = self.model.value(index) if index.isValid() else None
        if value is not None:
            self.readout.setText(f"{list(self.model.position(index))} = {value}")
