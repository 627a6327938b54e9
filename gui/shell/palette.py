"""The command palette: one box that finds any command, or any tensor of the model or the comparison in view."""

from collections.abc import Callable, Sequence
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QDialog, QLineEdit, QWidget

from tensorloupe.engine.api.browsing import matching_rows
from tensorloupe.engine.api.core import Tensor
from tensorloupe.engine.api.text import shape_text
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.shell.menus import Command
from tensorloupe.gui.shell.shortcuts import shortcut_text
from tensorloupe.gui.widgets import icons
from tensorloupe.gui.widgets.labels import Label
from tensorloupe.gui.widgets.layouts import column
from tensorloupe.gui.widgets.records import Column, RecordTable, muted

_ROW_KEYS = (Qt.Key.Key_Up, Qt.Key.Key_Down, Qt.Key.Key_PageUp, Qt.Key.Key_PageDown)


def _title(entry: Command | Tensor) -> str:
    return entry.title.replace("&", "") if isinstance(entry, Command) else entry.name


def _remark(entry: Command | Tensor) -> str:
    if isinstance(entry, Command):
        return shortcut_text(entry.shortcut)
    return shape_text(entry.shape)


def _matches(commands: Sequence[Command], tensors: Sequence[Tensor], query: str) -> list[int]:
    """Return the places of what fits a query, among the commands followed by the tensors."""
    words = query.lower().split()
    rows = [row for row, command in enumerate(commands) if all(word in _title(command).lower() for word in words)]
    return rows + [len(commands) + row for row in matching_rows(tensors, range(len(tensors)), query)]


class Palette(QDialog):
    """Lists commands and tensors under a filter. Enter runs the command, or passes the tensor's name to `reveal`."""

    def __init__(
        self,
        parent: QWidget,
        worker: Worker,
        commands: Sequence[Command],
        tensors: Sequence[Tensor],
        reveal: Callable[[str], None],
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle("Find a Command or a Tensor")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.worker = worker
        self.reveal = reveal
        self.entries: list[Command | Tensor] = [*commands, *tensors]
        self.matches = partial(_matches, commands, tensors)
        self.is_filtering = self.has_chosen = False
        columns = [Column("Name", _title), Column("", _remark, width="Ctrl+Shift+Tab", numeric=True, colour=muted)]
        self.table = RecordTable("Matches", columns, worker)
        self.table.horizontalHeader().hide()
        self.table.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.table.on_shown = self._on_shown
        self.table.clicked.connect(self._choose)
        self.box = QLineEdit(placeholderText="A command, or part of a tensor's name")
        self.box.setAccessibleName("Find")
        self.box.addAction(icons.icon("search"), QLineEdit.ActionPosition.LeadingPosition)
        self.box.textChanged.connect(self._filter)
        self.box.returnPressed.connect(self._choose)
        self.note = Label(role="muted")
        self.setLayout(column(self.box, self.table, self.note, margins=(12, 12, 12, 8), spacing=8, grow=self.table))
        self.resize(640, 440)
        self._filter("")

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in _ROW_KEYS:
            self.table.keyPressEvent(event)
        else:
            super().keyPressEvent(event)

    def done(self, result: int) -> None:
        self.worker.forget(self)
        super().done(result)

    def _filter(self, query: str) -> None:
        self.is_filtering = True
        self.table.present(self.entries, partial(self.matches, query))

    def _on_shown(self, error: str | None) -> None:
        self.is_filtering = False
        self.table.selectRow(0)
        self.note.setText(error or ("Enter chooses, and Esc closes." if self.table.source.rows else "Nothing fits."))
        if self.has_chosen and not error:
            self._choose()
        self.has_chosen = False

    def _choose(self) -> None:
        if self.is_filtering:  # Enter came before the matches for what was typed.
            self.has_chosen = True
        elif entry := self.table.current():
            self.accept()
            if isinstance(entry, Command):
                entry.run()
            else:
                self.reveal(entry.name)
