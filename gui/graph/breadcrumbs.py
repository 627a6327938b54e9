"""The line that says where the selection is: the model, then each frame around it."""

from collections.abc import Sequence
from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QPushButton, QSizePolicy, QWidget

from tensorloupe.engine.api.graph import Box
from tensorloupe.engine.api.text import printable, shorten
from tensorloupe.gui.widgets.controls import button
from tensorloupe.gui.widgets.layouts import STRETCH, row


def _title(box: Box) -> str:
    return f"›  {shorten(box.label or '…', 28)}" + (f" ({box.copy + 1})" if box.copy else "")


class Breadcrumbs(QWidget):
    """A button for each step of a path. Where they do not all fit, the outer frames are left out."""

    chosen = Signal(object)  # A box, or None for the model.

    def __init__(self, name: str) -> None:
        super().__init__()
        self.setAccessibleName("Breadcrumbs")
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.name = shorten(printable(name), 36)
        self.path: list[Box | None] = []
        self.buttons: list[QPushButton] = []  # These are kept for reuse, and the spare ones are hidden.
        self.row = row(STRETCH, spacing=0)
        self.setLayout(self.row)
        self.present(())

    def present(self, boxes: Sequence[Box]) -> None:
        self.path = [None, *boxes]
        while len(self.buttons) < len(self.path):
            crumb = button("", partial(self._choose, len(self.buttons)), "crumb")
            self.row.insertWidget(len(self.buttons), crumb)
            self.buttons.append(crumb)
        for crumb, box in zip(self.buttons, self.path, strict=False):
            crumb.setText((_title(box) if box else self.name).replace("&", "&&"))
        self._show_those_that_fit()

    def _choose(self, number: int) -> None:
        self.chosen.emit(self.path[number])

    def _show_those_that_fit(self) -> None:
        room = self.width() - self.buttons[0].sizeHint().width()
        for number, crumb in reversed(list(enumerate(self.buttons))[1:]):
            room -= crumb.sizeHint().width() if number < len(self.path) else 0
            crumb.setVisible(number < len(self.path) and room >= 0)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._show_those_that_fit()
