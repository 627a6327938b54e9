"""The row that leads from one workspace to another."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QToolButton

from tensorloupe.gui.shell.navigator import Navigator
from tensorloupe.gui.shell.shortcuts import shortcut_text
from tensorloupe.gui.widgets.controls import IconButton
from tensorloupe.gui.widgets.layouts import Panel, row

# These always have a tab, in the order of their shortcuts. The others have one while they are open.
USUAL = {
    "Browse": "A model's tensors, or a folder's models",
    "Graph": "Draw the model",
    "Compare": "Compare two models",
    "Run": "Follow a training run",
    "Export": "Save as safetensors",
}
OCCASIONAL = {"Bake": "Bake an adapter into a model", "Extract": "Extract a LoRA, or lower its rank"}


def shortcut_of(title: str) -> str:
    return f"Ctrl+{list(USUAL).index(title) + 1}" if title in USUAL else ""


def _with_keys(text: str, keys: str) -> str:
    return f"{text} ({shortcut_text(keys)})" if keys else text


class NavigationBar(Panel):
    """Back and Forward, a tab for each workspace, and the way into the command palette."""

    def __init__(self, navigator: Navigator, show_palette: Callable[[], None]) -> None:
        super().__init__("navigation")
        self.navigator = navigator
        self.back = IconButton("back", "Back", navigator.go_back)
        self.forward = IconButton("forward", "Forward", navigator.go_forward)
        self.tabs = {title: self._tab(title, hint) for title, hint in (USUAL | OCCASIONAL).items()}
        find = IconButton("search", _with_keys("Find a command or a tensor", "Ctrl+K"), show_palette)
        buttons = self.back, self.forward, *self.tabs.values(), find
        for button in buttons:
            button.setFocusPolicy(Qt.FocusPolicy.NoFocus)  # Each has a shortcut, and the page keeps its focus.
        self.setLayout(row(*buttons, margins=(0, 1, 6, 1), spacing=2))

    def refresh(self) -> None:
        navigator, workspace = self.navigator, self.navigator.workspace()
        self.back.setEnabled(bool(navigator.history.behind))
        self.forward.setEnabled(bool(navigator.history.ahead))
        current = workspace.title if workspace else "Browse"
        for title, tab in self.tabs.items():
            tab.setChecked(title == current)
            tab.setEnabled(title == current or navigator.can_visit(title))
            tab.setVisible(title in USUAL or title == current or title in navigator.pages.kept)

    def _tab(self, title: str, hint: str) -> QToolButton:
        tab = QToolButton(self)
        tab.setObjectName("workspaceTab")
        tab.setText(title)
        tab.setCheckable(True)
        tab.setToolTip(_with_keys(hint, shortcut_of(title)))
        tab.clicked.connect(partial(self._visit, title))
        return tab

    def _visit(self, title: str) -> None:
        self.navigator.visit(title)
        self.refresh()  # The click has toggled the tab, and a new workspace comes only later.
