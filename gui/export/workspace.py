"""File ▸ Export: the steps on one side, and on the other what they would give."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec import structs
from PySide6.QtCore import Qt
from PySide6.QtGui import QAction, QKeySequence, QShortcut, QShowEvent
from PySide6.QtWidgets import QLineEdit, QScrollArea, QStackedWidget

from tensorloupe.engine.api.browsing import open_checkpoint
from tensorloupe.engine.api.core import Checkpoint, DiskPath, Location, Root, TensorloupeError, find_roots
from tensorloupe.engine.api.export import (
    ConfigIncomplete,
    Conversion,
    ExportRequest,
    Preview,
    Recipe,
    RecipeFailed,
    Remapped,
    available_recipes,
    command_line,
    preview_export,
    recoverable,
    suggested_folder,
    suggested_target,
)
from tensorloupe.engine.api.library import count, identify
from tensorloupe.engine.api.text import plural, shorten
from tensorloupe.gui.detail.details import tensor_details
from tensorloupe.gui.detail.pane import DetailPane
from tensorloupe.gui.detail.subjects import TensorSubject
from tensorloupe.gui.export.config import ConfigPane
from tensorloupe.gui.export.costs import CostPane
from tensorloupe.gui.export.destination import Destination
from tensorloupe.gui.export.editing import commit_edits
from tensorloupe.gui.export.form import ExportForm
from tensorloupe.gui.export.metadata import MetadataPane
from tensorloupe.gui.export.remedies import Remedies
from tensorloupe.gui.export.side_files import SideFilesPane
from tensorloupe.gui.export.steps import StepsPane
from tensorloupe.gui.export.table import PreviewPane
from tensorloupe.gui.export.target import TargetPane
from tensorloupe.gui.files.change_watch import ChangeWatch
from tensorloupe.gui.services.worker import Channel
from tensorloupe.gui.widgets import context_menus, saving
from tensorloupe.gui.widgets.controls import button
from tensorloupe.gui.widgets.enlarging import EnlargeButton
from tensorloupe.gui.widgets.labels import ElidedLabel, capitalised, copy_text
from tensorloupe.gui.widgets.layouts import Panel, column, row, splitter
from tensorloupe.gui.widgets.tab_bar import TabBar
from tensorloupe.gui.workspace import ExportSubject, Shell, Workspace

if TYPE_CHECKING:
    from tensorloupe.engine.api.analysis import Stats

TABS = ["Options", "Files", "Steps", "Target", "Config", "Metadata", "Cost"]
ERRORS_SHOWN = 8


class _Suggestions(NamedTuple):
    """What the workspace offers for a model, before the user has chosen anything."""

    roots: list[Root]
    recipes: list[tuple[Recipe, bool]]  # Each comes with whether it suits the model.
    destination: Path
    is_quantised: bool
    fitting: list[str]  # The architectures that fit the model, and whose config can be recovered.
    other_architectures: list[str]


class _SavedSteps(NamedTuple):
    """The file that holds the user's own steps for a copied command line, and the text that was saved there."""

    text: str
    path: Path


def _brief(notes: Sequence[str]) -> str:
    """Return an export's notes for the foot of the preview. The Files tab has the whole lists."""
    return "\n".join(shorten(note, 240) for note in notes)


class ExportWorkspace(Workspace):
    """Previews an export after every change to its tabs, and saves what was previewed."""

    title = "Export"

    def __init__(self, shell: Shell, subject: ExportSubject) -> None:
        super().__init__(shell)
        self.subject = subject
        self.checkpoint = checkpoint = subject.checkpoint
        self.batch = batch = subject.batch
        self.is_outdated = False  # A model that is in no file was worked out from files that have since changed.
        self.reopener = Channel(shell.worker, "open", self)
        # Saving refuses files that have changed, so it is enough to look when the user comes back.
        self.files = ChangeWatch(self, shell.worker, polls=False)
        self.files.watch(subject.made_from or [checkpoint.path])
        self.planner = Channel(shell.worker, "plan", self)
        self.preview = Preview()
        self.plan_stats: dict[str, Stats] = {}  # What the detail pane has measured of the plan's tensors.
        self.saved_steps: _SavedSteps | None = None
        self.form = ExportForm()
        self.result = PreviewPane(shell.worker)
        self.table = self.result.table
        self.steps = StepsPane(shell.worker, self.result.selected_names, self.save_recipe)
        self.fitting = TargetPane(checkpoint, shell.worker)
        self.config = ConfigPane()
        self.metadata = MetadataPane(checkpoint.metadata, checkpoint.plain_values)
        self.side_files = SideFilesPane(subject.weights_only, is_batch=bool(batch))
        self.costs = CostPane(shell.worker)
        self.remedies = Remedies(self.form, self.side_files, self.config, self.metadata, self.show_tab)
        self.detail = DetailPane(shell.worker)
        self.foot = Destination(shell, self._require_unchanged)
        self._lay_out(f"{plural(len(batch), 'model')}, previewing {subject.name}" if batch else subject.name)
        self.detail.hide()
        if draft := shell.drafts.get(checkpoint.path):
            self.steps.editor.setPlainText(draft)
        if subject.steps:
            self.steps.replace(subject.steps)
        self._connect()
        self.show_tab("Steps" if (draft or subject.steps) and subject.tab == "Options" else subject.tab)
        self.setEnabled(False)
        self.planner.submit(partial(self._suggestions_for, checkpoint), self._offer)

    def _lay_out(self, heading: str) -> None:
        title = ElidedLabel("headline")
        title.setText(f"Export {heading}")
        command = button("Copy the command line", self.copy_command, "link")
        if isinstance(self.checkpoint, Remapped):  # No command starts from a model that is in no file.
            command.hide()
        head = Panel("bar", row(title, command, margins=(16, 12, 14, 12), grow=title))
        options = QScrollArea(widgetResizable=True)
        options.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.pages = QStackedWidget()
        self.tabs = TabBar()
        self.tabs.present(TABS, 0)
        self.tabs.chosen.connect(self.pages.setCurrentIndex)
        side = Panel()
        self.side_enlarger = EnlargeButton(side)
        tabs = Panel("bar", row(self.tabs, self.side_enlarger, margins=(8, 8, 8, 1), spacing=0, grow=self.tabs))
        side.setLayout(column(tabs, self.pages, grow=self.pages))
        body = splitter("", (side, 440), (self.result, 1000), (self.detail, 400))
        body.setStretchFactor(1, 1)
        self.setLayout(column(head, body, self.foot, grow=body))
        # The pages go in last, since Qt styles a widget again whenever any of its ancestors gets a parent.
        for page in (options, self.side_files, self.steps, self.fitting, self.config, self.metadata, self.costs):
            self.pages.addWidget(page)
        options.setWidget(self.form)

    def _connect(self) -> None:
        for part in (self.form, self.side_files, self.steps, self.config, self.metadata, self.foot):
            part.changed.connect(self.replan)
        self.files.changed.connect(self._on_files_changed)
        for enlarger in self.findChildren(EnlargeButton):
            enlarger.restored.connect(self._show_details)
        self.costs.kept.connect(self.remedies.keep_dtype)
        self.fitting.changed.connect(self._replan_and_keep_asking)
        for menu in (self.config.architecture, self.form.recipe):
            menu.currentIndexChanged.connect(self._suit_destination)
        for keys in ("Ctrl+Return", "Ctrl+Enter"):
            QShortcut(QKeySequence(keys), self, self.foot.ask)
        self.foot.saved.connect(lambda: self.shell.drafts.pop(self.checkpoint.path, None))
        self.foot.noted.connect(lambda notes: self.result.say(_brief(notes), "muted"))
        self.foot.failed.connect(self._show_errors)
        self.steps.refused.connect(lambda error: self._show_errors([error]))
        self.fitting.accepted.connect(self.steps.add)
        self.fitting.accepted.connect(lambda: self.foot.target.setFocus())
        self.table.selectionModel().currentRowChanged.connect(self._show_details)
        context_menus.attach(self.table, self._row_menu)
        self.detail.left_tensor.connect(self.table.selectionModel().clear)

    def _suggestions_for(self, checkpoint: Checkpoint) -> _Suggestions:
        """Return what to offer for a model. This runs on the worker."""
        identity = identify(checkpoint)
        fitting = [name for name in identity.architectures if name in recoverable()]
        folder = suggested_folder(checkpoint) / "exported"
        return _Suggestions(
            fitting=fitting,
            other_architectures=sorted(recoverable().difference(fitting)),
            roots=find_roots(checkpoint.tensors.values()),
            recipes=available_recipes(identity, checkpoint),
            destination=folder if self.batch else suggested_target(checkpoint, self.subject.tag),
            is_quantised=bool(count(checkpoint).quantisation),
        )

    def _offer_weights(self, suggestions: _Suggestions) -> None:
        form = self.form
        form.offer_roots(suggestions.roots, len(self.checkpoint.tensors), list(self.checkpoint.parts))
        form.dequantise.setVisible(suggestions.is_quantised or bool(self.batch) or form.dequantise.isChecked())

    def _offer(self, suggestions: _Suggestions) -> None:
        self._offer_weights(suggestions)
        self.form.offer_recipes(suggestions.recipes)
        self.foot.target.setText(str(suggestions.destination))
        self.config.offer(suggestions.fitting, suggestions.other_architectures)
        self.setEnabled(True)
        tab = self.tabs.currentIndex()
        for choose in self.remedies.offer(self.subject.options).values():
            choose()
        self.tabs.setCurrentIndex(tab)  # Setting an option turns to its tab.
        if self.config.isVisible() and suggestions.fitting:
            self.config.choose(suggestions.fitting[0])
        if self.fitting.isVisible():
            self.fitting.pasted.setFocus()
        else:
            self.foot.target.setFocus()  # Enter then saves.
        self.replan()

    def take(self, paths: Sequence[Location]) -> bool:
        """Use a file that is dropped on the Target tab as the target, and one on the Config tab for its config."""
        files = [path for path in paths if isinstance(path, DiskPath)]
        if files and self.config.isVisible():
            self.config.borrow_from(files[0])
            return True
        if not (files and self.fitting.isVisible()):
            return False
        self.fitting.use_file(files[0])
        return True

    def step_back(self) -> bool:
        if not self.detail.isVisible():
            return False
        self.table.selectionModel().clear()
        return True

    def showEvent(self, event: QShowEvent) -> None:
        self.files.look()

    def subject_name(self) -> str:
        return self.subject.name

    def reload(self) -> None:
        if isinstance(self.checkpoint, Remapped):  # A model that was worked out is in no file.
            self.files.look()
            return
        path = self.checkpoint.path

        def reopen() -> tuple[Checkpoint, _Suggestions]:
            checkpoint = open_checkpoint(path)
            return checkpoint, self._suggestions_for(checkpoint)

        if self.isEnabled():  # Until the model has been read again, no earlier preview may be saved.
            self.planner.drop()
            self.foot.expect()
        self.files.watch([path])
        self.reopener.submit(
            reopen, lambda done: self._on_reopened(*done), lambda error: self._show(Preview(error=error))
        )

    def _on_reopened(self, checkpoint: Checkpoint, suggestions: _Suggestions) -> None:
        if checkpoint.metadata != self.checkpoint.metadata:
            self.metadata.present(checkpoint.metadata)
        self.checkpoint = self.fitting.source = checkpoint
        self._offer_weights(suggestions)
        self.preview = replace(self.preview, plan_key=None)
        self._replan_and_keep_asking()

    def _on_files_changed(self) -> None:
        if isinstance(self.checkpoint, Remapped):
            self.is_outdated = True
            self.replan()
        else:
            self.reload()

    def _require_unchanged(self) -> None:
        """Refuse to save a preview of files that have changed. A batch opens each anew. This runs on the worker."""
        if not self.batch and self.files.has_changed():
            raise self._outdated_error()

    def _outdated_error(self) -> TensorloupeError:
        if isinstance(self.checkpoint, Remapped):
            return TensorloupeError("The files that this was made from have changed.", "Go back, and make it again.")
        return TensorloupeError("The model's files have changed since this preview.", "Reload it (F5), and save again.")

    def paths(self) -> Sequence[Location]:
        return [self.checkpoint.path, *self.batch]

    def enlarger(self) -> EnlargeButton:
        return self.detail.enlarger if self.detail.isVisible() else self.side_enlarger

    def filter_box(self) -> QLineEdit:
        return self.result.filter

    def tab_bar(self) -> TabBar:
        return self.detail.bar if self.detail.isVisible() and self.table.hasFocus() else self.tabs

    def request(self) -> ExportRequest:
        """Return all that the user has chosen."""
        options = self.form.options() | self.side_files.options() | self.config.options() | self.metadata.options()
        options["overrides"] |= self.config.overrides()
        conversion = Conversion(**options)
        return ExportRequest(conversion, self.steps.editor.toPlainText(), self.foot.path(), self.batch)

    def replan(self) -> None:
        """Work out a new preview for the present choices."""
        request, target, previous = self.request(), self.fitting.target, self.preview
        self.shell.drafts[self.checkpoint.path] = request.steps_text if request.has_steps else ""
        self.foot.expect()
        self.costs.pause()
        self.fitting.withdraw_proposal()
        if mistake := self._outdated_error() if self.is_outdated else self.metadata.mistake():
            self.planner.drop()
            self._show(Preview(error=mistake))
            return
        self.planner.submit(
            lambda: preview_export(self.checkpoint, request, target, previous),
            self._show,
            lambda error: self._show(Preview(error=error)),
        )

    def _suit_destination(self) -> None:
        """Make the destination a folder for a result that needs its configs, and a file for a single file."""
        destination, recipe = self.foot.path(), self.form.recipe.currentData()
        if destination is None or self.batch:
            return
        is_file = destination.suffix == ".safetensors"
        if is_file and (self.config.architecture.currentData() or recipe == "single-file-to-diffusers"):
            self.foot.target.setText(str(destination.with_suffix("")))
            self.replan()
        elif not is_file and recipe == "diffusers-to-single-file":
            self.foot.target.setText(f"{destination}.safetensors")
            self.replan()

    def _replan_and_keep_asking(self) -> None:
        """Preview again after something that changed none of the user's choices, so a waiting Save still stands."""
        was_asked = self.foot.is_asked
        self.replan()
        if was_asked:
            self.foot.ask()

    def _show(self, preview: Preview) -> None:
        is_new_plan = preview.plan is not self.preview.plan
        self.preview = preview
        plan, export, error = preview.plan, preview.export, preview.error
        self.result.present(preview)
        self.fitting.present(preview.fit, preview.proposal)
        self.steps.mark(error)
        self.costs.present(plan)
        if is_new_plan:
            self.plan_stats = {}
            self.steps.present(preview.tensors)
            self._show_details()
        if isinstance(error, RecipeFailed):
            self.form.show_fields(error.fields, error.needed)
        elif plan:
            self.form.show_fields(plan.fields, None)
        if isinstance(error, ConfigIncomplete):
            self.config.present(error.settings)
        elif plan:
            self.config.present(plan.settings)
        if export:
            self.side_files.present(export.side_files)
            self.result.say(_brief(export.notes), "muted")
        self.foot.present(preview)
        if error and not export:
            self._show_errors([error])

    def _show_errors(self, errors: Sequence[TensorloupeError]) -> None:
        """Show errors below the table, with a button for each option that would get past them."""
        options = [option for error in errors for option in error.options]
        self.result.say("\n".join(map(self._wording, errors[:ERRORS_SHOWN])), "error", self.remedies.offer(options))
        if not self.result.isVisibleTo(self):
            self.foot.say(self._wording(errors[0]), "error")

    def show_tab(self, tab: str) -> None:
        self.tabs.setCurrentIndex(TABS.index(tab))

    def _wording(self, error: TensorloupeError) -> str:
        """Return an error's message, without its place if that is the one model in view."""
        if error.where and (self.batch or error.where != str(self.checkpoint.path)):
            return str(error)
        return f"{capitalised(error.cause)} {error.remedy}".rstrip()

    def _show_details(self) -> None:
        """Show the current row's new tensor in the detail pane, which is hidden if there is none."""
        current, plan = self.table.current(), self.preview.plan
        details = None
        if plan and current and current.new:
            details = tensor_details(TensorSubject(current.new, self.plan_stats, checkpoint=plan))
        self.detail.present(details)
        if self.result.isVisibleTo(self):  # Otherwise a pane has the whole window.
            self.detail.setVisible(details is not None)

    def _row_menu(self) -> context_menus.Entries:
        entries: context_menus.Entries = {"Copy the &Name": self.table.copy}
        for action in self.steps.menu.actions():
            entries[action.text()] = partial(self._add_step, action)
        return entries

    def _add_step(self, action: QAction) -> None:
        self.show_tab("Steps")
        action.trigger()

    def save_recipe(self) -> None:
        """Save the selection, the chosen recipe and the user's own steps as one recipe."""
        commit_edits(self)
        request = self.request()
        try:
            text = request.as_recipe()
        except TensorloupeError as error:
            self._show_errors([error])
            return
        left_out = ", ".join(request.left_out_of_recipe())
        if self._ask_and_save_recipe(text) and left_out:
            self.result.say(f"A recipe cannot hold {left_out}. Copy the command line to keep every choice.", "title")

    def _ask_and_save_recipe(self, text: str) -> Path | None:
        """Save a recipe's text where the user says, and return that path. Return None if the user cancels."""
        path = saving.ask_and_save(
            self,
            self.shell.worker,
            "my-recipe.toml",
            "Recipe (*.toml)",
            lambda _: [text.encode()],
            "Save the Steps as a Recipe",
        )
        if path:
            self.saved_steps = None  # Their file may just have been replaced.
        return path

    def copy_command(self) -> None:
        """Copy the command line that does this export. The user's own steps are first saved to a file for it."""
        commit_edits(self)
        request = self.request()
        conversion = request.conversion
        if mistake := self.metadata.mistake():
            self.result.say(str(mistake), "error")
            return
        for key in conversion.metadata:
            if "=" in key:
                self.result.say(f"The command line cannot spell the metadata key {key}, which has an = in it.", "error")
                return
        if request.has_steps:
            steps_file = self._steps_file(request.steps_text)
            if steps_file is None:
                return
            conversion = structs.replace(conversion, steps=[*conversion.steps, steps_file])
        sources = self.batch or [self.checkpoint.path]
        copy_text(command_line(sources, request.destination, conversion, self._fitted_target()))
        self.shell.status.tell("Copied the command line.")

    def _steps_file(self, text: str) -> Path | None:
        """Return a file that holds these steps, saving one if need be. Return None if the user cancels."""
        if self.saved_steps and self.saved_steps.text == text:
            return self.saved_steps.path
        path = self._ask_and_save_recipe(text)
        if path:
            self.saved_steps = _SavedSteps(text, path)
        return path

    def _fitted_target(self) -> Path | None:
        """Return the target's file if the plan is known to fit it. The command would refuse another; Save does not."""
        if self.planner.busy or self.fitting.channel.busy:
            return None
        return self.fitting.path if self.preview.fit and self.preview.fit.is_exact else None
