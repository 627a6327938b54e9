"""What the workspaces on two models have in common."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QLineEdit, QSplitter, QWidget

from tensorloupe.engine.api.core import Location
from tensorloupe.gui.detail.pane import DetailPane
from tensorloupe.gui.files.change_watch import ChangeWatch
from tensorloupe.gui.files.side_picker import SidePicker
from tensorloupe.gui.services.worker import Channel
from tensorloupe.gui.widgets.controls import SearchBox
from tensorloupe.gui.widgets.enlarging import EnlargeButton
from tensorloupe.gui.widgets.layouts import Panel, column, row, splitter
from tensorloupe.gui.widgets.records import RecordTable
from tensorloupe.gui.widgets.tab_bar import TabBar
from tensorloupe.gui.workspace import Shell, Workspace


class PairWorkspace(Workspace):
    """Two models to choose, and a table under a filter, beside a detail pane."""

    def __init__(self, shell: Shell, names: tuple[str, str], rows: str, hint: str) -> None:
        """`names` are those of the two models, and `rows` the name of the table."""
        super().__init__(shell)
        self.channel = Channel(shell.worker, "pair", self)
        self.first, self.second = (SidePicker(name) for name in names)
        self.table: RecordTable[Any] = RecordTable(rows, (), shell.worker)
        self.filter = SearchBox(f"Filter the {rows.lower()}", f"Filter: {hint}", self.table)
        self.files = ChangeWatch(self, shell.worker, polls=True)
        self.files.changed.connect(self.reload)
        self.detail = DetailPane(shell.worker)
        self.detail.left_tensor.connect(self.table.selectionModel().clear)

    def body(self, table_width: int, *filters: QWidget) -> QSplitter:
        """Return the table, with any further `filters` above it, beside the detail pane."""
        listing = Panel()
        tools = row(self.filter, *filters, EnlargeButton(listing), margins=(10, 10, 8, 4), spacing=10)
        listing.setLayout(column(tools, self.table))
        return splitter("", (listing, table_width), (self.detail, 1400 - table_width))

    def choose(self, paths: Sequence[Location]) -> None:
        """Use two paths as the two models. Use one as the second, unless there is no first yet."""
        has_first = self.first.path() and not self.second.isHidden()
        pickers = [self.second] if len(paths) == 1 and has_first else [self.first, self.second]
        for picker, path in zip(pickers, paths, strict=False):
            picker.choose(path)

    def reveal(self, name: str) -> None:
        """Clear the filter, and select the row of a tensor of either model."""
        self.filter.clear()
        rows = self.table.records
        in_a = (number for number, row in enumerate(rows) if row.a and row.a.name == name)
        in_b = (number for number, row in enumerate(rows) if row.b and row.b.name == name)
        self.table.wanted = next(chain(in_a, in_b), None)
        self.table.refresh()

    def showEvent(self, event: QShowEvent) -> None:
        listed = self.shell.listed_models()
        for picker in (self.first, self.second):
            picker.offer(listed)
        self.files.look()

    def paths(self) -> Sequence[Location]:
        return [path for picker in (self.first, self.second) if (path := picker.path())]

    def step_back(self) -> bool:
        had_row = self.table.current() is not None
        self.table.selectionModel().clear()
        return had_row

    def filter_box(self) -> QLineEdit:
        return self.filter

    def tab_bar(self) -> TabBar:
        return self.detail.bar

    def enlarger(self) -> EnlargeButton:
        return self.detail.enlarger
