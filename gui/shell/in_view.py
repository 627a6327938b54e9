"""The commands that act on whatever is in view: its table, its picture, its filter, its tabs and its panes."""

from functools import partial
from typing import Any, TypeVar

from PySide6.QtWidgets import QApplication, QPushButton, QWidget
from shiboken6 import isValid

from tensorloupe.gui.shell.menus import Command
from tensorloupe.gui.shell.navigator import Navigator
from tensorloupe.gui.widgets import saving
from tensorloupe.gui.widgets.enlarging import EnlargeButton
from tensorloupe.gui.widgets.picture_tools import PictureTools
from tensorloupe.gui.widgets.records import RecordTable

W = TypeVar("W", bound=QWidget)


def _press(button: QPushButton) -> None:
    if isValid(button):  # A button under an error goes when the error does.
        button.click()


class InView:
    """Finds the widget that a command is meant for, on the page that is in view."""

    def __init__(self, navigator: Navigator) -> None:
        self.navigator = navigator

    def table(self) -> RecordTable[Any] | None:
        """Return the table that has the focus, or else the widest one."""
        return max(self._visible(RecordTable), key=lambda table: (table.hasFocus(), table.width()), default=None)

    def buttons(self) -> list[Command]:
        """Return a command for each button that can be pressed."""
        buttons = (button for button in self._visible(QPushButton) if button.isEnabled() and button.text())
        return [Command(button.text(), partial(_press, button)) for button in buttons]

    def save_table(self) -> None:
        if table := self.table():
            encode = table.csv()
            name = f"{table.accessibleName().lower()}.csv"
            saving.ask_and_save(self.navigator, self.navigator.worker, name, "CSV (*.csv)", lambda _: [encode()])

    def save_picture(self) -> None:
        """Save the picture that has the focus, or else the largest one."""

        def rank(tools: PictureTools) -> tuple[bool, int]:
            return tools.picture.hasFocus(), tools.picture.width() * tools.picture.height()

        if tools := max(self._visible(PictureTools), key=rank, default=None):
            tools.save.click()
        else:
            self.navigator.status.tell("No picture is in view.", "muted")

    def copy(self) -> None:
        """Copy from the focused widget if it has a `copy` method, and otherwise from the table."""
        if copy_from_focus := getattr(QApplication.focusWidget(), "copy", None):
            copy_from_focus()
        elif table := self.table():
            table.copy()

    def focus_filter(self) -> None:
        if workspace := self.navigator.workspace():
            if not workspace.filter_box().isVisible():
                self._restore_panes()
            workspace.filter_box().setFocus()
            workspace.filter_box().selectAll()

    def turn_tab(self, step: int) -> None:
        if workspace := self.navigator.workspace():
            workspace.tab_bar().turn(step)

    def enlarge(self) -> None:
        """Give the workspace's main pane the whole window, or bring the other panes back."""
        workspace = self.navigator.workspace()
        if workspace and not self._restore_panes() and workspace.enlarger().isVisible():
            workspace.enlarger().toggle()

    def escape(self) -> None:
        """Clear the filter being typed, or else bring panes back, or else step back, or else leave the workspace."""
        navigator, workspace = self.navigator, self.navigator.workspace()
        if not workspace:
            return
        if workspace.filter_box().hasFocus() and workspace.filter_box().text():
            workspace.filter_box().clear()
            return
        if self._restore_panes() or workspace.step_back():
            return
        if workspace is not navigator.browser and navigator.history.behind:
            navigator.go_back()
        else:
            navigator.back()

    def _restore_panes(self) -> bool:
        return any(button.restore() for button in self._visible(EnlargeButton))

    def _visible(self, kind: type[W]) -> list[W]:
        page = self.navigator.pages.currentWidget()
        return [widget for widget in page.findChildren(kind) if widget.isVisibleTo(page)] if page else []
