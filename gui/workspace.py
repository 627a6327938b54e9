"""What the window's commands need of whichever workspace is in view."""

from collections.abc import Sequence

from PySide6.QtWidgets import QLineEdit

from tensorloupe.engine.api.core import DiskPath
from tensorloupe.gui.widgets.layouts import Panel
from tensorloupe.gui.widgets.tab_bar import TabBar


class Workspace(Panel):
    def filter_box(self) -> QLineEdit:
        raise NotImplementedError

    def tab_bar(self) -> TabBar:
        raise NotImplementedError

    def take(self, paths: Sequence[DiskPath]) -> bool:
        """Whether it has a use of its own for files that were dropped on it."""
        return False

    def step_back(self) -> bool:
        """Whether Esc has something to undo inside it, before it leaves."""
        return False
