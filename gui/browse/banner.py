"""The line that answers first: is it safe, and what is it?"""

from collections.abc import Callable

from PySide6.QtCore import QSize
from PySide6.QtGui import QColor

from tensorloupe.engine.api.text import plural
from tensorloupe.gui.document import Document
from tensorloupe.gui.widgets import icons, theme
from tensorloupe.gui.widgets.controls import button
from tensorloupe.gui.widgets.labels import ElidedLabel
from tensorloupe.gui.widgets.layouts import Panel, column, row
from tensorloupe.gui.widgets.styling import restyle


class Banner(Panel):
    def __init__(
        self, show_safety: Callable[[], None], export: Callable[[], None], export_weights_only: Callable[[], None]
    ) -> None:
        super().__init__("banner")
        self.document: Document | None = None
        self.verdict = button("", show_safety)
        self.verdict.setIconSize(QSize(20, 20))
        self.verdict.setToolTip("Show why")
        self.title, self.facts = ElidedLabel("headline"), ElidedLabel("muted")
        self.export = button("Export…", lambda: (export_weights_only if self._is_suspect() else export)())
        words = column(self.title, self.facts, spacing=2)
        self.setLayout(row(self.verdict, words, self.export, margins=(12, 10, 12, 10), spacing=14, grow=words))
        theme.current.changed.connect(self.redraw)

    def present(self, document: Document | None) -> None:
        self.document = document
        self.redraw()

    def _is_suspect(self) -> bool:
        entry = self.document.entry if self.document else None
        return entry is not None and entry.verdict in ("dangerous", "unverified")

    def redraw(self) -> None:
        document = self.document
        entry, error = (document.entry, document.error) if document else (None, None)
        level = entry.verdict if entry else None
        self.verdict.setVisible(document is not None)
        self.verdict.setText(f" {level.capitalize()}" if level else " Not scanned" if error else " Scanning…")
        self.verdict.setIcon(icons.pixmap(level or "pending", 20, level or "muted"))
        tint = theme.colour(level or "muted", 0.13).name(QColor.NameFormat.HexArgb)
        self.verdict.setStyleSheet(
            f"QPushButton {{ color: {theme.code(level or 'muted')}; background: {tint}; font-weight: 600;"
            "font-size: 11pt; padding: 8px 14px 8px 10px; border-radius: 9px; }"
            "QPushButton:!focus { border-color: transparent; }"
        )
        self.export.setVisible(bool(document and document.tensors))
        self.export.setText("Export weights only…" if self._is_suspect() else "Export…")
        title, facts = _words(document) if document else ("Choose a model on the left", "")
        self.title.setText(title)
        self.facts.setText(facts)
        restyle(self.facts, role="error" if error else "muted")


def _words(document: Document) -> tuple[str, str]:
    entry = document.entry
    if not (entry and entry.counts):
        return document.name, str(document.error or "Reading…")
    from tensorloupe.engine.api.library import headline

    title, *facts = headline(entry.identity, entry.counts)
    problems = [plural(len(entry.problems), "problem")] if entry.problems else []
    known = entry.identity.kind != "unknown"
    return title if known else document.name, "  ·  ".join(
        (*problems, *facts, entry.format or "", *[document.name] * known)
    )
