"""What both workspaces have: two models to choose, a number to set, a table with its details, and Save."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from PySide6.QtCore import QSignalBlocker
from PySide6.QtWidgets import QDoubleSpinBox

from tensorloupe.engine.api.core import TensorloupeError
from tensorloupe.gui.compare.frame import PairWorkspace
from tensorloupe.gui.services.worker import Stopped
from tensorloupe.gui.widgets.controls import button
from tensorloupe.gui.widgets.labels import Label
from tensorloupe.gui.widgets.layouts import Panel, column, row
from tensorloupe.gui.widgets.number_slider import NumberSlider
from tensorloupe.gui.widgets.records import Column
from tensorloupe.gui.widgets.styling import restyle
from tensorloupe.gui.widgets.word_filter import with_words
from tensorloupe.gui.workspace import Shell


class AdapterFrame(PairWorkspace):
    """A subclass implements `load`, `show_details`, `own_result` and `export`."""

    def __init__(self, shell: Shell, names: tuple[str, str], number: NumberSlider) -> None:
        """`names` are those of the two models."""
        super().__init__(shell, names, "Modules", "attention")
        self.first_label, self.second_label = (Label(name, "title") for name in names)
        self.number = number
        self.scrolled: int | None = None  # The table returns to this position once its new rows have arrived.
        self.sentence, self.remark = Label(role="headline", wrap=True), Label(role="muted", wrap=True)
        self.alpha = QDoubleSpinBox(prefix="Alpha ", maximum=100_000)
        self.alpha.setSpecialValueText("Type the alpha")
        self.alpha.setKeyboardTracking(False)
        self.alpha.setAccessibleName("Alpha")
        self.save_button = button("Save…", shell.export_in_view, "primary")
        self._lay_out()
        self._connect()
        self.alpha.hide()
        self.setFocusProxy(number.slider)

    def _lay_out(self) -> None:
        texts = column(self.sentence, self.remark, spacing=2)
        self.top = row(texts, self.alpha, self.save_button, spacing=8, grow=texts)
        controls = self.first_label, self.first, self.second_label, self.second, self.number
        choices = row(*controls, spacing=10)
        for control in (self.first, self.second, self.number):
            choices.setStretchFactor(control, 1)
        head = Panel("bar", column(self.top, choices, margins=(16, 12, 14, 12), spacing=10))
        body = self.body(760)
        self.setLayout(column(head, body, grow=body))

    def _connect(self) -> None:
        for picker in (self.first, self.second):
            picker.picked.connect(self.start_again)
        self.alpha.valueChanged.connect(lambda: self.load())
        self.filter.textChanged.connect(lambda: self.show_rows(self.table.source.columns, self.table.records))
        self.table.selectionModel().currentRowChanged.connect(lambda: self.show_details())
        self.table.on_shown = self._on_shown

    def load(self) -> None:
        """Start working on the chosen models, or say which is still missing."""
        raise NotImplementedError

    def show_details(self) -> None:
        """Show the current row in the detail pane or, without one, the whole result."""
        raise NotImplementedError

    def start_again(self) -> None:
        """Load models that have just been chosen. An alpha that was typed belonged to the earlier ones."""
        with QSignalBlocker(self.alpha):
            self.alpha.setValue(0)
        self.alpha.hide()
        self.reload()

    def reload(self) -> None:
        self.files.watch(self.paths())
        self.load()

    def typed_alpha(self) -> float | None:
        return self.alpha.value() or None

    def say(self, sentence: str, remark: str = "", role: str = "muted", can_save: bool = False) -> None:
        self.sentence.setText(sentence)
        self.remark.setText(remark)
        restyle(self.remark, role=role)
        self.save_button.setEnabled(can_save)
        self.number.setEnabled(can_save)

    def fail(self, sentence: str, error: TensorloupeError) -> None:
        """Show an error, and the box for alpha if that is what it asks for."""
        self.say("Cancelled" if isinstance(error, Stopped) else sentence, error.remedy)
        self.detail.present(None)
        self.detail.say(str(error))
        if any((option.value or "").startswith("alpha=") for option in error.options):
            self.alpha.show()
            self.alpha.setFocus()

    def show_rows(self, columns: Sequence[Column[Any]], rows: Sequence[Any]) -> None:
        """Fill the table with the rows whose first column matches the filter. The selection stays if it can."""
        is_same_list = bool(rows) and len(rows) == len(self.table.records)
        current = self.table.current_number() if self.table.wanted is None else self.table.wanted
        if is_same_list and self.table.model().rowCount():
            self.scrolled = self.table.verticalScrollBar().value()
        if columns is not self.table.source.columns:
            self.table.source.show((), ())  # The new columns cannot show the old rows.
            self.table.set_columns(columns)
        text = self.filter.text()
        self.table.present(
            rows, partial(with_words, range(len(rows)), text, lambda number: columns[0].text(rows[number]))
        )
        if is_same_list and current is not None:
            self.table.wanted = current
            self.table.refresh()

    def _on_shown(self, error: str | None) -> None:
        if self.scrolled is not None:
            self.table.updateGeometries()
            self.table.verticalScrollBar().setValue(self.scrolled)
            self.scrolled = None
        restyle(self.filter, invalid=bool(error))
        self.show_count(self.table.count("row") if self.table.records else "")
        if self.table.records:
            self.show_details()
