"""The two sides of the boundary between the main window and its workspaces, such as Browse, Compare and Export."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import ClassVar, Protocol

from msgspec import Struct
from PySide6.QtWidgets import QLineEdit

from tensorloupe.engine.api.core import Checkpoint, Location, Node, Option, Tensor
from tensorloupe.gui.document import GraphSubject
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets.enlarging import EnlargeButton
from tensorloupe.gui.widgets.layouts import Panel
from tensorloupe.gui.widgets.status_bar import StatusBar
from tensorloupe.gui.widgets.tab_bar import TabBar


class ExportSubject(Struct, frozen=True, eq=False):
    """What the Export workspace opens on.

    Attributes:
        name: The model's name, for the heading.
        batch: The paths of several models to export with the same steps, or none to export only `checkpoint`.
        tab: The tab to open.
        weights_only: Whether to leave the model's code behind at first.
        steps: A recipe's text for the Steps tab.
        options: The settings to start with.
        source: The `own_result` of another workspace that this stands for.
        made_from: The models that it was worked out from, if it is in no file.
        tag: The word that the suggested name ends with.
    """

    name: str
    checkpoint: Checkpoint
    batch: Sequence[Location] = ()
    tab: str = "Options"
    weights_only: bool = False
    steps: str = ""
    options: Sequence[Option] = ()
    source: object = None
    made_from: Sequence[Location] = ()
    tag: str = "export"


class Shell(Protocol):
    """What a workspace may ask of the main window."""

    worker: Worker
    status: StatusBar
    drafts: dict[Location, str]  # Export steps that were written but not yet used, by their model's path.

    def open(self, paths: Sequence[Path | Location]) -> None:
        """Add the models at some paths to the file tree, and show the first in Browse."""

    def workspace(self) -> "Workspace | None":
        """Return the workspace that is in view."""

    def listed_models(self) -> list[Location]:
        """Return the paths of the models in the file tree."""

    def selected_models(self) -> list[Location]:
        """Return the paths of the models that are selected in Browse."""

    def export_in_view(self) -> None:
        """Export the result or the model that the workspace in view shows, or else what Browse has chosen."""

    def export(self, *, tab: str = "", options: Sequence[Option] = ()) -> None:
        """Export the current model or the selected ones. Without options, an earlier export of them goes on."""

    def graph(self, at: Node | None = None, subject: GraphSubject | None = None) -> None:
        """Open the Graph workspace on a model, or else on the current one, at a node or at the current tensor."""

    def show_tensor(self, checkpoint: Checkpoint, name: str) -> None:
        """Return to Browse, and select one of a model's tensors."""

    def bake(self, paths: Sequence[Location] = ()) -> None:
        """Open the workspace that bakes an adapter into a model: on these two, or else on those that are selected."""

    def extract(self) -> None:
        """Open the workspace that makes a LoRA: from the current adapter, or from two models."""

    def export_result(self, subject: ExportSubject) -> None:
        """Open the Export workspace on a model that a workspace has at hand."""

    def copy_model(self) -> None:
        """Ask for a folder, and copy the current model there with all its files."""


class Workspace(Panel):
    """A page that fills the main window. The window's commands reach it through these methods."""

    title: ClassVar[str]  # This names its tab. The window keeps one workspace of each title.

    def __init__(self, shell: Shell, name: str = "workspace") -> None:
        super().__init__(name)
        self.shell = shell
        self.count = ""
        self.origin: object = None  # This is what Browse had chosen when it was opened.

    def show_count(self, text: str) -> None:
        """Set the text that the status bar has while this workspace is in view."""
        self.count = text
        if self.shell.workspace() is self:
            self.shell.status.show_count(text)

    def is_about(self, path: Location) -> bool:
        """Return whether it shows the model at a path, one in that folder, or a folder that holds it."""
        return any(own.is_relative_to(path) or path.is_relative_to(own) for own in self.paths())

    def subject_name(self) -> str:
        """Return what it is about, for the window's title."""
        return self.title

    def reload(self) -> None:
        """Read its models again, and keep the user's choices."""
        raise NotImplementedError

    def own_result(self) -> object:
        """Return a value that stands for what `export` would give now, or None to export what Browse has chosen."""
        return None

    def export(self) -> None:
        """Open Export on its `own_result`."""
        raise NotImplementedError

    def findable(self) -> tuple[Sequence[Tensor], Callable[[str], None]] | None:
        """Return the tensors that Ctrl+K finds and the function that selects one by name, if not those of Browse."""
        return None

    def is_worth_keeping(self) -> bool:
        """Return whether there is anything in it to come back to."""
        return True

    def paths(self) -> Sequence[Location]:
        """Return the paths of the models that it shows."""
        return ()

    def enlarger(self) -> EnlargeButton:
        """Return the button of the pane that F11 gives the whole window."""
        raise NotImplementedError

    def filter_box(self) -> QLineEdit:
        """Return the box that Ctrl+F goes to."""
        raise NotImplementedError

    def tab_bar(self) -> TabBar:
        """Return the tabs that Ctrl+Tab turns."""
        raise NotImplementedError

    def take(self, paths: Sequence[Location]) -> bool:
        """Use files that were dropped on the workspace. Return False to have the window open them instead."""
        return False

    def step_back(self) -> bool:
        """Handle Esc inside the workspace. Return False to have the window leave the workspace instead."""
        return False
