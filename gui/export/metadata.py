"""The Metadata tab of an export: entries can be changed or added, or all left out for sharing."""

from collections.abc import Collection, Mapping
from itertools import islice
from typing import Any

from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtWidgets import QCheckBox, QTableWidget, QTableWidgetItem

from tensorloupe.engine.api.core import TensorloupeError
from tensorloupe.engine.api.text import some
from tensorloupe.gui.widgets.labels import Label, cell_text, tooltip
from tensorloupe.gui.widgets.layouts import Panel, column

MOST_ROWS = 300
KEY_COLUMN, VALUE_COLUMN = range(2)


class MetadataPane(Panel):
    """A table of the source's entries, then those that the user has added, then an empty row to add one more."""

    changed = Signal()

    def __init__(self, metadata: Mapping[str, Any], settings: Collection[str]) -> None:
        super().__init__()
        # This holds the source's values as the table first shows them.
        self.original: dict[str, str] = {}
        self.strip = QCheckBox("Leave out the source's metadata, for sharing")
        self.keep_settings = QCheckBox("Keep the settings that were saved with the weights")
        self.keep_settings.setToolTip(tooltip(some(settings, 20)))
        self.keep_settings.toggled.connect(self.changed)
        self.table = QTableWidget(1, 2)
        self.table.setAccessibleName("Metadata")
        self.table.setHorizontalHeaderLabels(["Key", "Value"])
        self.table.horizontalHeader().setStretchLastSection(True)
        self.table.setColumnWidth(KEY_COLUMN, 170)
        self.table.verticalHeader().hide()
        self.table.setWordWrap(False)
        self.table.setTabKeyNavigation(False)
        self.present(metadata)
        self.table.itemChanged.connect(self._on_edit)
        self.strip.toggled.connect(self._on_edit)
        hint = Label("Double-click to change a value; use the last row to add one.", "muted", wrap=True)
        self.setLayout(column(self.strip, self.keep_settings, hint, self.table, margins=12, spacing=8, grow=self.table))
        self.keep_settings.setVisible(bool(settings))

    def present(self, metadata: Mapping[str, Any]) -> None:
        """Show the source's entries in place of any earlier ones, without emitting `changed`."""
        model = self.table.model()
        with QSignalBlocker(self.table):
            model.removeRows(0, len(self.original))
            self.original = {key: cell_text(str(metadata[key])) for key in islice(metadata, MOST_ROWS)}
            model.insertRows(0, len(self.original))
            for row, (key, shown) in enumerate(self.original.items()):
                key_item, value_item = QTableWidgetItem(cell_text(key)), QTableWidgetItem(shown)
                key_item.setFlags(Qt.ItemFlag.ItemIsEnabled)
                if shown != str(metadata[key]):  # Editing a shortened value would lose the rest of it.
                    value_item.setFlags(Qt.ItemFlag.NoItemFlags)
                self.table.setItem(row, KEY_COLUMN, key_item)
                self.table.setItem(row, VALUE_COLUMN, value_item)
                self.table.setRowHidden(row, self.strip.isChecked())

    def options(self) -> dict[str, Any]:
        """Return the fields of a `Conversion` that this tab sets."""
        entries = {}
        if not self.strip.isChecked():
            for row, (key, original) in enumerate(self.original.items()):
                if self._text(row, VALUE_COLUMN) != original:
                    entries[key] = self._text(row, VALUE_COLUMN)
        for row in range(len(self.original), self.table.rowCount()):
            if key := self._text(row, KEY_COLUMN):
                entries[key] = self._text(row, VALUE_COLUMN)
        return {
            "metadata": entries,
            "strip_metadata": self.strip.isChecked(),
            "keep_settings": self.keep_settings.isChecked(),
        }

    def mistake(self) -> TensorloupeError | None:
        """Return the error for a row that is shown and could not be written, if there is one."""
        seen = set()
        for row in range(self.table.rowCount()):
            key, value_item = self._text(row, KEY_COLUMN), self.table.item(row, VALUE_COLUMN)
            is_read_only = value_item is not None and not value_item.flags()
            if self.table.isRowHidden(row) or is_read_only:
                continue  # A row that is stripped or read-only may be replaced by an added one.
            if key in seen:
                return TensorloupeError(f"The metadata key {key} is listed twice.", "Clear one under Metadata.")
            if key:
                seen.add(key)
            elif row >= len(self.original) and self._text(row, VALUE_COLUMN):
                return TensorloupeError("A metadata value has no key.", "Type its key under Metadata, or clear it.")
        return None

    def _text(self, row: int, column: int) -> str:
        item = self.table.item(row, column)
        return item.text() if item else ""

    def _on_edit(self) -> None:
        for row in range(len(self.original)):
            self.table.setRowHidden(row, self.strip.isChecked())
        if self._text(self.table.rowCount() - 1, KEY_COLUMN):
            self.table.insertRow(self.table.rowCount())
        self.changed.emit()
