"""The Config tab of an export: the config that makes a bare state dict loadable, and the values that it still needs."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtWidgets import QCheckBox, QFileDialog, QGridLayout, QLineEdit, QScrollArea, QWidget

from tensorloupe.engine.api.export import Setting, Status, parse_value, value_text
from tensorloupe.gui.widgets import dialogs
from tensorloupe.gui.widgets.controls import button, combo_box, widen_for
from tensorloupe.gui.widgets.labels import ElidedLabel, Label, cell_text, tooltip
from tensorloupe.gui.widgets.layouts import STRETCH, Panel, column, row
from tensorloupe.gui.widgets.styling import restyle

_HEADINGS: dict[Status, str] = {
    "needed": "Needed: no shape shows these",
    "assumed": "Settings that can change the outputs",
    "given": "From that config",
    "shown": "Shown by the tensors",
}
_ABOUT = "A folder export then has a config.json, so that transformers loads it with from_pretrained."
_BORROW = "Use the config of the model it came from…"


class ConfigPane(QScrollArea):
    """Chooses an architecture, and has a box for each setting of its config that no shape shows."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__(widgetResizable=True)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.architecture = combo_box("Architecture")
        self.architecture.addItem("Recover no config", None)
        self.architecture.currentIndexChanged.connect(self._start_over)
        self.borrowed_path: str | None = None
        self.borrow = button(_BORROW, self._toggle_borrowing, "link")
        self.accept = QCheckBox("The defaults below are right where I type nothing")
        self.accept.toggled.connect(self.changed)
        self.boxes: dict[str, QLineEdit] = {}  # These outlive the rows, so that typing is never interrupted.
        self.statuses: dict[str, Status] = {}  # The heading that each field stands under.
        self.shown: Sequence[Setting] = ()
        self.labels: list[QWidget] = []
        self.grid = QGridLayout()
        self.grid.setVerticalSpacing(4)
        self.grid.setColumnStretch(0, 1)
        head = (self.architecture, Label(_ABOUT, "muted", wrap=True), row(self.borrow, STRETCH), self.accept)
        self.setWidget(Panel("content", column(*head, self.grid, STRETCH, margins=(16, 14, 16, 12), spacing=7)))
        self.accept.hide()

    def offer(self, fitting: Sequence[str], others: Sequence[str]) -> None:
        """Fill the menu: first the architectures that fit the model, then the rest. This does not emit `changed`."""
        with QSignalBlocker(self.architecture):
            for group in filter(None, (fitting, others)):
                self.architecture.insertSeparator(self.architecture.count())
                for name in group:
                    self.architecture.addItem(name.rpartition("/")[2], name)

    def choose(self, architecture: str) -> None:
        self.architecture.setCurrentIndex(max(0, self.architecture.findData(architecture)))

    def options(self) -> dict[str, Any]:
        """Return the fields of a `Conversion` that this tab sets, but for the `overrides`."""
        return {
            "architecture": self.architecture.currentData(),
            "config_from": self.borrowed_path,
            "assume_defaults": self.accept.isChecked(),
        }

    def overrides(self) -> dict[str, Any]:
        return {name: parse_value(box.text()) for name, box in self.boxes.items() if box.text().strip()}

    def present(self, settings: Sequence[Setting]) -> None:
        """Show the settings, each under the heading that it first had."""
        if settings == self.shown:
            return
        self.shown = settings
        self._clear_rows()
        for setting in settings:
            if setting.name not in self.overrides():
                self.statuses[setting.name] = setting.status
        for status, heading in _HEADINGS.items():
            group = [each for each in settings if self.statuses.get(each.name, each.status) == status]
            if group:
                caption = Label(heading.upper(), "caption")
                caption.setContentsMargins(0, 10, 0, 2)
                self._add_across(caption)
            for setting in group:
                self._add_row(setting)
        self.accept.setVisible("assumed" in self.statuses.values() and not self.borrowed_path)

    def _add_row(self, setting: Setting) -> None:
        line = self.grid.rowCount()
        name = ElidedLabel(elide=Qt.TextElideMode.ElideLeft)
        name.setText(setting.name)
        name.setToolTip(tooltip(f"{setting.name}: {setting.origin}"))
        self.labels.append(name)
        self.grid.addWidget(name, line, 0)
        if setting.status == "shown":
            value = Label(value_text(setting.value), "muted")
            value.setContentsMargins(9, 0, 0, 0)
            self.labels.append(value)
            self.grid.addWidget(value, line, 1)
            return
        box = self._box(setting.name)
        if not box.text().strip():
            box.setPlaceholderText("" if setting.status == "needed" else cell_text(value_text(setting.value) or "null"))
        widen_for(box, box.placeholderText())
        restyle(box, invalid=setting.status == "needed")
        self.grid.addWidget(box, line, 1)
        box.show()
        if setting.choices:
            texts = [value_text(choice) for choice in setting.choices]
            choices = [button(text, partial(box.setText, text), "link") for text in texts]
            self._add_across(Panel("content", row(STRETCH, Label("Likely:", "muted"), *choices, spacing=0)))

    def _add_across(self, widget: QWidget) -> None:
        self.labels.append(widget)
        self.grid.addWidget(widget, self.grid.rowCount(), 0, 1, 2)

    def _box(self, name: str) -> QLineEdit:
        if name not in self.boxes:
            box = self.boxes[name] = QLineEdit()
            box.setFixedWidth(130)
            box.setAccessibleName(name)
            box.textChanged.connect(self.changed)
        return self.boxes[name]

    def _clear_rows(self) -> None:
        for label in self.labels:
            label.hide()
            label.deleteLater()
        self.labels.clear()
        editable = {setting.name for setting in self.shown if setting.status != "shown"}
        for name, box in self.boxes.items():
            self.grid.removeWidget(box)
            if name not in editable:
                box.hide()

    def _start_over(self) -> None:
        """Forget what was typed and accepted, which was about other settings."""
        self.present(())
        for box in self.boxes.values():
            box.deleteLater()
        self.boxes.clear()
        self.statuses.clear()
        with QSignalBlocker(self.accept):
            self.accept.setChecked(False)
        self.accept.hide()
        self.changed.emit()

    def _toggle_borrowing(self) -> None:
        if self.borrowed_path:
            self.borrow_from(None)
        else:
            self.ask_for_config()

    def ask_for_config(self) -> None:
        name, _ = QFileDialog.getOpenFileName(self, "Choose a Config", dialogs.last_folder(), "Configs (*.json)")
        if name:
            self.borrow_from(Path(name))

    def borrow_from(self, path: Path | None) -> None:
        """Take whatever no shape shows from the config at a path, or with None stop doing so."""
        self.borrowed_path = str(path) if path else None
        self.borrow.setText(cell_text(f"Stop using {path.parent.name}/{path.name}") if path else _BORROW)
        self._start_over()
