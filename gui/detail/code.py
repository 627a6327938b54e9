"""The tab for the source code and other texts inside a model. They are only ever shown."""

from collections.abc import Mapping
from functools import partial
from itertools import islice

from PySide6.QtWidgets import QPlainTextEdit

from tensorloupe.engine.api.core import Text, TextsSection
from tensorloupe.engine.api.text import printable_lines, size_text
from tensorloupe.gui.detail.view import View
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets import theme
from tensorloupe.gui.widgets.controls import combo_box
from tensorloupe.gui.widgets.labels import cell_text
from tensorloupe.gui.widgets.layouts import column, row

MOST_TEXTS = 5000
MOST_BYTES = 200_000
LONGEST_LINE = 2000  # Qt lays out one endless line slowly.


def _read_for_display(text: Text) -> str:
    """Return the start of a text in printable characters, with its long lines broken."""
    lines = []
    for line in printable_lines(text.read(MOST_BYTES)).split("\n"):
        pieces = [line[start : start + LONGEST_LINE] for start in range(0, len(line), LONGEST_LINE)]
        lines.append("\n".join(pieces))
    if text.size > MOST_BYTES:
        lines.append(f"… and {size_text(text.size - MOST_BYTES)} more")
    return "\n".join(lines)


class CodeView(View[TextsSection]):
    """Shows the text that is chosen in a combo box."""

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

    def present(self, subject: TextsSection) -> None:
        if self.texts is not subject.texts:
            self.texts = subject.texts
            self.names.clear()
            self.names.addItems([cell_text(name) for name in islice(self.texts, MOST_TEXTS)])
        self._load()

    def _load(self) -> None:
        if self.names.currentIndex() < 0:
            return
        text = list(self.texts.values())[self.names.currentIndex()]
        show = self.text.setPlainText
        self.channel.submit(partial(_read_for_display, text), show, lambda error: show(str(error)))
