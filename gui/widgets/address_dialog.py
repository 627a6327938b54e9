"""The dialog that asks for the address of a model."""

from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QLineEdit, QWidget

from tensorloupe.engine.api.core import Location, TensorloupeError
from tensorloupe.gui.widgets.controls import button
from tensorloupe.gui.widgets.labels import Label
from tensorloupe.gui.widgets.layouts import STRETCH, column, row
from tensorloupe.gui.widgets.styling import restyle

_PROMISE = "Only headers are fetched to list and scan it, and a tensor's bytes when you look at that tensor."


class AddressDialog(QDialog):
    """Takes `owner/name`, a page of the Hub or a URL, and passes its location to `use`."""

    def __init__(self, parent: QWidget, use: Callable[[Location], None]) -> None:
        super().__init__(parent)
        self.use = use
        self.setWindowTitle("Open Address")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.address = QLineEdit(placeholderText="openai-community/gpt2")
        self.address.setAccessibleName("Address")
        self.address.setMinimumWidth(580)
        self.note = Label(_PROMISE, "muted", wrap=True)
        confirm = button("Open", self._try, "primary")
        buttons = row(STRETCH, button("Cancel", self.reject), confirm, margins=(0, 8, 0, 0))
        prompt = Label("A model's name or page on the Hugging Face Hub, or the URL of a file")
        self.setLayout(column(prompt, self.address, self.note, buttons, margins=20, spacing=10))
        confirm.setDefault(True)

    def _try(self) -> None:
        from tensorloupe.engine.api.addresses import parse_typed

        try:
            location = parse_typed(self.address.text())
        except TensorloupeError as error:
            self.note.setText(str(error))
            restyle(self.note, role="error")
            return
        self.accept()
        self.use(location)
