"""Light and dark: one set of named colours each, from which the palette, style sheet, icons and plots are made."""

from functools import cache
from string import Template
from typing import Literal

from PySide6.QtCore import QObject, Qt, Signal
from PySide6.QtGui import QColor, QFont, QFontDatabase, QGuiApplication, QPalette
from PySide6.QtWidgets import QApplication

from tensorloupe import resources
from tensorloupe.gui.services import settings

Choice = Literal["system", "light", "dark"]

_COLOURS = {
    # name: (light, dark)
    "window": ("#f4f5f8", "#181a20"),
    "surface": ("#ffffff", "#20232b"),
    "stripe": ("#f9fafc", "#242730"),
    "raised": ("#ffffff", "#2b2f3a"),
    "hover": ("#e9ecf3", "#313644"),
    "border": ("#dcdfe7", "#353a47"),
    "text": ("#1c2029", "#e5e8ef"),
    "muted": ("#636b7d", "#98a0b3"),
    "faint": ("#b4bac8", "#596074"),
    "accent": ("#3f5fe0", "#7d98ff"),
    "on_accent": ("#ffffff", "#10131c"),
    "selection": ("#dde5ff", "#333f69"),
    "safe": ("#12793f", "#56d18d"),
    "unverified": ("#9a5c00", "#f2b950"),
    "dangerous": ("#c5262e", "#ff7d7d"),
    "unreadable": ("#7048b8", "#bba0f5"),
    "negative": ("#2166c8", "#58a6ff"),
    "positive": ("#d6452b", "#ff8a5c"),
    "most_negative": ("#0b2a66", "#d8ecff"),
    "zero": ("#f7f7f7", "#1b1d24"),
    "most_positive": ("#6b0d12", "#fff0d0"),
    "bad_value": ("#00a84f", "#3dff8f"),
}
_SERIES = (
    "3f5fe0 e0702b 1c9c6b cf3b5a 8a56d6 1597b8 b08a00 d150b0 6b7f1c 8c5a3c 5c6b8a 1c2029",
    "7d98ff ffa160 4fd6a0 ff7f9b c09aff 52cfee e8c84a f590dc aec956 d1a184 9fadcc e5e8ef",
)


class _Theme(QObject):
    changed = Signal()
    dark = False


current = _Theme()


def code(name: str) -> str:
    return _COLOURS[name][current.dark]


def colour(name: str, alpha: float = 1) -> QColor:
    result = QColor(code(name))
    result.setAlphaF(alpha)
    return result


def series(number: int, alpha: float = 1) -> QColor:
    """A colour for each of several lines."""
    codes = _SERIES[current.dark].split()
    return QColor(f"#{round(alpha * 255):02x}{codes[number % len(codes)]}")


@cache
def monospace() -> QFont:
    font = QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont)
    font.setStyleHint(QFont.StyleHint.Monospace)
    font.setPointSizeF(QApplication.font().pointSizeF())
    return font


def choose(choice: Choice) -> None:
    settings.remember(theme=choice)
    apply()


def apply() -> None:
    app = QApplication.instance()
    assert isinstance(app, QApplication)
    if not app.styleSheet():
        app.setStyle("Fusion")
        QGuiApplication.styleHints().colorSchemeChanged.connect(apply)
    choice = settings.recall("theme", "system")
    system_is_dark = QGuiApplication.styleHints().colorScheme() == Qt.ColorScheme.Dark
    current.dark = choice == "dark" or (choice != "light" and system_is_dark)
    app.setPalette(_palette())
    names = {name: code(name) for name in _COLOURS} | {"icons": (resources.FOLDER / "icons").as_posix()}
    app.setStyleSheet(Template((resources.FOLDER / "style.qss").read_text("utf-8")).substitute(names))
    current.changed.emit()


def _palette() -> QPalette:
    role = QPalette.ColorRole
    palette = QPalette(colour("raised"), colour("window"))
    for name, roles in {
        "surface": (role.Base,),
        "stripe": (role.AlternateBase,),
        "raised": (role.ToolTipBase,),
        "text": (role.WindowText, role.Text, role.ButtonText, role.ToolTipText, role.HighlightedText),
        "muted": (role.PlaceholderText,),
        "selection": (role.Highlight,),
        "accent": (role.Link, role.Accent),
    }.items():
        for each in roles:
            palette.setColor(each, colour(name))
    for each in (role.WindowText, role.Text, role.ButtonText):
        palette.setColor(QPalette.ColorGroup.Disabled, each, colour("faint"))
    return palette
