"""Every command, with its menu and its shortcut."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, get_args

from PySide6.QtGui import QAction, QActionGroup, QKeySequence
from PySide6.QtWidgets import QMenu

from tensorloupe.gui.services import settings
from tensorloupe.gui.table import statistics
from tensorloupe.gui.table.pane import TablePane
from tensorloupe.gui.widgets import theme
from tensorloupe.gui.widgets.labels import cell_text

if TYPE_CHECKING:
    from tensorloupe.gui.shell.window import Window


@dataclass(frozen=True)
class Command:
    title: str
    run: Callable[[], Any]
    shortcut: str = ""
    enabled: Callable[[], Any] = lambda: True


@dataclass(frozen=True)
class Submenu:
    title: str
    fill: Callable[[QMenu], None]  # each time that it opens


SEPARATOR = None


def menus(window: "Window") -> dict[str, list[Command | Submenu | None]]:
    browser = window.browser

    def has_tensors() -> bool:
        return bool(browser.document and browser.document.tensors)

    def browsing() -> bool:
        return window.pages.currentWidget() is browser

    def can_export() -> bool:
        return browsing() and (has_tensors() or bool(browser.item and not browser.item.model))

    return {
        "&File": [
            Command("&Open…", window.choose_files, "Ctrl+O"),
            Command("Open &Folder…", window.choose_folder, "Ctrl+Shift+O"),
            Submenu("Open &Recent", partial(_fill_recent, window)),
            Command("Open the &Sample Model", window.open_sample),
            SEPARATOR,
            Command("&Export…", window.export, "Ctrl+E", can_export),
            Command("Copy &Model To…", window.copy_model, "", lambda: browser.document and browser.document.checkpoint),
            Command("Save the &Table as CSV…", window.save_table, "Ctrl+S", window.table),
            SEPARATOR,
            Command("Re&load", browser.reload, "F5", lambda: browser.item),
            Command("&Close", window.close_file, "Ctrl+W", browser.files.current),
            Command("&Quit", window.close, "Ctrl+Q"),
        ],
        "&Edit": [
            Command("&Copy", window.copy, "Ctrl+C", window.workspace),
            Command("&Filter", window.focus_filter, "Ctrl+F", window.workspace),
        ],
        "&View": [
            Command("&Back", window.escape, "Esc"),
            Command("&Safety", lambda: window.back("Safety"), "Ctrl+I", lambda: browser.document),
            Command("&Next Tab", partial(window.turn_tab, 1), "Ctrl+Tab", window.workspace),
            Command("&Previous Tab", partial(window.turn_tab, -1), "Ctrl+Shift+Tab", window.workspace),
            SEPARATOR,
            Command("Statistics in the T&able", partial(_toggle_statistics, browser.tensors), "Ctrl+T", browsing),
            Submenu("&Columns", partial(_fill_columns, browser.tensors)),
            Submenu("S&ort By", partial(_fill_sorting, window)),
            Submenu("&Theme", _fill_themes),
        ],
        "&Tools": [
            Command("Check &Health", lambda: window.back("Health"), "Ctrl+Shift+H", has_tensors),
            Command("&Compare…", window.compare, "Ctrl+D"),
            Command('&Fix a "Missing key(s)" Error…', lambda: window.export("Target"), "", can_export),
            SEPARATOR,
            Command("Ca&ncel the Work in Hand", window.status.cancel_shown, "Ctrl+."),
        ],
        "&Help": [Command("&About Tensorloupe", window.about)],
    }


def install(window: "Window") -> Callable[[], None]:
    """Build the menu bar. Returns what brings the commands' enabled states up to date."""
    actions: list[tuple[QAction, Command]] = []
    for title, entries in menus(window).items():
        menu = window.menuBar().addMenu(title)
        for entry in entries:
            if isinstance(entry, Command):
                action = menu.addAction(entry.title)
                action.setShortcut(QKeySequence(entry.shortcut))
                action.triggered.connect(lambda _=False, run=entry.run: run())
                actions.append((action, entry))
            elif entry:
                submenu = menu.addMenu(entry.title)
                submenu.aboutToShow.connect(partial(_refill, submenu, entry.fill))
            else:
                menu.addSeparator()

    def update() -> None:
        for action, command in actions:
            action.setEnabled(bool(command.enabled()))

    return update


def _refill(menu: QMenu, fill: Callable[[QMenu], None]) -> None:
    menu.clear()
    fill(menu)


def _fill_recent(window: "Window", menu: QMenu) -> None:
    for path in settings.recent():
        menu.addAction(cell_text(str(path)).replace("&", "&&"), partial(window.open, [path]))
    menu.addSeparator()
    menu.addAction("Clear the List", lambda: settings.remember(recent=[])).setEnabled(bool(settings.recent()))


def _add_checkable(menu: QMenu, title: str, run: Callable[[], Any], checked: bool) -> QAction:
    action = menu.addAction(title, run)
    action.setCheckable(True)
    action.setChecked(checked)
    return action


def _fill_themes(menu: QMenu) -> None:
    group, chosen = QActionGroup(menu), settings.recall("theme", "system")
    for choice in get_args(theme.Choice):
        group.addAction(
            _add_checkable(menu, f"&{choice.capitalize()}", partial(theme.choose, choice), choice == chosen)
        )


def _toggle_statistics(pane: TablePane) -> None:
    pane.choose_columns([] if pane.extra_columns else statistics.USUAL)


def _fill_columns(pane: TablePane, menu: QMenu) -> None:
    for title in (statistics.HISTOGRAM, *statistics.FIELDS):
        toggle = partial(pane.choose_columns, list({*pane.extra_columns} ^ {title}))
        _add_checkable(menu, title, toggle, title in pane.extra_columns)


def _fill_sorting(window: "Window", menu: QMenu) -> None:
    if table := window.table():
        sorted_by = table.horizontalHeader().sortIndicatorSection()
        for section, column in enumerate(table.source.columns):
            _add_checkable(menu, column.title, partial(table.sort_by, section), section == sorted_by)
