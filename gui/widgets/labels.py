"""Labels, tooltips and the clipboard. Text from a file is shown as plain text in all of them, never as markup."""

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QGuiApplication, QPainter, QPaintEvent
from PySide6.QtWidgets import QLabel, QSizePolicy

from tensorloupe.engine.api.text import printable, printable_lines, shorten


def cell_text(text: str) -> str:
    """Return a text as one printable line that is short enough for a table cell or a menu."""
    return printable(shorten(text, 500))


def capitalised(text: str) -> str:
    """Return a text with a capital first letter. Unlike `str.capitalize`, this leaves the other letters alone."""
    return text[:1].upper() + text[1:]


def tooltip(text: str) -> str:
    """Return markup that shows a text literally. Given the text itself, Qt would guess whether it is markup."""
    escaped = printable_lines(shorten(text, 2000)).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return f"<p style='white-space: pre-wrap'>{escaped}</p>"


def copy_text(text: str) -> None:
    QGuiApplication.clipboard().setText(text)


class Label(QLabel):
    """A plain-text label. Its `role`, such as `muted` or `headline`, selects a rule of the style sheet."""

    def __init__(self, text: str = "", role: str = "", wrap: bool = False) -> None:
        super().__init__(textFormat=Qt.TextFormat.PlainText, wordWrap=wrap)
        self.setProperty("role", role)
        self.setText(text)
        if wrap:
            self.setMinimumWidth(1)  # One long word must not widen the window.
            self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)

    def setText(self, text: str) -> None:
        super().setText(printable_lines(shorten(text, 2000)))


class ElidedLabel(Label):
    """A label of one line that is elided when there is no room. Its tooltip has the whole text."""

    def __init__(self, role: str = "", elide: Qt.TextElideMode = Qt.TextElideMode.ElideRight) -> None:
        super().__init__("", role)
        self.elide = elide
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)

    def setText(self, text: str) -> None:
        super().setText(printable(text))
        self.setToolTip(tooltip(text) if text else "")

    def minimumSizeHint(self) -> QSize:
        return QSize(0, super().minimumSizeHint().height())

    def elided(self, width: int) -> str:
        return self.fontMetrics().elidedText(self.text(), self.elide, width)

    def paintEvent(self, event: QPaintEvent) -> None:
        area = self.contentsRect()
        with QPainter(self) as painter:
            painter.drawText(area, self.alignment(), self.elided(area.width()))
