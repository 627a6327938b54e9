"""A grid over any slice of a tensor."""

import re
from collections.abc import Callable

from PySide6.QtCore import QItemSelectionModel
from PySide6.QtWidgets import QHeaderView, QLineEdit, QTableView

from tensorloupe.engine.api.analysis import Stats, computable, npy_pieces
from tensorloupe.engine.api.core import TensorloupeError, jobs
from tensorloupe.engine.api.text import shape_text
from tensorloupe.gui.detail.grid import GridModel
from tensorloupe.gui.detail.slicer import Slicer
from tensorloupe.gui.detail.view import Subject, View
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets import saving
from tensorloupe.gui.widgets.controls import IconButton, button
from tensorloupe.gui.widgets.item_views import selected_spans
from tensorloupe.gui.widgets.labels import ElidedLabel, copy_text
from tensorloupe.gui.widgets.layouts import column, row
from tensorloupe.gui.widgets.styling import restyle

MOST_COPIED = 1_000_000


class Grid(QTableView):
    def __init__(self, model: GridModel, copy: Callable[[], None]) -> None:
        super().__init__(showGrid=False, wordWrap=False, cornerButtonEnabled=False)
        self.setTabKeyNavigation(False)
        self.copy = copy
        self.setObjectName("grid")
        self.setAccessibleName("Values")
        self.setModel(model)
        self.setSelectionMode(QTableView.SelectionMode.ContiguousSelection)
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 9)
        for header in (self.horizontalHeader(), self.verticalHeader()):
            header.setSectionResizeMode(QHeaderView.ResizeMode.Fixed)
            header.setSelectionModel(QItemSelectionModel(model, self))


class Values(View):
    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self.subject: Subject | None = None
        self.slicer, self.model = Slicer(), GridModel(worker, self)
        self.grid = Grid(self.model, self.copy)
        self.go_to = QLineEdit(placeholderText="Go to index")
        self.go_to.setAccessibleName("Go to index")
        self.readout = ElidedLabel("muted")
        self.go_to.returnPressed.connect(self._go_to_typed)
        self.slicer.changed.connect(self.model.present)
        self.model.failed.connect(self.fail)
        self.model.dataChanged.connect(self._show_current)
        self.grid.selectionModel().currentChanged.connect(self._show_current)
        copy = IconButton("copy", "Copy the selected values", self.copy)
        save = IconButton("save", "Save the tensor as .npy", self.save)
        self.tools = row(self.go_to, button("First NaN", self._find_bad), copy, save, margins=(12, 8, 10, 2), spacing=6)
        self.setLayout(column(self.tools, self.slicer, self.grid, row(self.readout, margins=(12, 6, 12, 6))))

    def present(self, subject: Subject) -> None:
        self.subject, tensor = subject, subject.tensor
        assert tensor
        widest = "−8.8888e-08" * (2 if tensor.dtype.startswith("complex") else 1)
        self.grid.horizontalHeader().setDefaultSectionSize(self.fontMetrics().horizontalAdvance(widest) + 10)
        self.readout.setText("")
        self._show(subject.position)
        if not tensor.count:
            self.failed.emit("This tensor is empty.")

    def copy(self) -> None:
        spans, plane = selected_spans(self.grid), self.model.plane
        if not (spans and plane):
            return self.readout.setText("Select some cells first.")
        rows, columns = self.model.ranges(spans[0].top(), spans[0].left(), spans[0].height(), spans[0].width())

        def read() -> str:
            if len(rows) * len(columns) > MOST_COPIED:
                raise TensorloupeError(f"That is more than {MOST_COPIED:,} values, too many to copy.")
            values = computable(plane.part(rows, columns).numpy())
            return "\n".join("\t".join(map(str, jobs.paced(line))) for line in values)

        self.channel.submit(read, copy_text, lambda error: self.readout.setText(str(error)))

    def save(self) -> None:
        assert self.subject and self.subject.tensor
        tensor = self.subject.tensor
        saving.ask_and_save(
            self, self.worker, f"{tensor.name or 'tensor'}.npy", "NumPy array (*.npy)", lambda _: npy_pieces(tensor)
        )

    def _show(self, position: tuple[int, ...] | None) -> None:
        assert self.subject and self.subject.tensor
        plane = self.slicer.present(self.subject.tensor, position)
        down, across = plane.cell(position) if position else (0, 0)
        self.model.present(plane, (down, across))
        index = self.model.index(down - self.model.origin[0], across - self.model.origin[1])
        if position is not None:
            self.grid.setCurrentIndex(index)
        self.grid.scrollTo(index, QTableView.ScrollHint.PositionAtCenter)

    def _go_to_typed(self) -> None:
        assert self.subject and self.subject.tensor
        shape = self.subject.tensor.shape
        typed = [int(number) for number in re.findall("-?[0-9]{1,18}", self.go_to.text())]
        fits = 0 < len(typed) <= len(shape) and all(-n <= i < n for i, n in zip(typed, shape, strict=False))
        restyle(self.go_to, invalid=not fits)
        if fits:
            self._show(tuple(i % n for i, n in zip([*typed, *[0] * len(shape)], shape, strict=False)))
        else:
            self.readout.setText(f"Type an index within {shape_text(shape)}, with commas between the axes.")

    def _find_bad(self) -> None:
        def found(stats: Stats) -> None:
            self._show(stats.first_bad) if stats.first_bad is not None else self.readout.setText("No NaN and no Inf.")

        assert self.subject
        self.channel.submit(self.subject.stats, found, self.fail)

    def _show_current(self) -> None:
        index = self.grid.currentIndex()
        if index.isValid() and (value := self.model.value(index)) is not None:
            self.readout.setText(f"{list(self.model.position(index))} = {value}")
