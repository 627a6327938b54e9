"""Opening models, and moving among the workspaces."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar, cast

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QMainWindow

from tensorloupe.engine.api.browsing import looks_like_run, open_model
from tensorloupe.engine.api.core import (
    Checkpoint,
    Location,
    Node,
    Option,
    TensorloupeError,
    as_location,
    working_folder,
)
from tensorloupe.gui.browse.workspace import BrowseWorkspace
from tensorloupe.gui.document import GraphSubject
from tensorloupe.gui.services import settings
from tensorloupe.gui.services.importing import importer
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.shell import copying, lazy_workspaces
from tensorloupe.gui.shell.choices import Choices
from tensorloupe.gui.shell.history import History, Place
from tensorloupe.gui.shell.pages import Pages
from tensorloupe.gui.shell.welcome import Welcome
from tensorloupe.gui.widgets import dialogs
from tensorloupe.gui.widgets.status_bar import StatusBar
from tensorloupe.gui.workspace import ExportSubject, Workspace

if TYPE_CHECKING:
    from tensorloupe.gui.export.workspace import ExportWorkspace

T = TypeVar("T")


class _Entrance(NamedTuple):
    """How a workspace is opened on what Browse has chosen, what that is, and whether there is anything at all."""

    open: Callable[[], None]
    chosen: Callable[[], object]
    is_possible: Callable[[], object] = lambda: True


class Navigator(QMainWindow):
    """The part of the main window that its workspaces know, as a `Shell`."""

    moved = Signal()  # Another place is in view, or more of the current model has arrived.

    def __init__(self) -> None:
        super().__init__()
        self.drafts: dict[Location, str] = {}
        self.history = History()
        self._is_returning = False  # Browse passes through other places on its way to one of the history.
        self._is_usual_export = False  # Export was opened on what Browse had chosen, with no option set.
        self.worker = Worker(self)
        self.status = StatusBar(self.worker)
        self.browser = BrowseWorkspace(self)
        self.pages = Pages(self.browser, self.worker)
        self.choices = choices = Choices(self.browser)
        self._entrances = {
            "Graph": _Entrance(self.graph, choices.for_graph, self.browser.checkpoint),
            "Compare": _Entrance(self.compare, choices.for_pair),
            "Run": _Entrance(self.follow_run, choices.for_run),
            "Export": _Entrance(self.export_in_view, choices.for_export, self.browser.can_export),
            "Bake": _Entrance(self.bake, choices.for_pair),
            "Extract": _Entrance(self.extract, choices.for_pair),
        }
        self.setStatusBar(self.status)
        self.setCentralWidget(self.pages)
        self.pages.turned.connect(self._on_moved)
        self.browser.changed.connect(self._on_moved)
        self.browser.tensors.chosen.connect(self._remember_place)
        self.browser.structure.chosen.connect(self._remember_place)

    # Opening and closing models.

    def open(self, paths: Sequence[Path | Location]) -> None:
        """Add the models at some paths to the file tree, and show the first."""
        locations = self._absolute(paths)
        if not locations:
            self._welcome_if_empty()
            return
        for location in locations:
            self.browser.watcher.add(location, show=location is locations[0])
        self.choices.last_opened = locations
        self.pages.turn_to(self.browser)
        self.worker.submit("watch", lambda: settings.add_recent(locations), lambda _: None)
        if len(locations) == 1:
            self.worker.submit(
                "open", partial(looks_like_run, locations[0]), partial(self._follow_if, locations), lambda _: None
            )

    def reload(self) -> None:
        if workspace := self.workspace():
            for path in workspace.paths():
                path.refresh()
            workspace.reload()

    def close_current(self) -> None:
        """Close the workspace that is in view or, in Browse, the current model with the workspaces that show it."""
        workspace, item = self.workspace(), self.browser.files.current()
        if workspace and workspace is not self.browser:
            self.pages.let_go(workspace)
            self._turn_to_browser()
        elif item:
            self.browser.watcher.close(item)
            for kept in list(self.pages.kept.values()):
                if kept is not self.browser and kept.is_about(item.path):
                    self.pages.let_go(kept)
            self._welcome_if_empty()

    def copy_model(self) -> None:
        if checkpoint := self.browser.checkpoint():
            copying.ask_and_copy(self, self.worker, checkpoint)

    def listed_models(self) -> list[Location]:
        return self.choices.listed()

    def selected_models(self) -> list[Location]:
        return self.choices.selected()

    def _follow_if(self, opened: Sequence[Location], is_run: bool) -> None:
        if is_run and self.choices.last_opened is opened and self.workspace() is self.browser:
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
            self.pages.turn_to(Welcome(self))

    # Opening a workspace.

    def export_in_view(self) -> None:
        """Export the result or the model that the workspace in view shows, or else what Browse has chosen."""
        workspace, kept = self.workspace(), self._kept_export()
        result = workspace.own_result() if workspace else None
        if kept and (kept is workspace or (result and result == kept.subject.source)):
            self.pages.turn_to(kept)
        elif workspace and result:
            workspace.export()
        else:
            self.export()

    def export(self, *, tab: str = "", options: Sequence[Option] = ()) -> None:
        """Export the current model or the selected ones. Without options, an earlier export of them goes on."""
        document, selected, kept = self.browser.document, self.browser.selected_models(), self._kept_export()
        if kept and self._is_usual_export and selected and kept.origin == self.choices.for_export() and not options:
            self.pages.turn_to(kept)
            if tab:
                kept.show_tab(tab)
            return
        batch = [model.path for model in selected] if len(selected) > 1 and not options else []
        weights_only = bool(document and document.is_suspect)

        def show(name: str, checkpoint: Checkpoint) -> None:
            self._is_usual_export = not options
            subject = ExportSubject(name, checkpoint, batch, tab or "Options", weights_only, options=options)
            self._enter(lazy_workspaces.export, lambda make: make(self, subject))

        if document and document.checkpoint:
            show(document.name, document.checkpoint)
        elif selected:
            self.worker.submit("open", partial(open_model, selected[0]), partial(show, selected[0].name))
        else:
            self.status.tell("Select the models to export first.", "muted")

    def export_result(self, subject: ExportSubject) -> None:
        """Open the Export workspace on a model that a workspace has at hand."""
        self._is_usual_export = False
        self._enter(lazy_workspaces.export, lambda make: make(self, subject))

    def _kept_export(self) -> "ExportWorkspace | None":
        return cast("ExportWorkspace | None", self.pages.kept.get("Export"))

    def follow_run(self, paths: Sequence[Location] = ()) -> None:
        """Open the Run workspace: on some paths, or else on the selected models, or on the folder that is in view."""
        paths = paths or self.choices.run()
        self._enter(lazy_workspaces.run, lambda make: make(self, paths))

    def compare(self) -> None:
        paths = self.choices.pair()
        self._enter(lazy_workspaces.compare, lambda make: make(self, paths))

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
            self._enter(lazy_workspaces.graph, lambda make: make(self, subject, start))

    def bake(self, paths: Sequence[Location] = ()) -> None:
        """Open the workspace that bakes an adapter into a model: on these two, or else on those that are selected."""
        paths, document = paths or self.choices.pair(), self.browser.document
        adapter = document.model.path if document and document.is_adapter else None
        self._enter(lazy_workspaces.bake, lambda make: make(self, paths, is_adapter=list(paths) == [adapter]))

    def extract(self) -> None:
        """Open the workspace that makes a LoRA: from the current adapter, or from two models."""
        document = self.browser.document
        paths = [document.model.path] if document and document.is_adapter else self.choices.pair()
        self._enter(lazy_workspaces.extract, lambda make: make(self, paths))

    def _enter(self, import_class: Callable[[], T], create: Callable[[T], Workspace]) -> None:
        """Have the worker import a workspace's class, and then turn to the workspace that `create` makes of it."""

        def on_imported(imported: T) -> None:
            workspace = create(imported)
            workspace.origin = self._entrances[workspace.title].chosen()
            self.pages.turn_to(workspace)

        self.worker.submit("view", importer(import_class), on_imported)

    # Returning to a workspace.

    def workspace(self) -> Workspace | None:
        """Return the workspace that is in view, or None on the welcome page."""
        page = self.pages.currentWidget()
        return page if isinstance(page, Workspace) else None

    def can_visit(self, title: str) -> bool:
        """Return whether a workspace is open, or Browse has something to open it on."""
        return title in self.pages.kept or bool(self._entrances[title].is_possible())

    def visit(self, title: str) -> None:
        """Turn to a workspace as it was left, or open it anew if Browse has since chosen another subject for it."""
        kept, current = self.pages.kept.get(title), self.workspace()
        if kept is self.browser:
            self._turn_to_browser()
        elif title == "Export" and current and current.own_result():
            self.export_in_view()
        elif kept and kept.is_worth_keeping() and self._entrances[title].chosen() in (None, kept.origin):
            self.pages.turn_to(kept)
        elif not kept or kept is not current:
            self._entrances[title].open()

    def show_tensor(self, checkpoint: Checkpoint, name: str) -> None:
        """Return to Browse, and select one of a model's tensors."""
        self._turn_to_browser()
        if (current := self.browser.checkpoint()) and current.path == checkpoint.path:
            self.browser.reveal(name)
            self.browser.tensors.table.setFocus()
        else:
            self.browser.awaited = checkpoint.path, name
            self.open([checkpoint.path])

    def show_model_tab(self, title: str) -> None:
        """Return to Browse, and show one of the current model's tabs."""
        self.browser.show_model(title)
        self._turn_to_browser()
        self.browser.tab_bar().setFocus()

    def back(self) -> None:
        """Return to Browse or, if that is in view already, from a tensor to its model."""
        if self.workspace() is self.browser:
            self.browser.show_model()
        self._turn_to_browser()

    def go_back(self) -> None:
        self._go_to(self.history.back())

    def go_forward(self) -> None:
        self._go_to(self.history.forward())

    def _go_to(self, place: Place | None) -> None:
        if place:
            self._is_returning = True
            if place.path:
                self.browser.return_to(place.path, place.tensor, place.query, place.branch)
            self._is_returning = False
            self.pages.turn_to(place.workspace)

    def _turn_to_browser(self) -> None:
        self.pages.turn_to(self.browser)
        self._welcome_if_empty()

    def _on_moved(self) -> None:
        workspace, item = self.workspace(), self.browser.item
        if self._is_returning:
            return
        if workspace and workspace is not self.browser:
            self.history.arrive(Place(workspace))
        elif workspace and item:
            self.history.arrive(Place(workspace, item.path))
            self._remember_place()
        self.history.keep(self._exists)
        if self.status.count != (count := workspace.count if workspace else ""):
            self.status.show_count(count)
        self.moved.emit()

    def _remember_place(self) -> None:
        here, item, tensor = self.history.here, self.browser.item, self.browser.tensors.table.current()
        if here and item and here.path == item.path and self.browser.checkpoint():
            here.tensor, here.query = tensor.name if tensor else None, self.browser.tensors.filter.text()
            if self.browser.structure.root:
                here.branch = branch.prefix if (branch := self.browser.tensors.branch) else ""

    def _exists(self, place: Place) -> bool:
        is_kept = place.workspace in self.pages.kept.values()
        return is_kept and (place.path is None or place.path in self.browser.files.items_by_path)
