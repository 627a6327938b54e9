"""A recipe that was learnt from the two sides of a comparison, to read and to save."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QPlainTextEdit, QWidget

from tensorloupe.engine.api.learning import Learnt
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets import saving, theme
from tensorloupe.gui.widgets.controls import button
from tensorloupe.gui.widgets.labels import Label, copy_text
from tensorloupe.gui.widgets.layouts import STRETCH, column, row


class LearntDialog(QDialog):
    def __init__(self, learnt: Learnt, parent: QWidget, worker: Worker) -> None:
        super().__init__(parent)
        self.setWindowTitle("Learnt Recipe")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.summary = Label(learnt.summary, "title", wrap=True)
        self.text = QPlainTextEdit(learnt.text, readOnly=True)
        self.text.setAccessibleName("Recipe")
        self.text.setTabChangesFocus(True)
        self.text.setFont(theme.monospace())
        self.text.setLineWrapMode(QPlainTextEdit.LineWrapMode.NoWrap)

        def save() -> None:
            saving.ask_and_save(self, worker, "learnt.toml", "Recipe (*.toml)", lambda _: [learnt.text.encode()])

        self.save = button("Save…", save, "primary")
        buttons = row(button("Copy", lambda: copy_text(learnt.text)), STRETCH, button("Close", self.close), self.save)
        self.setLayout(column(self.summary, self.text, buttons, margins=(16, 14, 16, 14), spacing=10, grow=self.text))
        self.save.setDefault(True)
        self.resize(980, 620)
