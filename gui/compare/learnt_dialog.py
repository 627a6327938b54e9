"""The dialog that shows a recipe learnt from the two sides of a comparison."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QPlainTextEdit, QWidget

from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets import saving, theme
from tensorloupe.gui.widgets.controls import button
from tensorloupe.gui.widgets.labels import Label, copy_text
from tensorloupe.gui.widgets.layouts import STRETCH, column, row


class LearntDialog(QDialog):
    """Shows a recipe's text, to read, copy or save. It is accepted if the user wants to export with the recipe."""

    def __init__(self, summary: str, recipe_text: str, parent: QWidget, worker: Worker) -> None:
        super().__init__(parent)
        self.setWindowTitle("Learnt Recipe")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.summary = Label(summary, "title", wrap=True)
        self.text = QPlainTextEdit(recipe_text, readOnly=True)
        self.text.setAccessibleName("Recipe")
        self.text.setTabChangesFocus(True)
        self.text.setFont(theme.monospace())

        def save() -> None:
            saving.ask_and_save(self, worker, "learnt.toml", "Recipe (*.toml)", lambda _: [recipe_text.encode()])

        self.save = button("Save…", save)
        self.export = button("Export with This…", self.accept, "primary")
        copy = button("Copy", lambda: copy_text(recipe_text))
        buttons = row(copy, self.save, STRETCH, button("Close", self.close), self.export)
        self.setLayout(column(self.summary, self.text, buttons, margins=(16, 14, 16, 14), spacing=10, grow=self.text))
        self.export.setDefault(True)
        self.resize(980, 620)
