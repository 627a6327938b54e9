"""The Files tab of an export: which of the model's other files go with the weights, with a tick for each."""

from collections.abc import Sequence
from typing import Any

from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtWidgets import QCheckBox, QHeaderView, QTreeWidget, QTreeWidgetItem

from tensorloupe.engine.api.export import SideFile
from tensorloupe.engine.api.text import plural, size_text
from tensorloupe.gui.widgets import theme
from tensorloupe.gui.widgets.item_views import RIGHT, Role
from tensorloupe.gui.widgets.labels import Label, cell_text, tooltip
from tensorloupe.gui.widgets.layouts import Panel, column

MOST_ROWS = 400
NAME_COLUMN, SIZE_COLUMN = range(2)


class SideFilesPane(Panel):
    """The list of side files. In a batch the ticks cannot be changed, since each model has files of its own."""

    changed = Signal()

    def __init__(self, weights_only: bool, is_batch: bool) -> None:
        super().__init__()
        self.is_batch = is_batch
        self.files: Sequence[SideFile] = ()
        self.ticks: dict[str, bool] = {}  # The user's own choices, by file name.
        self.weights_only = QCheckBox("Weights only: carry no code")
        self.weights_only.setChecked(weights_only)
        self.weights_only.toggled.connect(self._on_weights_only)
        self.summary = Label(role="muted", wrap=True)
        self.tree = QTreeWidget(columnCount=2)
        self.tree.setRootIsDecorated(False)
        self.tree.setUniformRowHeights(True)
        self.tree.setHeaderHidden(True)
        self.tree.setAccessibleName("Side files")
        self.tree.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.tree.header().setStretchLastSection(False)
        self.tree.header().setSectionResizeMode(NAME_COLUMN, QHeaderView.ResizeMode.Stretch)
        self.tree.header().setSectionResizeMode(SIZE_COLUMN, QHeaderView.ResizeMode.ResizeToContents)
        self.tree.itemChanged.connect(self._on_tick)
        self.setLayout(column(self.weights_only, self.summary, self.tree, margins=12, spacing=8, grow=self.tree))

    def options(self) -> dict[str, Any]:
        """Return the fields of a `Conversion` that this tab sets."""
        return {
            "weights_only": self.weights_only.isChecked(),
            "carry": [name for name, is_ticked in self.ticks.items() if is_ticked],
            "leave": [name for name, is_ticked in self.ticks.items() if not is_ticked],
        }

    def leave(self, name: str) -> None:
        """Untick a file."""
        self.ticks[name] = False
        self.changed.emit()

    def present(self, files: Sequence[SideFile]) -> None:
        """Show what becomes of each file, grouped by the reason why it stays behind."""
        if files == self.files and self.summary.text():
            return
        self.files = files
        carried = sum(file.is_carried for file in files)
        if files:
            self.summary.setText(f"{plural(carried, 'file')} carried with the weights, {len(files) - carried:,} left.")
        else:
            self.summary.setText("This model has no other files.")
        groups: dict[str | None, list[SideFile]] = {None: []}
        for file in files[:MOST_ROWS]:
            groups.setdefault(file.reason, []).append(file)
        current = self.tree.currentItem()
        current_name = current.data(NAME_COLUMN, Role.UserRole) if current else None
        with QSignalBlocker(self.tree):
            self.tree.clear()
            for reason, members in groups.items():
                if members:
                    self._add_heading(f"Left behind: {reason}" if reason else "Carried")
                for file in members:
                    self._add_file(file, is_current=file.name == current_name)

    def _add_heading(self, text: str) -> None:
        item = QTreeWidgetItem(self.tree, [text])
        item.setFlags(Qt.ItemFlag.ItemIsEnabled)
        item.setFirstColumnSpanned(True)
        font = item.font(NAME_COLUMN)
        font.setBold(True)
        item.setFont(NAME_COLUMN, font)

    def _add_file(self, file: SideFile, is_current: bool) -> None:
        is_code = file.role == "code"
        size = "" if file.name.endswith("/") else size_text(file.size)
        item = QTreeWidgetItem(self.tree, [cell_text(file.name), f"code, {size}" if is_code else size])
        item.setData(NAME_COLUMN, Role.UserRole, file.name)
        item.setToolTip(NAME_COLUMN, tooltip(f"{file.name}\n{file.role.capitalize()}"))
        item.setCheckState(NAME_COLUMN, Qt.CheckState.Checked if file.is_carried else Qt.CheckState.Unchecked)
        item.setTextAlignment(SIZE_COLUMN, RIGHT)
        item.setForeground(SIZE_COLUMN, theme.colour("unverified" if is_code else "muted"))
        item.setDisabled(self.is_batch or not file.can_carry)
        if is_current:
            self.tree.setCurrentItem(item)

    def _on_tick(self, item: QTreeWidgetItem) -> None:
        name = item.data(NAME_COLUMN, Role.UserRole)
        if name in self.ticks:  # A second click goes back to the default.
            del self.ticks[name]
        else:
            self.ticks[name] = item.checkState(NAME_COLUMN) == Qt.CheckState.Checked
        self.files = ()  # The tick on screen no longer matches them, so the next preview must be drawn.
        self.changed.emit()

    def _on_weights_only(self) -> None:
        """Forget the ticks on code files, so that they follow the box."""
        for file in self.files:
            if file.role == "code":
                self.ticks.pop(file.name, None)
        self.changed.emit()
