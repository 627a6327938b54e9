"""Opening models, and moving among the workspaces."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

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
from tensorloupe.engine.api.text import natural
from tensorloupe.gui.browse.workspace import BrowseWorkspace
from tensorloupe.gui.document import GraphSubject
from tensorloupe.gui.services import settings
from tensorloupe.gui.services.importing import importer
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.shell import copying, lazy_workspaces
from tensorloupe.gui.shell.history import History, Place
from tensorloupe.gui.shell.pages import Pages
from tensorloupe.gui.shell.welcome import Welcome
from tensorloupe.gui.widgets import dialogs
from tensorloupe.gui.widgets.status_bar import StatusBar
from tensorloupe.gui.workspace import Workspace

T = TypeVar("T")


class Navigator(QMainWindow):
    """The part of the main window that its workspaces know, as a `Shell`."""

    moved = Signal()  # Another place is in view, or more of the current model has arrived.

    def __init__(self) -> None:
        super().__init__()
        self.drafts: dict[Location, str] = {}
        self.last_opened: Sequence[Location] = []
        self.history = History()
        self._is_returning = False  # Browse passes through other places on its way to one of the history.
        self._exports_a_result = False  # Export was opened by another workspace, and not on what Browse has chosen.
        self.origins: dict[str, object] = {}  # What Browse had chosen when each kept workspace was opened.
        self.worker = Worker(self)
        self.status = StatusBar(self.worker)
        self.browser = BrowseWorkspace(self)
        self.pages = Pages(self.browser, self.worker)
        self.setStatusBar(self.status)
        self.setCentralWidget(self.pages)
        self.pages.turned.connect(self._on_moved)
        self.browser.changed.connect(self._on_moved)
        self.browser.tensors.chosen.connect(self._remember_tensor)
        self.browser.watcher.outdated.connect(self._let_go_of_outdated)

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

    def reload(self) -> None:
        if item := self.browser.item:
            self._let_go_of_outdated(item.path)
            self.browser.reload()

    def close_file(self) -> None:
        if item := self.browser.files.current():
            self.pages.turn_to(self.browser)
            self.browser.watcher.close(item)
            is_empty = not self.browser.files.items_by_path
            self._let_go(lambda workspace: is_empty or workspace.is_about(item.path))
            self._welcome_if_empty()

    def copy_model(self) -> None:
        document = self.browser.document
        if document and document.checkpoint:
            copying.ask_and_copy(self, self.worker, document.checkpoint)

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
            self.pages.turn_to(Welcome(self))

    def _let_go_of_outdated(self, path: Location) -> None:
        self._let_go(lambda workspace: workspace.is_about(path) and not workspace.follows_changes)

    def _let_go(self, is_unwanted: Callable[[Workspace], bool]) -> None:
        for workspace in list(self.pages.kept.values()):
            if workspace is not self.browser and is_unwanted(workspace):
                self.pages.let_go(workspace)

    # Opening a workspace anew.

    def export(self, *, tab: str = "Options", options: Sequence[Option] = ()) -> None:
        """Open the Export workspace on the current model, or on all that are selected as a batch."""
        document, selected = self.browser.document, self.browser.selected_models()
        batch = [model.path for model in selected] if len(selected) > 1 else []
        weights_only = bool(document and document.is_suspect)

        def show(name: str, checkpoint: Checkpoint) -> None:
            self._exports_a_result = False
            self._enter(
                lazy_workspaces.export, lambda make: make(self, name, checkpoint, batch, tab, weights_only, "", options)
            )

        if document and document.checkpoint:
            show(document.name, document.checkpoint)
        elif selected:
            self.worker.submit("open", partial(open_model, selected[0]), partial(show, selected[0].name))
        else:
            self.status.tell("Select the models to export first.", "muted")

    def export_chosen(self) -> None:
        """Export what Browse has chosen, and go on with an earlier export of the same."""
        if self._exports_a_result and (kept := self.pages.kept.get("Export")) and kept is not self.workspace():
            self.pages.let_go(kept)
        self.visit("Export")

    def export_result(self, name: str, checkpoint: Checkpoint, steps: str = "") -> None:
        """Open the Export workspace on a model that a workspace has at hand, with a recipe's text as its steps."""
        self._exports_a_result = True
        self._enter(lazy_workspaces.export, lambda make: make(self, name, checkpoint, [], "Options", False, steps))

    def follow_run(self, paths: Sequence[Location] = ()) -> None:
        """Open the Run workspace: on some paths, or else on the selected models, or on the folder that is in view."""
        paths = paths or self._run_paths()
        self._enter(lazy_workspaces.run, lambda make: make(self, paths))

    def compare(self) -> None:
        paths = self._pair()
        self._enter(lazy_workspaces.compare, lambda make: make(self, paths, self._listed_models()))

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

    def bake(self, paths: Sequence[Location] = ()) -> None:
        """Open the workspace that bakes an adapter into a model: on these two, or else on those that are selected."""
        paths = paths or self._pair()
        self._enter(lazy_workspaces.bake, lambda make: make(self, paths, self._listed_models()))

    def extract(self) -> None:
        """Open the workspace that makes a LoRA: from the current adapter, or from two models."""
        document = self.browser.document
        paths = [document.model.path] if document and document.is_adapter else self._pair()
        self._enter(lazy_workspaces.extract, lambda make: make(self, paths, self._listed_models()))

    def _enter(self, import_class: Callable[[], T], create: Callable[[T], Workspace]) -> None:
        """Have the worker import a workspace's class, and then turn to the workspace that `create` makes of it."""

        def on_imported(imported: T) -> None:
            workspace = create(imported)
            self.origins[workspace.title] = self._chosen_for(workspace.title)
            self.pages.turn_to(workspace)

        self.worker.submit("view", importer(import_class), on_imported)

    def _listed_models(self) -> list[Location]:
        return [path for path, item in self.browser.files.items_by_path.items() if item.model]

    def _selected_paths(self) -> list[Location]:
        return [model.path for model in self.browser.selected_models()]

    def _pair(self) -> list[Location]:
        """Return the selected models, completed to a pair if two were opened together or only two are listed."""
        listed, selected = self._listed_models(), self._selected_paths()[:2]
        opened = self.last_opened if len(self.last_opened) == 2 else ()
        opened_together = [model for path in opened for model in listed if model.is_relative_to(path)]
        for pair in (selected, opened_together, listed):
            if len(pair) == 2 and set(selected) <= set(pair):
                return pair
        return selected

    def _run_paths(self) -> list[Location]:
        item, selected = self.browser.item, self._selected_paths()
        if len(selected) > 1:
            return sorted(selected, key=lambda path: natural(str(path)))
        return [item.path.parent if item.model else item.path] if item else []

    # Returning to a workspace.

    def workspace(self) -> Workspace | None:
        """Return the workspace that is in view, or None on the welcome page."""
        page = self.pages.currentWidget()
        return page if isinstance(page, Workspace) else None

    def can_visit(self, title: str) -> bool:
        """Return whether a workspace is open, or Browse has something to open it on."""
        item, document = self.browser.item, self.browser.document
        has_subject = {
            "Graph": document and document.checkpoint,
            "Export": (document and document.tensors) or (item and not item.model),
        }
        return title in self.pages.kept or bool(has_subject.get(title, True))

    def visit(self, title: str) -> None:
        """Turn to a workspace as it was left, or open it anew if Browse has since chosen another subject for it."""
        kept = self.pages.kept.get(title)
        if kept is self.browser:
            self._turn_to_browser()
        elif kept and kept is self.workspace():
            return
        elif kept and kept.is_worth_keeping() and self._chosen_for(title) in (None, self.origins[title]):
            self.pages.turn_to(kept)
        else:
            openers: dict[str, Callable[[], None]] = {
                "Graph": self.graph,
                "Compare": self.compare,
                "Run": self.follow_run,
                "Export": self.export,
                "Bake": self.bake,
                "Extract": self.extract,
            }
            openers[title]()

    def _chosen_for(self, title: str) -> object:
        """Return what Browse has chosen that a workspace could open on, or None if that is nothing definite."""
        item, selected = self.browser.item, self._selected_paths()
        if title == "Export":
            return selected or None
        if title == "Graph":
            tensor = self.browser.tensors.table.current()
            return (item.path, tensor and tensor.name) if item and item.model else None
        if title == "Run":
            return self._run_paths() if len(selected) > 1 or (item and not item.model) else None
        pair = self._pair()
        return set(pair) if len(pair) == 2 else None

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
                self.browser.return_to(place.path, place.tensor)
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
            self._remember_tensor()
        self.history.keep(self._exists)
        if self.status.count != (count := workspace.count if workspace else ""):
            self.status.show_count(count)
        self.moved.emit()

    def _remember_tensor(self) -> None:
        here, item, tensor = self.history.here, self.browser.item, self.browser.tensors.table.current()
        if here and item and here.path == item.path and self.browser.document and self.browser.document.checkpoint:
            here.tensor = tensor.name if tensor else None

    def _exists(self, place: Place) -> bool:
        is_kept = place.workspace in self.pages.kept.values()
        return is_kept and (place.path is None or place.path in self.browser.files.items_by_path)
