"""Giving one pane the whole window for a while."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QSplitter, QWidget
from shiboken6 import isValid

from tensorloupe.gui.widgets.controls import IconButton


class EnlargeButton(IconButton):
    """Hides everything that shares a splitter with a pane, and brings it back."""

    restored = Signal()

    def __init__(self, pane: QWidget) -> None:
        super().__init__("enlarge", "Fill the window, or come back", self.toggle)
        self.pane = pane
        self.hidden: list[QWidget] = []
        self._hidden_focus: QWidget | None = None
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)

    def toggle(self) -> None:
        if not self.restore():
            self.hidden = _neighbours(self.pane)
            focus = self.window().focusWidget()
            if focus and not self.pane.isAncestorOf(focus):
                self._hidden_focus = focus
                _main_control(self.pane).setFocus()
            for widget in self.hidden:
                widget.hide()
            self._show_icon("shrink")

    def restore(self) -> bool:
        """Show the hidden panes again, and return whether there were any."""
        hidden, self.hidden = self.hidden, []
        for widget in hidden:
            widget.show()
        if hidden:
            self._show_icon("enlarge")
            focus, self._hidden_focus = self._hidden_focus, None
            if focus and isValid(focus):
                focus.setFocus()
            self.restored.emit()
        return bool(hidden)

    def _show_icon(self, name: str) -> None:
        self.icon_name = name
        self.recolour()


def _main_control(pane: QWidget) -> QWidget:
    """Return the largest widget of a pane that takes keys, such as its plot or its table."""
    widgets = [pane, *pane.findChildren(QWidget)]
    controls = [each for each in widgets if each.isVisible() and each.focusPolicy() != Qt.FocusPolicy.NoFocus]
    return max(controls, key=lambda control: control.width() * control.height(), default=pane)


def _neighbours(pane: QWidget) -> list[QWidget]:
    """Return the visible widgets beside a pane, in each splitter that holds it."""
    parent = pane.parentWidget()
    if parent is None:
        return []
    siblings = map(parent.widget, range(parent.count())) if isinstance(parent, QSplitter) else ()
    return [widget for widget in siblings if widget and widget is not pane and widget.isVisible()] + _neighbours(parent)
