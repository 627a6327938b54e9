"""The main window: its menus, the files that are dropped on it, and its geometry."""

from PySide6.QtCore import QByteArray, QEvent, QObject, QSize, Qt
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDragLeaveEvent, QDropEvent, QIcon, QMouseEvent, QShowEvent

from tensorloupe.engine.api.core import Checkpoint, Location
from tensorloupe.engine.api.text import printable
from tensorloupe.gui.document import Document
from tensorloupe.gui.services import settings
from tensorloupe.gui.services.worker import FetchQuestion
from tensorloupe.gui.shell import fetching
from tensorloupe.gui.shell.commands import menu_table
from tensorloupe.gui.shell.in_view import InView
from tensorloupe.gui.shell.menus import MenuBar
from tensorloupe.gui.shell.navigation_bar import NavigationBar
from tensorloupe.gui.shell.navigator import Navigator
from tensorloupe.gui.widgets import dialogs, icons
from tensorloupe.gui.widgets.labels import Label

_SIDE_BUTTONS = (Qt.MouseButton.BackButton, Qt.MouseButton.ForwardButton)


class Window(Navigator):
    """The main window."""

    def __init__(self) -> None:
        super().__init__()
        self.setWindowIcon(QIcon(icons.pixmap("tensorloupe", 128)))
        self.setAcceptDrops(True)
        self.dropped_on: tuple[Checkpoint, Location] | None = None  # A model, and a file that is still being read.
        self.in_view = InView(self)
        self.navigation = NavigationBar(self, self.show_palette)
        self.menu_bar = MenuBar(menu_table(self, self.in_view, self.show_palette))
        self.setMenuBar(self.menu_bar)
        if self.menu_bar.isNativeMenuBar():  # The menus are then at the top of the screen, and have no corner.
            tool_bar = self.addToolBar("Workspaces")
            tool_bar.setMovable(False)
            tool_bar.toggleViewAction().setVisible(False)
            tool_bar.addWidget(self.navigation)
        else:
            self.menu_bar.setCornerWidget(self.navigation)
        self.drop_veil = Label("Drop to open", "hero")
        self.drop_veil.setObjectName("dropVeil")
        self.drop_veil.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.drop_veil.setParent(self)
        self.drop_veil.hide()
        self.worker.unexpected.connect(self.report_unexpected)
        self.worker.wants_to_fetch.connect(self._ask_to_fetch)
        self.moved.connect(self._refresh)
        self._restore_layout()
        self._refresh()

    def show_palette(self) -> None:
        from tensorloupe.gui.shell.palette import Palette

        def reveal(name: str) -> None:
            assert document and document.checkpoint
            self.show_tensor(document.checkpoint, name)

        document, workspace = self.browser.document, self.workspace()
        tensors, select = (workspace and workspace.findable()) or (document.tensors if document else (), reveal)
        commands = [each for each in self.menu_bar.possible_commands() if each.run != self.show_palette]
        titles = {each.title.replace("&", "") for each in commands}
        buttons = [each for each in self.in_view.buttons() if each.title not in titles]
        Palette(self, self.worker, [*buttons, *commands], tensors, select).open()

    def _ask_to_fetch(self, question: FetchQuestion) -> None:
        fetching.ask(self, question)

    def report_unexpected(self, error: BaseException) -> None:
        dialogs.report_unexpected(self, error)

    def _refresh(self) -> None:
        document = self.browser.document
        name = workspace.subject_name() if (workspace := self.workspace()) else ""
        self.setWindowTitle(f"{printable(name)} – Tensorloupe" if name else "Tensorloupe")
        self.menu_bar.update_enabled()
        self.navigation.refresh()
        if self.menu_bar.cornerWidget() and self.navigation.width() != self.navigation.sizeHint().width():
            self.menu_bar.setCornerWidget(self.navigation)  # A menu bar measures its corner only when that is set.
        if self.dropped_on and document and document.entry and document.checkpoint:
            base, path = self.dropped_on
            if path in (document.model.path, *document.checkpoint.files):
                self.dropped_on = None
                if document.is_adapter and document.entry.verdict != "dangerous":
                    self._offer_baking(base, document)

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

    def _restore_layout(self) -> None:
        self.resize(self.screen().availableSize().boundedTo(QSize(1400, 860)))
        self.restoreGeometry(settings.recall("geometry", QByteArray()))
        for splitter in self.browser.splitters:
            splitter.restoreState(settings.recall(splitter.objectName(), QByteArray()))

    def showEvent(self, event: QShowEvent) -> None:
        self.windowHandle().installEventFilter(self)  # A table would take the mouse's side buttons for clicks.

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """Go back and forward on the mouse's side buttons."""
        if not (isinstance(event, QMouseEvent) and event.button() in _SIDE_BUTTONS):
            return False
        if event.type() == QEvent.Type.MouseButtonRelease and not dialogs.is_any_open():
            (self.go_back if event.button() == Qt.MouseButton.BackButton else self.go_forward)()
        return True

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
