"""The source code and other texts inside a model. They are only ever shown."""

from collections.abc import Mapping

from PySide6.QtWidgets import QPlainTextEdit

from tensorloupe.engine.api.core import Text, TextsSection
from tensorloupe.engine.api.text import printable_lines, size_text
from tensorloupe.gui.detail.view import Subject, View
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets import theme
from tensorloupe.gui.widgets.controls import combo_box
from tensorloupe.gui.widgets.labels import cell_text
from tensorloupe.gui.widgets.layouts import column, row

LONGEST = 200_000
LINE = 2000  # Qt lays out one endless line slowly


class Code(View):
    def __init__(self, worker: Worker) -> None:
        super().__init__(worker, "view")
        self.texts: Mapping[str, Text] = {}
        self.names = combo_box("File")
        self.text = QPlainTextEdit(readOnly=True)
        self.text.setAccessibleName("Text")
        self.text.setFont(theme.monospace())
        self.text.document().setDocumentMargin(12)
        self.names.currentIndexChanged.connect(self._load)
        self.setLayout(column(row(self.names, margins=(12, 8, 12, 0)), self.text))

    def present(self, subject: Subject) -> None:
        assert isinstance(subject.section, TextsSection)
        if self.texts is not subject.section.texts:
            self.texts = subject.section.texts
            self.names.clear()
            self.names.addItems([cell_text(name) for name in list(self.texts)[:5000]])
        self._load()

    def _load(self) -> None:
        if self.names.currentIndex() < 0:
            return
        text = list(self.texts.values())[self.names.currentIndex()]

        def read() -> str:
            lines = printable_lines(text.read(LONGEST)).split("\n")
            pieces = (line[start : start + LINE] for line in lines for start in range(0, len(line) or 1, LINE))
            return "\n".join(pieces) + (f"\n… and {size_text(text.size - LONGEST)} more" if text.size > LONGEST else "")

        self.channel.submit(read, self.text.setPlainText, lambda error: self.text.setPlainText(str(error)))
