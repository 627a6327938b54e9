"""The metadata of an export: entries can be changed or added, or all left out for sharing."""

from collections.abc import Mapping
from typing import Any

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QCheckBox, QTableWidget, QTableWidgetItem

from tensorloupe.engine.api.core import TensorloupeError
from tensorloupe.gui.widgets.labels import Label, cell_text
from tensorloupe.gui.widgets.layouts import Panel, column

MOST = 300


class MetadataPane(Panel):
    changed = Signal()

    def __init__(self, metadata: Mapping[str, Any]) -> None:
        super().__init__()
        self.keys = list(metadata)[:MOST]
        self.shown = [cell_text(str(metadata[key])) for key in self.keys]
        self.strip = QCheckBox("Leave out the source's metadata, for sharing")
        self.table = QTableWidget(len(self.keys) + 1, 2)
        self.table.setAccessibleName("Metadata")
        self.table.setHorizontalHeaderLabels(["Key", "Value"])
        self.table.horizontalHeader().setStretchLastSection(True)
        self.table.setColumnWidth(0, 170)
        self.table.verticalHeader().hide()
        self.table.setWordWrap(False)
        self.table.setTabKeyNavigation(False)
        for number, (key, value) in enumerate(zip(self.keys, self.shown, strict=True)):
            self.table.setItem(number, 0, label := QTableWidgetItem(cell_text(key)))
            self.table.setItem(number, 1, text := QTableWidgetItem(value))
            label.setFlags(Qt.ItemFlag.ItemIsEnabled)
            if value != str(metadata[key]):  # editing a shortened form would lose the rest
                text.setFlags(Qt.ItemFlag.NoItemFlags)
        self.table.itemChanged.connect(self._on_edit)
        self.strip.toggled.connect(self._on_edit)
        hint = Label("Double-click to change a value; use the last row to add one.", "muted", wrap=True)
        self.setLayout(column(self.strip, hint, self.table, margins=12, spacing=8, grow=self.table))

    def options(self) -> dict[str, Any]:
        """Return the fields of a `Conversion` that this tab sets."""
        cells = [(self._text(number, 0), self._text(number, 1)) for number in range(self.table.rowCount())]
        known = len(self.keys)
        changed = {key: new for key, old, (_, new) in zip(self.keys, self.shown, cells, strict=False) if new != old}
        stripped = self.strip.isChecked()
        return {
            "metadata": ({} if stripped else changed) | {key: value for key, value in cells[known:] if key},
            "strip_metadata": stripped,
        }

    def mistake(self) -> TensorloupeError | None:
        """Return the error for a row that is shown and could not be written, if there is one."""
        seen = set()
        for number in range(self.table.rowCount()):
            key, value = self._text(number, 0), self.table.item(number, 1)
            if self.table.isRowHidden(number) or (value and not value.flags()):
                continue  # A row that is stripped or read-only may be replaced by an added one.
            if key in seen:
                return TensorloupeError(f"The metadata key {key} is listed twice.", "Clear one under Metadata.")
            if key:
                seen.add(key)
            elif number >= len(self.keys) and value and value.text():
                return TensorloupeError("A metadata value has no key.", "Type its key under Metadata, or clear it.")
        return None

    def _text(self, row: int, column: int) -> str:
        return item.text() if (item := self.table.item(row, column)) else ""

    def _on_edit(self) -> None:
        for number in range(len(self.keys)):
            self.table.setRowHidden(number, self.strip.isChecked())
        if self._text(self.table.rowCount() - 1, 0):
            self.table.insertRow(self.table.rowCount())
        self.changed.emit()
