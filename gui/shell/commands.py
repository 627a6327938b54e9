"""Every command of the window, with its menu and its shortcut."""

import sys
from collections.abc import Callable
from functools import partial

from tensorloupe.gui.shell import choosing, menus
from tensorloupe.gui.shell.in_view import InView
from tensorloupe.gui.shell.menus import SEPARATOR, Command, MenuTable, Submenu
from tensorloupe.gui.shell.navigation_bar import USUAL, shortcut_of
from tensorloupe.gui.shell.navigator import Navigator
from tensorloupe.gui.widgets import dialogs

# On macOS, Qt's Ctrl is the Command key, and Command+Tab belongs to the system. Its Meta is the Control key.
CONTROL = "Meta" if sys.platform == "darwin" else "Ctrl"
BACK, FORWARD = ("Ctrl+[", "Ctrl+]") if sys.platform == "darwin" else ("Alt+Left", "Alt+Right")


def menu_table(window: Navigator, in_view: InView, show_palette: Callable[[], None]) -> MenuTable:
    browser, history = window.browser, window.history

    def has_tensors() -> bool:
        return bool(browser.document and browser.document.tensors)

    def has_training_state() -> bool:
        return bool(browser.document and browser.document.entry and browser.document.entry.spare.training)

    def is_browsing() -> bool:
        return window.workspace() is browser

    def visit(title: str) -> Command:
        return Command(
            f"Go to &{title}", partial(window.visit, title), shortcut_of(title), partial(window.can_visit, title)
        )

    return {
        "&File": [
            Command("&Open…", partial(choosing.files, window, window), "Ctrl+O"),
            Command("Open &Folder…", partial(choosing.folder, window, window), "Ctrl+Shift+O"),
            Command("Open &Address…", partial(choosing.address, window, window), "Ctrl+L"),
            Submenu("Open &Recent", lambda menu: menus.fill_recent(menu, window.open)),
            Command("Open the &Sample Model", partial(choosing.sample, window)),
            SEPARATOR,
            Command("&Export…", window.export_in_view, "Ctrl+E", partial(window.can_visit, "Export")),
            Command("Copy &Model To…", window.copy_model, enabled=lambda: is_browsing() and browser.checkpoint()),
            Command("Save the &Table as CSV…", in_view.save_table, "Ctrl+S", window.workspace),
            Command("Save the &Picture…", in_view.save_picture, "Ctrl+Shift+S", window.workspace),
            SEPARATOR,
            Command("Re&load", window.reload, "F5", window.workspace),
            Command("&Close", window.close_current, "Ctrl+W", window.workspace),
            Command("&Quit", window.close, "Ctrl+Q"),
        ],
        "&Edit": [
            Command("&Copy", in_view.copy, "Ctrl+C", window.workspace),
            Command("&Filter", in_view.focus_filter, "Ctrl+F", window.workspace),
            Command("Find a Command or a &Tensor…", show_palette, "Ctrl+K"),
        ],
        "&View": [
            Command("&Graph", window.graph, "Ctrl+G", browser.checkpoint),
            Command("&Safety", partial(window.show_model_tab, "Safety"), "Ctrl+I", lambda: browser.document),
            Command("&Fill the Window", in_view.enlarge, "F11", window.workspace),
            Command("&Next Tab", partial(in_view.turn_tab, 1), f"{CONTROL}+Tab", window.workspace),
            Command("&Previous Tab", partial(in_view.turn_tab, -1), f"{CONTROL}+Shift+Tab", window.workspace),
            SEPARATOR,
            Command("Statistics in the T&able", browser.tensors.toggle_statistics, "Ctrl+T", is_browsing),
            Submenu("&Columns", lambda menu: menus.fill_columns(menu, browser.tensors)),
            Submenu("S&ort By", lambda menu: menus.fill_sorting(menu, in_view.table())),
            Submenu("&Theme", menus.fill_themes),
        ],
        "&Go": [
            Command("Bac&k", window.go_back, BACK, lambda: history.behind),
            Command("&Forward", window.go_forward, FORWARD, lambda: history.ahead),
            Command("Step &Out", in_view.escape, "Esc"),
            SEPARATOR,
            *map(visit, USUAL),
        ],
        "&Tools": [
            Command("Check &Health", partial(window.show_model_tab, "Health"), "Ctrl+Shift+H", has_tensors),
            Command("&Prune the Training State…", browser.prune, enabled=has_training_state),
            Command("&Compare…", window.compare, "Ctrl+D"),
            Command("&Bake an Adapter…", window.bake, "Ctrl+B"),
            Command("E&xtract a LoRA, or Lower Its Rank…", window.extract),
            Command("Follow the Training &Run", window.follow_run, "Ctrl+R"),
            Command('&Fix a "Missing key(s)" Error…', partial(window.export, tab="Target"), enabled=has_tensors),
            SEPARATOR,
            Command("Ca&ncel the Work in Hand", window.status.cancel_shown, "Ctrl+."),
        ],
        "&Help": [Command("&About Tensorloupe", partial(dialogs.about, window))],
    }
