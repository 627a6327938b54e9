"""Giving one pane the whole window for a while."""

from PySide6.QtWidgets import QSplitter, QWidget

from tensorloupe.gui.widgets.controls import IconButton


class EnlargeButton(IconButton):
    """Hides everything that shares a splitter with a pane, and brings it back."""

    def __init__(self, pane: QWidget) -> None:
        super().__init__("enlarge", "Fill the window, or come back", self.toggle)
        self.pane = pane
        self.hidden: list[QWidget] = []

    def toggle(self) -> None:
        if not self.restore():
            self.hidden = _neighbours(self.pane)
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
        return bool(hidden)

    def _show_icon(self, name: str) -> None:
        self.icon_name = name
        self.recolour()


def _neighbours(pane: QWidget) -> list[QWidget]:
    """Return the visible widgets beside a pane, in each splitter that holds it."""
    parent = pane.parentWidget()
    if parent is None:
        return []
    siblings = map(parent.widget, range(parent.count())) if isinstance(parent, QSplitter) else ()
    return [widget for widget in siblings if widget and widget is not pane and widget.isVisible()] + _neighbours(parent)
