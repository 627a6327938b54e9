"""The main window. It holds the workspaces, takes drops, and lists and carries out the menus' commands."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from PySide6.QtCore import QByteArray, QSize, Qt
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDragLeaveEvent, QDropEvent, QIcon
from PySide6.QtWidgets import QApplication, QFileDialog, QMainWindow

from tensorloupe.engine.api.browsing import looks_like_run, open_model
from tensorloupe.engine.api.core import (
    Checkpoint,
    Location,
    Node,
    TensorloupeError,
    as_location,
    cache_folder,
    working_folder,
)
from tensorloupe.engine.api.text import natural, printable
from tensorloupe.gui.browse.workspace import BrowseWorkspace
from tensorloupe.gui.document import Document, GraphSubject
from tensorloupe.gui.services import settings
from tensorloupe.gui.services.importing import importer
from tensorloupe.gui.services.worker import FetchQuestion, Worker
from tensorloupe.gui.shell import copying, fetching, lazy_workspaces, menus
from tensorloupe.gui.shell.menus import SEPARATOR, Command, MenuBar, MenuTable, Submenu
from tensorloupe.gui.shell.pages import Pages
from tensorloupe.gui.shell.welcome import Welcome
from tensorloupe.gui.widgets import dialogs, icons, saving
from tensorloupe.gui.widgets.address_dialog import AddressDialog
from tensorloupe.gui.widgets.enlarging import EnlargeButton
from tensorloupe.gui.widgets.labels import Label
from tensorloupe.gui.widgets.records import RecordTable
from tensorloupe.gui.widgets.status_bar import StatusBar
from tensorloupe.gui.workspace import Workspace

T = TypeVar("T")

# On macOS, Qt's Ctrl is the Command key, and Command+Tab belongs to the system. Its Meta is the Control key.
CONTROL = "Meta" if sys.platform == "darwin" else "Ctrl"


class Window(QMainWindow):
    """The main window. Its workspaces know it only as a `Shell`."""

    def __init__(self) -> None:
        super().__init__()
        self.setWindowIcon(QIcon(icons.pixmap("tensorloupe", 128)))
        self.setAcceptDrops(True)
        self.drafts: dict[Location, str] = {}
        self.last_opened: Sequence[Location] = []
        self.dropped_on: tuple[Checkpoint, Location] | None = None  # A model, and a file that is still being read.
        self.worker = Worker(self)
        self.status = StatusBar(self.worker)
        self.browser = BrowseWorkspace(self)
        self.pages = Pages(self.browser, self.worker)
        self.menu_bar = MenuBar(self._menu_table())
        self.setStatusBar(self.status)
        self.setCentralWidget(self.pages)
        self.setMenuBar(self.menu_bar)
        self.drop_veil = Label("Drop to open", "hero")
        self.drop_veil.setObjectName("dropVeil")
        self.drop_veil.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.drop_veil.setParent(self)
        self.drop_veil.hide()
        self.worker.unexpected.connect(self.report_unexpected)
        self.worker.wants_to_fetch.connect(self._ask_to_fetch)
        self.pages.turned.connect(self.menu_bar.update_enabled)
        self.browser.changed.connect(self._on_document_changed)
        self._restore_layout()
        self._on_document_changed()

    def _menu_table(self) -> MenuTable:
        """Return every command, with its menu and its shortcut."""
        browser = self.browser

        def has_checkpoint() -> bool:
            return bool(browser.document and browser.document.checkpoint)

        def has_tensors() -> bool:
            return bool(browser.document and browser.document.tensors)

        def is_browsing() -> bool:
            return self.pages.currentWidget() is browser

        def can_export() -> bool:
            shows_folder = bool(browser.item and not browser.item.model)
            return is_browsing() and (has_tensors() or shows_folder)

        return {
            "&File": [
                Command("&Open…", self.choose_files, "Ctrl+O"),
                Command("Open &Folder…", self.choose_folder, "Ctrl+Shift+O"),
                Command("Open &Address…", self.choose_address, "Ctrl+L"),
                Submenu("Open &Recent", lambda menu: menus.fill_recent(menu, self.open)),
                Command("Open the &Sample Model", self.open_sample),
                SEPARATOR,
                Command("&Export…", self.export, "Ctrl+E", can_export),
                Command("Copy &Model To…", self.copy_model, enabled=has_checkpoint),
                Command("Save the &Table as CSV…", self.save_table, "Ctrl+S", self.table),
                Command("Save the &Picture…", self.save_picture, "Ctrl+Shift+S", self._picture_saver),
                SEPARATOR,
                Command("Re&load", browser.reload, "F5", lambda: browser.item),
                Command("&Close", self.close_file, "Ctrl+W", browser.files.current),
                Command("&Quit", self.close, "Ctrl+Q"),
            ],
            "&Edit": [
                Command("&Copy", self.copy, "Ctrl+C", self.workspace),
                Command("&Filter", self.focus_filter, "Ctrl+F", self.workspace),
                Command("Find a Command or a &Tensor…", self.show_palette, "Ctrl+K"),
            ],
            "&View": [
                Command("&Back", self.escape, "Esc"),
                Command("&Graph", self.graph, "Ctrl+G", lambda: is_browsing() and has_checkpoint()),
                Command("&Safety", partial(self.show_model_tab, "Safety"), "Ctrl+I", lambda: browser.document),
                Command("&Fill the Window", self.enlarge, "F11", self.workspace),
                Command("&Next Tab", partial(self.turn_tab, 1), f"{CONTROL}+Tab", self.workspace),
                Command("&Previous Tab", partial(self.turn_tab, -1), f"{CONTROL}+Shift+Tab", self.workspace),
                SEPARATOR,
                Command("Statistics in the T&able", browser.tensors.toggle_statistics, "Ctrl+T", is_browsing),
                Submenu("&Columns", lambda menu: menus.fill_columns(menu, browser.tensors)),
                Submenu("S&ort By", lambda menu: menus.fill_sorting(menu, self.table())),
                Submenu("&Theme", menus.fill_themes),
            ],
            "&Tools": [
                Command("Check &Health", partial(self.show_model_tab, "Health"), "Ctrl+Shift+H", has_tensors),
                Command("&Compare…", self.compare, "Ctrl+D"),
                Command("&Bake an Adapter…", self.bake, "Ctrl+B"),
                Command("E&xtract a LoRA, or Lower Its Rank…", self.extract),
                Command("Follow the Training &Run", self.follow_run, "Ctrl+R", lambda: is_browsing() and browser.item),
                Command('&Fix a "Missing key(s)" Error…', partial(self.export, tab="Target"), enabled=can_export),
                SEPARATOR,
                Command("Ca&ncel the Work in Hand", self.status.cancel_shown, "Ctrl+."),
            ],
            "&Help": [Command("&About Tensorloupe", partial(dialogs.about, self))],
        }

    # Opening and closing models.

    def open(self, paths: Sequence[Path | Location]) -> None:
        """Add the models at some paths to the file tree, and show the first."""
        locations = self._absolute(paths)
        if not locations:
            self._welcome_if_empty()
            return
        for location in locations:
            self.browser.watcher.add(location, show=location is locations[0])
        self.last_opened = locations
        self.pages.turn_to(self.browser)
        self.worker.submit("watch", lambda: settings.add_recent(locations), lambda _: None)
        if len(locations) == 1:
            self.worker.submit(
                "open", partial(looks_like_run, locations[0]), partial(self._follow_if, locations), lambda _: None
            )

    def _follow_if(self, opened: Sequence[Location], is_run: bool) -> None:
        if is_run and self.last_opened is opened and self.workspace() is self.browser:
            self.follow_run(opened)

    def _absolute(self, paths: Sequence[Path | Location]) -> list[Location]:
        """Return the paths in full. If the working folder is gone, report that and leave out the relative ones."""
        try:
            with working_folder.explained():
                return [as_location(path).normalised() for path in paths]
        except TensorloupeError as error:
            dialogs.warn(self, str(error))
            return self._absolute([path for path in paths if not isinstance(path, Path) or path.is_absolute()])

    def _welcome_if_empty(self) -> None:
        if not self.browser.files.items_by_path:
            self.pages.turn_to(
                Welcome(
                    self.worker, self.choose_files, self.choose_folder, self.choose_address, self.open_sample, self.open
                )
            )

    def choose_files(self) -> None:
        names, _ = QFileDialog.getOpenFileNames(self, "Open Models", dialogs.last_folder())
        self.open([Path(name) for name in names])

    def choose_folder(self) -> None:
        if name := QFileDialog.getExistingDirectory(self, "Open a Folder", dialogs.last_folder()):
            self.open([Path(name)])

    def choose_address(self) -> None:
        AddressDialog(self, lambda location: self.open([location])).open()

    def open_sample(self) -> None:
        def write() -> Path:
            from tensorloupe.engine.api.sample import write_sample

            return write_sample(cache_folder() / "sample-vit")

        self.worker.submit("write", write, lambda path: self.open([path]))

    def close_file(self) -> None:
        if item := self.browser.files.current():
            self.pages.turn_to(self.browser)
            self.browser.watcher.close(item)
            self._welcome_if_empty()

    # Moving among the workspaces.

    def workspace(self) -> Workspace | None:
        """Return the workspace that is in view, or None on the welcome page."""
        page = self.pages.currentWidget()
        return page if isinstance(page, Workspace) else None

    def _enter(self, import_class: Callable[[], T], create: Callable[[T], Workspace]) -> None:
        """Have the worker import a workspace's class, and then turn to the workspace that `create` makes of it."""
        self.worker.submit("view", importer(import_class), lambda imported: self.pages.turn_to(create(imported)))

    def export(self, *, weights_only: bool = False, tab: str = "Options") -> None:
        """Open the Export workspace on the current model, or on all that are selected as a batch."""
        document, selected = self.browser.document, self.browser.selected_models()
        batch = [model.path for model in selected] if len(selected) > 1 else []

        def show(name: str, checkpoint: Checkpoint) -> None:
            self._enter(lazy_workspaces.export, lambda make: make(self, name, checkpoint, batch, tab, weights_only))

        if document and document.checkpoint:
            show(document.name, document.checkpoint)
        elif selected:
            self.worker.submit("open", partial(open_model, selected[0]), partial(show, selected[0].name))

    def export_result(self, name: str, checkpoint: Checkpoint, steps: str = "") -> None:
        """Open the Export workspace on a model that a workspace has at hand, with a recipe's text as its steps."""
        self._enter(lazy_workspaces.export, lambda make: make(self, name, checkpoint, [], "Options", False, steps))

    def follow_run(self, paths: Sequence[Location] = ()) -> None:
        """Open the Run workspace: on some paths, or else on the selected models, or on the folder that is in view."""
        item, selected = self.browser.item, [model.path for model in self.browser.selected_models()]
        if not paths and len(selected) > 1:
            paths = sorted(selected, key=lambda path: natural(str(path)))
        elif not paths and item:
            paths = [item.path.parent if item.model else item.path]
        self._enter(lazy_workspaces.run, lambda make: make(self, paths))

    def compare(self) -> None:
        """Open the Compare workspace."""
        listed = self._listed_models()
        paths = self._sides_to_compare(listed)
        self._enter(lazy_workspaces.compare, lambda make: make(self, paths, listed))

    def graph(self, at: Node | None = None, subject: GraphSubject | None = None) -> None:
        """Open the Graph workspace on a model, or else on the current one, at a node or at the current tensor."""
        document, start = self.browser.document, None
        if subject is None and document and document.checkpoint:
            document.drawn = subject = document.drawn or GraphSubject(
                document.name, document.checkpoint, document.stats
            )
            tensor = self.browser.tensors.table.current()
            start = at or (tensor.name if tensor else None)
        if subject:
            self._enter(lazy_workspaces.graph, lambda make: make(self, subject, self._listed_models(), start))

    def show_tensor(self, checkpoint: Checkpoint, name: str) -> None:
        """Return to Browse, and select one of a model's tensors."""
        self._turn_to_browser()
        document = self.browser.document
        if document and document.checkpoint and document.checkpoint.path == checkpoint.path:
            self.browser.reveal(name)
            self.browser.tensors.table.setFocus()
        else:
            self.browser.awaited = checkpoint.path, name
            self.open([checkpoint.path])

    def _listed_models(self) -> list[Location]:
        return [path for path, item in self.browser.files.items_by_path.items() if item.model]

    def bake(self, paths: Sequence[Location] = ()) -> None:
        """Open the workspace that bakes an adapter into a model: on these two, or else on those that are selected."""
        listed = self._listed_models()
        paths = paths or self._sides_to_compare(listed)
        self._enter(lazy_workspaces.bake, lambda make: make(self, paths, listed))

    def extract(self) -> None:
        """Open the workspace that makes a LoRA: from the current adapter, or from two models."""
        listed, document = self._listed_models(), self.browser.document
        paths = [document.model.path] if document and document.is_adapter else self._sides_to_compare(listed)
        self._enter(lazy_workspaces.extract, lambda make: make(self, paths, listed))

    def _offer_baking(self, base: Checkpoint, document: Document) -> None:
        """Show what an adapter that was dropped on a model would do to it, unless it is for another model."""
        adapter = document.checkpoint
        assert adapter

        def count_matches() -> int:
            from tensorloupe.engine.api.adapters import adapter_fit

            return adapter_fit(adapter, base).matched

        def on_counted(matched: int) -> None:
            if not matched:
                self.status.tell(f"{document.name} does not fit {base.path.name}.", "muted")
            elif self.browser.document is document and self.workspace() is self.browser:
                self.bake([base.path, adapter.path])

        self.worker.submit("open", count_matches, on_counted, lambda _: None)

    def _sides_to_compare(self, listed: list[Location]) -> list[Location]:
        """Return the selected models, completed to a pair if two were opened together or only two are listed."""
        selected = [model.path for model in self.browser.selected_models()][:2]
        opened_together = [path for path in self.last_opened if path in listed]
        for pair in (selected, opened_together, listed):
            if len(pair) == 2 and set(selected) <= set(pair):
                return pair
        return selected

    def escape(self) -> None:
        """Step back inside the workspace if it can, and otherwise leave it."""
        workspace, enlarger = self.workspace(), self._enlarge_button()
        if enlarger and enlarger.restore():
            return
        if not (workspace and workspace.step_back()):
            self.back()

    def back(self) -> None:
        """Return to Browse or, if that is in view already, from a tensor to its model."""
        if self.pages.currentWidget() is self.browser:
            self.browser.show_model()
        self._turn_to_browser()

    def show_model_tab(self, title: str) -> None:
        """Return to Browse, and show one of the current model's tabs."""
        self.browser.show_model(title)
        self._turn_to_browser()
        self.browser.tab_bar().setFocus()

    def _turn_to_browser(self) -> None:
        self.pages.turn_to(self.browser)
        self.browser.recount()
        self._welcome_if_empty()

    # Commands on whatever is in view.

    def table(self) -> RecordTable[Any] | None:
        """Return the table that has the focus, or else the widest one in view."""
        page = self.pages.currentWidget()
        tables = [table for table in page.findChildren(RecordTable) if table.isVisibleTo(page)] if page else []
        return max(tables, key=lambda table: (table.hasFocus(), table.width()), default=None)

    def save_table(self) -> None:
        if table := self.table():
            encode = table.csv()
            name = f"{table.accessibleName().lower()}.csv"
            saving.ask_and_save(self, self.worker, name, "CSV (*.csv)", lambda _: [encode()])

    def _picture_saver(self) -> Callable[[], None] | None:
        return getattr(self.workspace(), "save_picture", None)

    def save_picture(self) -> None:
        if save := self._picture_saver():
            save()

    def copy_model(self) -> None:
        document = self.browser.document
        if document and document.checkpoint:
            copying.ask_and_copy(self, self.worker, document.checkpoint)

    def copy(self) -> None:
        """Copy from the focused widget if it has a `copy` method, and otherwise from the table in view."""
        if copy_from_focus := getattr(QApplication.focusWidget(), "copy", None):
            copy_from_focus()
        elif table := self.table():
            table.copy()

    def focus_filter(self) -> None:
        if workspace := self.workspace():
            workspace.filter_box().setFocus()
            workspace.filter_box().selectAll()

    def show_palette(self) -> None:
        from tensorloupe.gui.shell.palette import Palette

        def reveal(name: str) -> None:
            assert document and document.checkpoint
            self.show_tensor(document.checkpoint, name)

        document = self.browser.document
        commands = [
            each for each in self.menu_bar.commands.values() if each.enabled() and each.run != self.show_palette
        ]
        Palette(self, self.worker, commands, document.tensors if document else (), reveal).open()

    def _enlarge_button(self) -> EnlargeButton | None:
        page = self.pages.currentWidget()
        buttons = page.findChildren(EnlargeButton) if page else []
        return next((button for button in buttons if button.isVisible()), None)

    def enlarge(self) -> None:
        """Give the detail pane the whole window, or bring the other panes back."""
        if button := self._enlarge_button():
            button.toggle()

    def turn_tab(self, step: int) -> None:
        if workspace := self.workspace():
            workspace.tab_bar().turn(step)

    # The window's own state and events.

    def report_unexpected(self, error: BaseException) -> None:
        dialogs.report_unexpected(self, error)

    def _ask_to_fetch(self, question: FetchQuestion) -> None:
        fetching.ask(self, question)

    def _on_document_changed(self) -> None:
        document = self.browser.document
        self.setWindowTitle(f"{printable(document.name)} – Tensorloupe" if document else "Tensorloupe")
        self.menu_bar.update_enabled()
        if self.dropped_on and document and document.entry and document.checkpoint:
            base, path = self.dropped_on
            if path in (document.model.path, *document.checkpoint.files):
                self.dropped_on = None
                if document.is_adapter and document.entry.verdict != "dangerous":
                    self._offer_baking(base, document)

    def _restore_layout(self) -> None:
        self.resize(self.screen().availableSize().boundedTo(QSize(1400, 860)))
        self.restoreGeometry(settings.recall("geometry", QByteArray()))
        for splitter in self.browser.splitters:
            splitter.restoreState(settings.recall(splitter.objectName(), QByteArray()))

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if fetching.dropped_locations(event.mimeData()):
            event.setDropAction(Qt.DropAction.CopyAction)  # After a move, the file manager would delete the file.
            event.accept()
            self.drop_veil.setGeometry(self.pages.geometry().adjusted(12, 12, -12, -12))
            self.drop_veil.raise_()
            self.drop_veil.show()

    def dragLeaveEvent(self, event: QDragLeaveEvent) -> None:
        self.drop_veil.hide()

    def dropEvent(self, event: QDropEvent) -> None:
        self.drop_veil.hide()
        event.setDropAction(Qt.DropAction.CopyAction)
        event.accept()
        paths = fetching.dropped_locations(event.mimeData())
        workspace = self.workspace()
        if not (workspace and workspace.take(paths)):
            document = self.browser.document
            base = document.checkpoint if document and not document.is_adapter and workspace is self.browser else None
            self.dropped_on = (base, paths[0]) if base and len(paths) == 1 else None
            self.open(paths)

    def closeEvent(self, event: QCloseEvent) -> None:
        sizes = {splitter.objectName(): splitter.saveState() for splitter in self.browser.splitters}
        settings.remember(geometry=self.saveGeometry(), **sizes)
        self.hide()
        self.worker.stop()
