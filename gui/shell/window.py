"""The main window: it takes drops, holds the workspaces, and carries out the menus' commands."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PySide6.QtCore import QByteArray, QSize, Qt, QTimer
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDragLeaveEvent, QDropEvent, QIcon
from PySide6.QtWidgets import QApplication, QFileDialog, QMainWindow, QStackedWidget, QWidget

from tensorloupe.engine.api.browsing import open_model
from tensorloupe.engine.api.core import (
    AlreadyExists,
    Checkpoint,
    DiskPath,
    Location,
    TensorloupeError,
    cache_folder,
    working_folder,
)
from tensorloupe.engine.api.text import printable
from tensorloupe.gui.browse.workspace import Browser
from tensorloupe.gui.document import Document
from tensorloupe.gui.services import settings
from tensorloupe.gui.services.importing import importer
from tensorloupe.gui.services.worker import Stopped, Worker
from tensorloupe.gui.shell import actions
from tensorloupe.gui.shell.status import StatusBar
from tensorloupe.gui.shell.welcome import Welcome
from tensorloupe.gui.widgets import dialogs, icons, saving
from tensorloupe.gui.widgets.labels import Label
from tensorloupe.gui.widgets.records import RecordTable
from tensorloupe.gui.workspace import Workspace

if TYPE_CHECKING:
    from tensorloupe.engine.api.saving import Copied


class Window(QMainWindow):
    def __init__(self) -> None:
        super().__init__()
        self.setWindowIcon(QIcon(icons.pixmap("tensorloupe", 128)))
        self.setAcceptDrops(True)
        self.drafts: dict[Location, str] = {}  # export steps that were left unused, by their model
        self.last_opened: Sequence[Location] = []
        self.worker = Worker(self)
        self.worker.unexpected.connect(self.report_unexpected)
        self.status = StatusBar(self.worker)
        self.setStatusBar(self.status)
        self.browser = Browser(self.worker, self.export, self.export_weights_only)
        self.pages = QStackedWidget()
        self.pages.addWidget(self.browser)
        self.setCentralWidget(self.pages)
        self.next_page: QWidget = self.browser
        self.turn_timer = QTimer(self, singleShot=True, interval=50)
        self.turn_timer.timeout.connect(lambda: self._turn_to(self.next_page))
        self.veil = Label("Drop to open", "hero")
        self.veil.setObjectName("dropVeil")
        self.veil.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.veil.setParent(self)
        self.veil.hide()
        self.update_actions = actions.install(self)
        self.browser.changed.connect(self._on_changed)
        self.browser.detail.copy_asked.connect(self.copy_model)
        self.browser.counted.connect(self.status.show_count)
        self.resize(self.screen().availableSize().boundedTo(QSize(1400, 860)))
        self.restoreGeometry(settings.recall("geometry", QByteArray()))
        for splitter in self.browser.splitters:
            splitter.restoreState(settings.recall(splitter.objectName(), QByteArray()))
        self._on_changed()

    def open(self, paths: list[Path]) -> None:
        places = [DiskPath(path) for path in self._absolute(paths)]
        for place in places:
            self.browser.survey.search(place, show=place is places[0])
        if places:
            self.last_opened = places
            self._turn_to(self.browser)
            self.worker.submit("watch", lambda: settings.add_recent([*places]), lambda _: None)
        elif not self.browser.files.items_by_path:
            self._turn_to(Welcome(self.choose_files, self.choose_folder, self.open_sample, self.open))

    def _absolute(self, paths: list[Path]) -> list[Path]:
        """Return the paths in full, without the relative ones if the working folder is gone, which is reported."""
        try:
            with working_folder.explained():
                return [Path(os.path.abspath(path)) for path in paths]
        except TensorloupeError as error:
            dialogs.warn(self, str(error))
            return self._absolute([path for path in paths if path.is_absolute()])

    def choose_files(self) -> None:
        names, _ = QFileDialog.getOpenFileNames(self, "Open Models", dialogs.last_folder())
        self.open([Path(name) for name in names])

    def choose_folder(self) -> None:
        if name := QFileDialog.getExistingDirectory(self, "Open a Folder", dialogs.last_folder()):
            self.open([Path(name)])

    def open_sample(self) -> None:
        def write() -> Path:
            from tensorloupe.engine.api.sample import write_sample

            return write_sample(cache_folder() / "sample-vit")

        self.worker.submit("write", write, lambda path: self.open([path]))

    def close_file(self) -> None:
        if item := self.browser.files.current():
            self._turn_to(self.browser)
            self.browser.survey.close(item)
            self.open([])

    def export_weights_only(self) -> None:
        self.export(weights_only=True)

    def export(self, tab: str = "Options", weights_only: bool = False) -> None:
        """The current model, or as a batch all that are selected."""
        document, chosen = self.browser.document, self.browser.selected_models()
        batch = [model.path for model in chosen] if len(chosen) > 1 else []

        def show(previewed: Document) -> None:
            self._open_workspace(
                "export.workspace", lambda module: module.ExportWorkspace(previewed, self, batch, tab, weights_only)
            )

        if document and document.checkpoint:
            show(document)
        elif chosen:
            self.worker.submit("open", lambda: Document(chosen[0], open_model(chosen[0])), show)

    def compare(self) -> None:
        """The two models that are selected, that were opened together, or that are all there is; else the current."""
        chosen = [model.path for model in self.browser.selected_models()][:2]
        known = [path for path, item in self.browser.files.items_by_path.items() if item.model]
        pairs = (chosen, [path for path in self.last_opened if path in known], known)
        chosen = next((pair for pair in pairs if len(pair) == 2 and set(chosen) <= set(pair)), chosen)
        self._open_workspace("compare.workspace", lambda module: module.CompareWorkspace(chosen, known, self))

    def workspace(self) -> Workspace | None:
        return page if isinstance(page := self.pages.currentWidget(), Workspace) else None

    def table(self) -> RecordTable[Any] | None:
        """The one that has the focus, or else the first that is in view."""
        page = self.pages.currentWidget()
        tables = [table for table in page.findChildren(RecordTable) if table.isVisibleTo(page)] if page else []
        return max(tables, key=lambda table: (table.hasFocus(), table.width()), default=None)

    def save_table(self) -> None:
        if table := self.table():
            content = table.csv()
            saving.ask_and_save(
                self, self.worker, f"{table.accessibleName().lower()}.csv", "CSV (*.csv)", lambda _: [content()]
            )

    def copy_model(self) -> None:
        checkpoint = self.browser.document.checkpoint if self.browser.document else None
        if checkpoint and (
            folder := QFileDialog.getExistingDirectory(self, "Copy the Model To", dialogs.last_folder())
        ):
            self._copy_to(checkpoint, Path(folder), force=False)

    def _copy_to(self, checkpoint: Checkpoint, folder: Path, force: bool) -> None:
        """Copy a model. Ask before anything is replaced, and afterwards say what stayed behind."""

        def copied(files: "Copied") -> None:
            self.status.tell(f"Copied to {folder}")
            if files.notes:
                dialogs.inform(self, f"Copied to {folder}", files.notes)

        def failed(error: TensorloupeError) -> None:
            if isinstance(error, AlreadyExists):
                dialogs.confirm_replacing(self, folder, lambda: self._copy_to(checkpoint, folder, force=True))
            elif not isinstance(error, Stopped):
                dialogs.warn(self, str(error))

        def copy() -> "Copied":
            from tensorloupe.engine.api.saving import copy_checkpoint

            return copy_checkpoint(checkpoint, folder, force=force)

        self.worker.submit("write", copy, copied, failed)

    def escape(self) -> None:
        if not ((workspace := self.workspace()) and workspace.step_back()):
            self.back()

    def back(self, tab: str = "") -> None:
        if tab or self.pages.currentWidget() is self.browser:
            self.browser.show_model(tab)
        self._turn_to(self.browser)
        self.browser.recount()
        self.open([])
        if tab:
            self.browser.tab_bar().setFocus()

    def copy(self) -> None:
        """What has the focus copies itself, if it can; otherwise it is the table in view."""
        if own := getattr(QApplication.focusWidget(), "copy", None) or getattr(self.table(), "copy", None):
            own()

    def focus_filter(self) -> None:
        if workspace := self.workspace():
            workspace.filter_box().setFocus()
            workspace.filter_box().selectAll()

    def turn_tab(self, step: int) -> None:
        if workspace := self.workspace():
            workspace.tab_bar().turn(step)

    def about(self) -> None:
        dialogs.about(self)

    def report_unexpected(self, error: BaseException) -> None:
        dialogs.unexpected(self, error)

    def _open_workspace(self, module: str, make: Callable[[Any], QWidget]) -> None:
        self.worker.submit("view", importer(f"tensorloupe.gui.{module}"), lambda m: self._turn_to(make(m)))

    def _turn_to(self, page: QWidget) -> None:
        """Show `page`, and delete the workspace that is left. Only the browser outlives being left.

        An open menu or modal dialog may still act on that workspace, so the turn waits until it has closed.
        """
        previous = self.pages.currentWidget() or self.browser
        if self.next_page not in (page, previous):
            self._discard(self.next_page)
        self.next_page = page
        if page is not previous:
            if self.pages.indexOf(page) < 0:
                self.pages.addWidget(page)
            if previous is not self.browser and dialogs.is_any_open():
                self.turn_timer.start()
                return
            self.pages.setCurrentWidget(page)
            if page.focusProxy():
                page.setFocus()
            self._discard(previous)
        self.update_actions()

    def _discard(self, page: QWidget) -> None:
        if page is not self.browser:
            self.pages.removeWidget(page)
            self.worker.forget(page)
            page.deleteLater()

    def _on_changed(self) -> None:
        document = self.browser.document
        self.setWindowTitle(f"{printable(document.name)} – Tensorloupe" if document else "Tensorloupe")
        self.update_actions()

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if any(url.isLocalFile() for url in event.mimeData().urls()):
            event.setDropAction(Qt.DropAction.CopyAction)  # on a move, the file manager would delete the file
            event.accept()
            self.veil.setGeometry(self.pages.geometry().adjusted(12, 12, -12, -12))
            self.veil.raise_()
            self.veil.show()

    def dragLeaveEvent(self, event: QDragLeaveEvent) -> None:
        self.veil.hide()

    def dropEvent(self, event: QDropEvent) -> None:
        self.veil.hide()
        event.setDropAction(Qt.DropAction.CopyAction)
        event.accept()
        paths = [Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()]
        if not ((workspace := self.workspace()) and workspace.take([DiskPath(path) for path in paths])):
            self.open(paths)

    def closeEvent(self, event: QCloseEvent) -> None:
        sizes = {splitter.objectName(): splitter.saveState() for splitter in self.browser.splitters}
        settings.remember(geometry=self.saveGeometry(), **sizes)
        self.hide()
        self.worker.stop()
