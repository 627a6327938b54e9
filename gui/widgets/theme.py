"""Light and dark: one set of named colours each, from which the palette, style sheet, icons and plots are made."""

from functools import cache
from string import Template
from typing import Literal, NamedTuple

from PySide6.QtCore import QObject, Qt, Signal
from PySide6.QtGui import QColor, QFont, QFontDatabase, QGuiApplication, QPalette
from PySide6.QtWidgets import QApplication

from tensorloupe import resources
from tensorloupe.gui.services import settings

Mode = Literal["system", "light", "dark"]

QT_ARGUMENTS = ["-style", "Fusion"]  # The style sheet is written for this style.


class _ByMode(NamedTuple):
    """A value for the light theme and one for the dark."""

    light: str
    dark: str

    def now(self) -> str:
        return self.dark if current.dark else self.light


_COLOURS = {
    "window": _ByMode("#f4f5f8", "#181a20"),
    "surface": _ByMode("#ffffff", "#20232b"),
    "stripe": _ByMode("#f9fafc", "#242730"),
    "raised": _ByMode("#ffffff", "#2b2f3a"),
    "hover": _ByMode("#e9ecf3", "#313644"),
    "border": _ByMode("#dcdfe7", "#353a47"),
    "text": _ByMode("#1c2029", "#e5e8ef"),
    "muted": _ByMode("#636b7d", "#98a0b3"),
    "faint": _ByMode("#b4bac8", "#596074"),
    "accent": _ByMode("#3f5fe0", "#7d98ff"),
    "on_accent": _ByMode("#ffffff", "#10131c"),
    "selection": _ByMode("#dde5ff", "#333f69"),
    "safe": _ByMode("#12793f", "#56d18d"),
    "unverified": _ByMode("#9a5c00", "#f2b950"),
    "dangerous": _ByMode("#c5262e", "#ff7d7d"),
    "unreadable": _ByMode("#7048b8", "#bba0f5"),
    "negative": _ByMode("#2166c8", "#58a6ff"),
    "positive": _ByMode("#d6452b", "#ff8a5c"),
    "most_negative": _ByMode("#0b2a66", "#d8ecff"),
    "zero": _ByMode("#f7f7f7", "#1b1d24"),
    "most_positive": _ByMode("#6b0d12", "#fff0d0"),
    "bad_value": _ByMode("#00a84f", "#3dff8f"),
}
_SERIES = _ByMode(
    "3f5fe0 e0702b 1c9c6b cf3b5a 8a56d6 1597b8 b08a00 d150b0 6b7f1c 8c5a3c 5c6b8a 1c2029",
    "7d98ff ffa160 4fd6a0 ff7f9b c09aff 52cfee e8c84a f590dc aec956 d1a184 9fadcc e5e8ef",
)


class _Theme(QObject):
    """Which theme is in use. Whatever paints itself redraws on `changed`."""

    changed = Signal()
    dark = False


current = _Theme()


def code(name: str) -> str:
    """Return a named colour as `#rrggbb`."""
    return _COLOURS[name].now()


def colour(name: str, alpha: float = 1) -> QColor:
    """Return a named colour, with an opacity from 0 to 1."""
    result = QColor(code(name))
    result.setAlphaF(alpha)
    return result


def series(number: int, alpha: float = 1) -> QColor:
    """Return the colour of one of several lines or tiles. The colours repeat after a dozen."""
    codes = _SERIES.now().split()
    return QColor(f"#{round(alpha * 255):02x}{codes[number % len(codes)]}")


@cache
def monospace() -> QFont:
    font = QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont)
    font.setStyleHint(QFont.StyleHint.Monospace)
    font.setPointSizeF(QApplication.font().pointSizeF())
    return font


def choose(mode: Mode) -> None:
    """Change the theme, and remember it."""
    settings.remember(theme=mode)
    apply()


def apply() -> None:
    """Give the application the remembered theme."""
    apply_palette()
    apply_style_sheet()


def apply_palette() -> None:
    """Settle whether the theme is dark, which is all that widgets have to know as they are made."""
    mode = settings.recall("theme", "system")
    system_is_dark = QGuiApplication.styleHints().colorScheme() == Qt.ColorScheme.Dark
    current.dark = mode == "dark" or (mode != "light" and system_is_dark)
    QApplication.setPalette(_palette())


def apply_style_sheet() -> None:
    """Finish applying the theme. The first call also starts following the system's."""
    app = QApplication.instance()
    assert isinstance(app, QApplication)
    if not app.styleSheet():
        QGuiApplication.styleHints().colorSchemeChanged.connect(apply)
    names = {name: code(name) for name in _COLOURS} | {"icons": (resources.FOLDER / "icons").as_posix()}
    app.setStyleSheet(Template((resources.FOLDER / "style.qss").read_text("utf-8")).substitute(names))
    current.changed.emit()


def _palette() -> QPalette:
    palette = QPalette(colour("raised"), colour("window"))
    role = QPalette.ColorRole
    roles_by_colour = {
        "surface": (role.Base,),
        "stripe": (role.AlternateBase,),
        "raised": (role.ToolTipBase,),
        "text": (role.WindowText, role.Text, role.ButtonText, role.ToolTipText, role.HighlightedText),
        "muted": (role.PlaceholderText,),
        "selection": (role.Highlight,),
        "accent": (role.Link, role.Accent),
    }
    for name, roles in roles_by_colour.items():
        for coloured_role in roles:
            palette.setColor(coloured_role, colour(name))
    for text_role in (role.WindowText, role.Text, role.ButtonText):
        palette.setColor(QPalette.ColorGroup.Disabled, text_role, colour("faint"))
    return palette
