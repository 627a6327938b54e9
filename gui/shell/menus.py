"""Building the menu bar from a table of commands, and the submenus whose entries change."""

from collections.abc import Callable
from functools import partial
from typing import Any, get_args

from msgspec import Struct
from PySide6.QtGui import QAction, QActionGroup, QKeySequence
from PySide6.QtWidgets import QMenu, QMenuBar

from tensorloupe.engine.api.core import Location
from tensorloupe.gui.services import settings
from tensorloupe.gui.table.pane import TablePane
from tensorloupe.gui.table.statistics import ALL_STATISTICS
from tensorloupe.gui.widgets import theme
from tensorloupe.gui.widgets.labels import cell_text
from tensorloupe.gui.widgets.records import RecordTable


class Command(Struct, frozen=True):
    """An entry of a menu. It can be chosen while `enabled` returns a true value."""

    title: str
    run: Callable[[], Any]
    shortcut: str = ""
    enabled: Callable[[], Any] = lambda: True


class Submenu(Struct, frozen=True):
    """A menu that `fill` fills anew each time it opens."""

    title: str
    fill: Callable[[QMenu], None]


SEPARATOR = None
MenuTable = dict[str, list[Command | Submenu | None]]


class MenuBar(QMenuBar):
    """The menu bar for a table of commands."""

    def __init__(self, table: MenuTable) -> None:
        super().__init__()
        self.commands: dict[QAction, Command] = {}
        self.submenus: dict[QMenu, Submenu] = {}
        for title, entries in table.items():
            menu = self.addMenu(title)
            for entry in entries:
                self._add(menu, entry)

    def update_enabled(self) -> None:
        """Enable the commands that can be carried out now, and disable the others."""
        for action, command in self.commands.items():
            action.setEnabled(bool(command.enabled()))

    def possible_commands(self) -> list[Command]:
        """Return the commands that can be carried out now, and then the submenus' entries as further ones."""
        commands = [command for command in self.commands.values() if command.enabled()]
        for menu, submenu in self.submenus.items():
            _refill(menu, submenu.fill)
            actions = (action for action in menu.actions() if action.isEnabled() and action.text())
            commands += [Command(f"{submenu.title}: {action.text()}", action.trigger) for action in actions]
        return commands

    def _add(self, menu: QMenu, entry: Command | Submenu | None) -> None:
        if isinstance(entry, Command):
            action = menu.addAction(entry.title)
            action.setShortcut(QKeySequence(entry.shortcut))
            action.triggered.connect(lambda: entry.run())
            self.commands[action] = entry
        elif isinstance(entry, Submenu):
            submenu = menu.addMenu(entry.title)
            submenu.aboutToShow.connect(partial(_refill, submenu, entry.fill))
            self.submenus[submenu] = entry
        else:
            menu.addSeparator()


def _refill(menu: QMenu, fill: Callable[[QMenu], None]) -> None:
    menu.clear()
    fill(menu)


def fill_recent(menu: QMenu, open_paths: Callable[[list[Location]], None]) -> None:
    paths = settings.recent()
    for path in paths:
        menu.addAction(cell_text(str(path)).replace("&", "&&"), partial(open_paths, [path]))
    menu.addSeparator()
    clear = menu.addAction("Clear the List", lambda: settings.remember(recent=[]))
    clear.setEnabled(bool(paths))


def fill_themes(menu: QMenu) -> None:
    group = QActionGroup(menu)
    chosen = settings.recall("theme", "system")
    for mode in get_args(theme.Mode):
        group.addAction(_add_checkable(menu, f"&{mode.capitalize()}", partial(theme.choose, mode), mode == chosen))


def fill_columns(menu: QMenu, pane: TablePane) -> None:
    for title in ALL_STATISTICS:
        _add_checkable(menu, title, partial(pane.toggle_column, title), title in pane.extra_columns)


def fill_sorting(menu: QMenu, table: RecordTable[Any] | None) -> None:
    if table:
        sorted_by = table.horizontalHeader().sortIndicatorSection()
        for section, column in enumerate(table.source.columns):
            _add_checkable(menu, column.title, partial(table.sort_by, section), section == sorted_by)


def _add_checkable(menu: QMenu, title: str, run: Callable[[], Any], checked: bool) -> QAction:
    action = menu.addAction(title, run)
    action.setCheckable(True)
    action.setChecked(checked)
    return action
