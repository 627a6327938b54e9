"""The line above the table that answers first: is the model safe, and what is it?"""

from collections.abc import Callable

from PySide6.QtCore import QSize
from PySide6.QtGui import QColor

from tensorloupe.engine.api.text import plural, shorten
from tensorloupe.gui.document import Document
from tensorloupe.gui.widgets import icons, theme
from tensorloupe.gui.widgets.controls import button
from tensorloupe.gui.widgets.labels import ElidedLabel, Label, capitalised
from tensorloupe.gui.widgets.layouts import Panel, column, row
from tensorloupe.gui.workspace import Shell


class Banner(Panel):
    """A model's verdict, its title and main facts, and the Export button."""

    def __init__(self, shell: Shell, show_safety: Callable[[], None]) -> None:
        super().__init__("banner")
        self.document: Document | None = None
        self.verdict = button("", show_safety)
        self.verdict.setIconSize(QSize(20, 20))
        self.verdict.setToolTip("Show why")
        self.title = ElidedLabel("headline")
        self.facts = ElidedLabel("muted")
        self.fault = Label(role="error", wrap=True)
        self.export = button("Export…", shell.export)
        texts = column(self.title, self.facts, self.fault, spacing=2)
        self.setLayout(row(self.verdict, texts, self.export, margins=(12, 10, 12, 10), spacing=14, grow=texts))
        theme.current.changed.connect(self.redraw)

    def present(self, document: Document | None) -> None:
        self.document = document
        self.redraw()

    def redraw(self) -> None:
        document = self.document
        self.verdict.setVisible(document is not None)
        self.export.setVisible(bool(document and document.tensors))
        self.export.setText("Export weights only…" if document and document.is_suspect else "Export…")
        title, facts = "Choose a model on the left", ""
        if document:
            self._draw_verdict(document)
            title, facts = _title_and_facts(document)
        self.title.setText(title)
        has_failed = bool(document and document.error)
        self.facts.setText(facts)
        self.fault.setText(shorten(facts, 400) if has_failed else "")
        self.facts.setVisible(not has_failed)
        self.fault.setVisible(has_failed)

    def _draw_verdict(self, document: Document) -> None:
        if document.entry:
            level = document.entry.verdict
            text, icon, colour = level.capitalize(), str(level), str(level)
        else:
            text = "Not scanned" if document.error else "Scanning…"
            icon, colour = "pending", "muted"
        self.verdict.setText(f" {text}")
        self.verdict.setIcon(icons.pixmap(icon, 20, colour))
        tint = theme.colour(colour, 0.13).name(QColor.NameFormat.HexArgb)
        self.verdict.setStyleSheet(
            f"QPushButton {{ color: {theme.code(colour)}; background: {tint}; font-weight: 600;"
            "font-size: 11pt; padding: 8px 14px 8px 10px; border-radius: 9px; }"
            "QPushButton:!focus { border-color: transparent; }"
        )


def _title_and_facts(document: Document) -> tuple[str, str]:
    """Return the banner's two lines. A model that was not identified has its file's name as its title."""
    entry = document.entry
    if not (entry and entry.counts):
        error = document.error  # Its path would push its remedy out of view, and the detail pane has that.
        return document.name, capitalised(f"{error.cause} {error.remedy}") if error else "Reading…"
    from tensorloupe.engine.api.library import headline  # The worker imported this to make the entry.

    title, *facts = headline(entry.identity, entry.counts)
    if entry.problems:
        facts.insert(0, plural(len(entry.problems), "problem"))
    facts.append(entry.format or "")
    if entry.identity.kind == "unknown":
        title = document.name
    else:
        facts.append(document.name)
    return title, "  ·  ".join(facts)
