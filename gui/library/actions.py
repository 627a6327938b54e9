"""Asking about, carrying out and reporting the changes that a user makes to a library's files."""

from collections.abc import Callable, Sequence
from functools import partial

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QFileDialog, QInputDialog, QWidget

from tensorloupe.engine.api.browsing import LocatedModel
from tensorloupe.engine.api.core import DiskPath, Location, TensorloupeError
from tensorloupe.engine.api.keeping import Outcome, move_models, rename_model, trash_models
from tensorloupe.engine.api.text import plural, some
from tensorloupe.gui.files.tree import FileItem, FileTree
from tensorloupe.gui.widgets import dialogs
from tensorloupe.gui.widgets.labels import copy_text
from tensorloupe.gui.workspace import Shell


class Actions(QObject):
    """The commands on a library's models."""

    finished = Signal()  # Files may have changed.

    def __init__(self, view: QWidget, files: FileTree, shell: Shell) -> None:
        super().__init__(view)
        self.view = view
        self.files = files
        self.shell = shell
        self.duplicate_sets: Sequence[Sequence[Location]] = ()  # These are the sets that the user is looking at.

    def opened_paths(self) -> list[Location]:
        """Return all that is open in the window. Links anywhere in it must go on working."""
        items = map(self.files.topLevelItem, range(self.files.topLevelItemCount()))
        return [item.path for item in items if isinstance(item, FileItem)]

    def copy_triggers(self, item: FileItem) -> None:
        if item.entry and item.entry.trigger_phrase:
            copy_text(item.entry.trigger_phrase)
            self.shell.status.tell("Copied the triggers.")

    def rename(self, model: LocatedModel) -> None:
        old = model.path.name if model.is_folder else model.path.stem
        typed, is_accepted = QInputDialog.getText(self.view, "Rename", "New name, for its side files too:", text=old)
        stem = typed.strip() if model.is_folder else typed.strip().removesuffix(model.path.suffix)
        if is_accepted and stem != old:
            self.run(partial(rename_model, model, stem, self.opened_paths()))

    def move(self, models: Sequence[LocatedModel]) -> None:
        title = f"Move {plural(len(models), 'Model')} To"
        if folder := QFileDialog.getExistingDirectory(self.view, title, str(models[0].path.parent)):
            self.run(partial(move_models, models, DiskPath(folder), self.opened_paths()))

    def trash(self, models: Sequence[LocatedModel]) -> None:
        names = some(model.name for model in models)
        whole = " A model's folder goes with everything in it." if any(model.is_folder for model in models) else ""
        question = f"Send {names} to the trash? Side files go too.{whole}"
        self.confirm(
            question, "Send to the Trash", partial(trash_models, models, self.opened_paths(), self.duplicate_sets)
        )

    def confirm(self, question: str, verb: str, work: Callable[[], Outcome]) -> None:
        """Ask a question, and run `work` if the user presses the button with the verb."""
        dialogs.confirm(self.view, question, verb, lambda: self.run(work))

    def run(self, work: Callable[[], Outcome]) -> None:
        self.shell.worker.submit("write", work, self._on_done, self._on_failed)

    def _on_done(self, outcome: Outcome) -> None:
        self.finished.emit()
        if outcome.refused:
            headline = f"{len(outcome.refused):,} not done" + (
                f", {len(outcome.done):,} done." if outcome.done else "."
            )
            dialogs.inform(self.view, headline, [*outcome.refused, *outcome.done])
        elif len(outcome.done) == 1:
            self.shell.status.tell(outcome.done[0])
        else:
            dialogs.inform(self.view, f"All {len(outcome.done):,} are done.", outcome.done)

    def _on_failed(self, error: TensorloupeError) -> None:
        self.finished.emit()
        self.shell.worker.report(error)
