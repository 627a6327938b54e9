"""The dialog in which some steps of a run are chosen to be averaged."""

from collections.abc import Sequence

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QListWidget, QListWidgetItem, QWidget

from tensorloupe.gui.widgets.controls import button
from tensorloupe.gui.widgets.labels import Label
from tensorloupe.gui.widgets.layouts import STRETCH, column, row

USUAL_COUNT = 3


class StepsDialog(QDialog):
    """A tick for each step. It starts with the last few before `first_finding`, or else the last few of all."""

    def __init__(self, parent: QWidget, steps: Sequence[int], first_finding: int | None) -> None:
        super().__init__(parent)
        self.setWindowTitle("Average Steps")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        ticked = [step for step in steps if first_finding is None or step < first_finding][-USUAL_COUNT:]
        self.list = QListWidget()
        self.list.setObjectName("editor")
        self.list.setAccessibleName("Steps")
        for step in steps:
            item = QListWidgetItem(f"Step {step:,}", self.list)
            item.setCheckState(Qt.CheckState.Checked if step in ticked else Qt.CheckState.Unchecked)
        self.go = button("Average", self.accept, "primary")
        self.list.itemChanged.connect(self._update_button)
        hint = Label("The ticked steps get equal shares. Export then previews the result.", "muted", wrap=True)
        self.setLayout(
            column(hint, self.list, row(STRETCH, button("Cancel", self.reject), self.go), margins=14, spacing=10)
        )
        self._update_button()

    def chosen(self) -> list[int]:
        """Return the positions of the ticked steps."""
        return [at for at in range(self.list.count()) if self.list.item(at).checkState() == Qt.CheckState.Checked]

    def _update_button(self) -> None:
        self.go.setEnabled(len(self.chosen()) > 1)
