"""File ▸ Export: the steps on one side, and on the other what they would give."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs
from PySide6.QtCore import Qt
from PySide6.QtGui import QAction, QKeySequence, QShortcut
from PySide6.QtWidgets import QLineEdit, QScrollArea, QStackedWidget

from tensorloupe.engine.api.core import DiskPath, Location, Root, TensorloupeError, find_roots
from tensorloupe.engine.api.export import (
    Conversion,
    ExportRequest,
    Preview,
    Recipe,
    RecipeFailed,
    available_recipes,
    command_line,
    preview_export,
    suggested_folder,
    suggested_target,
)
from tensorloupe.engine.api.library import identify
from tensorloupe.engine.api.text import plural, shorten
from tensorloupe.gui.detail.pane import DetailPane
from tensorloupe.gui.detail.view import Subject
from tensorloupe.gui.document import Document
from tensorloupe.gui.export.destination import Destination
from tensorloupe.gui.export.editing import commit_edits
from tensorloupe.gui.export.form import ExportForm
from tensorloupe.gui.export.metadata import MetadataPane
from tensorloupe.gui.export.remedies import Remedies
from tensorloupe.gui.export.side_files import SideFilesPane
from tensorloupe.gui.export.steps import StepsPane
from tensorloupe.gui.export.table import PreviewPane
from tensorloupe.gui.export.target import TargetPane
from tensorloupe.gui.services.worker import Channel
from tensorloupe.gui.widgets import context_menus, saving
from tensorloupe.gui.widgets.controls import IconButton, button
from tensorloupe.gui.widgets.labels import ElidedLabel, copy_text
from tensorloupe.gui.widgets.layouts import Panel, column, row, splitter
from tensorloupe.gui.widgets.tab_bar import TabBar
from tensorloupe.gui.workspace import Workspace

if TYPE_CHECKING:
    from tensorloupe.gui.shell.window import Window

Offer = tuple[list[Root], list[tuple[Recipe, bool]], Path]
TABS = ["Options", "Files", "Steps", "Target", "Metadata"]


def _brief(notes: Sequence[str]) -> str:
    """Return an export's notes for the foot of the preview. The Files tab has the whole lists."""
    return "\n".join(shorten(note, 240) for note in notes)


class ExportWorkspace(Workspace):
    def __init__(
        self, document: Document, window: "Window", batch: Sequence[Location], tab: str, weights_only: bool
    ) -> None:
        """With a `batch`, the same steps export each of those, and `document` is the one that is previewed."""
        super().__init__("workspace")
        assert document.checkpoint
        self.document, self.checkpoint, self.host, self.batch = document, document.checkpoint, window, batch
        self.planner = Channel(window.worker, "long", self)
        self.preview = Preview()
        self.remapped: Document | None = None  # the plan, for the detail pane
        self.saved_steps: tuple[str, Path] | None = None
        self.form, self.result = ExportForm(), PreviewPane(window.worker)
        self.steps = StepsPane(window.worker, self.result.selected_names, self.save_recipe)
        self.fitting, self.metadata = TargetPane(self.checkpoint, window.worker), MetadataPane(self.checkpoint.metadata)
        self.side_files = SideFilesPane(weights_only, bool(batch))
        self.remedies = Remedies(self.form, self.side_files, self.metadata, self.show_tab)
        self.table, self.detail = self.result.table, DetailPane(window.worker)
        self.foot = Destination(window)
        self._lay_out(
            f"Export {plural(len(batch), 'model')}, previewing {document.name}" if batch else f"Export {document.name}"
        )
        self.detail.hide()
        if draft := window.drafts.get(self.checkpoint.path):
            self.steps.editor.setPlainText(draft)
        for part in (self.form, self.side_files, self.steps, self.metadata, self.foot):
            part.changed.connect(self.replan)
        self.fitting.changed.connect(self._on_target)
        for keys in ("Ctrl+Return", "Ctrl+Enter"):
            QShortcut(QKeySequence(keys), self, self.foot.ask)
        self.foot.saved.connect(lambda: window.drafts.pop(self.checkpoint.path, None))
        self.foot.noted.connect(lambda notes: self.result.say(_brief(notes), "muted"))
        self.foot.failed.connect(self._show_errors)
        self.steps.refused.connect(lambda error: self._show_errors([error]))
        self.fitting.accepted.connect(lambda proposal: self.steps.add(proposal.steps))
        self.fitting.accepted.connect(lambda: self.foot.target.setFocus())
        self.table.selectionModel().currentRowChanged.connect(self._on_row)
        context_menus.attach(self.table, self._row_menu)
        self.detail.left_tensor.connect(self.table.selectionModel().clear)
        self.tabs.setCurrentIndex(TABS.index("Steps" if draft and tab == "Options" else tab))
        self.setEnabled(False)
        window.status.show_count("")
        self.planner.submit(self._offer, self._take_offer)

    def _lay_out(self, heading: str) -> None:
        title = ElidedLabel("headline")
        title.setText(heading)
        command = button("Copy the command line", self.copy_command, "link")
        head = Panel(
            "bar",
            row(IconButton("back", "Back (Esc)", self.host.back), title, command, margins=(10, 12, 14, 12), grow=title),
        )
        options, self.tabs, self.pages = QScrollArea(widgetResizable=True), TabBar(), QStackedWidget()
        options.setWidget(self.form)
        options.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        for page in (options, self.side_files, self.steps, self.fitting, self.metadata):
            self.pages.addWidget(page)
        self.tabs.present(TABS, 0)
        self.tabs.chosen.connect(self.pages.setCurrentIndex)
        side = Panel(layout=column(Panel("bar", row(self.tabs, margins=(8, 8, 8, 1))), self.pages, grow=self.pages))
        body = splitter("", (side, 400), (self.result, 1000), (self.detail, 400))
        body.setStretchFactor(1, 1)
        self.setLayout(column(head, body, self.foot, grow=body))

    def _offer(self) -> Offer:
        checkpoint = self.checkpoint
        place = suggested_folder(checkpoint) / "exported" if self.batch else suggested_target(checkpoint)
        return find_roots(checkpoint.tensors.values()), available_recipes(identify(checkpoint), checkpoint), place

    def _take_offer(self, offer: Offer) -> None:
        self.form.offer(offer[0], offer[1], len(self.checkpoint.tensors), list(self.checkpoint.parts))
        self.foot.target.setText(str(offer[2]))
        self.setEnabled(True)
        (self.fitting.pasted if self.fitting.isVisible() else self.foot.target).setFocus()  # where Enter saves
        self.replan()

    def take(self, paths: Sequence[DiskPath]) -> bool:
        """What is dropped on the Target tab is the target."""
        if wanted := bool(paths) and self.fitting.isVisible():
            self.fitting.use_file(paths[0])
        return wanted

    def step_back(self) -> bool:
        if had_row := self.detail.isVisible():
            self.table.selectionModel().clear()
        return had_row

    def filter_box(self) -> QLineEdit:
        return self.result.filter

    def tab_bar(self) -> TabBar:
        return self.detail.bar if self.detail.isVisible() and self.table.hasFocus() else self.tabs

    def request(self) -> ExportRequest:
        conversion = Conversion(**self.form.options(), **self.side_files.options(), **self.metadata.options())
        return ExportRequest(conversion, self.steps.editor.toPlainText(), self.foot.path(), self.batch)

    def replan(self) -> None:
        request, target, previous = self.request(), self.fitting.target, self.preview
        self.host.drafts[self.checkpoint.path] = request.steps_text if request.has_steps else ""
        self.foot.expect()
        self.fitting.withdraw_proposal()
        if mistake := self.metadata.mistake():
            self.planner.drop()
            self._show(Preview(error=mistake))
            return
        self.planner.submit(
            lambda: preview_export(self.checkpoint, request, target, previous),
            self._show,
            lambda error: self._show(Preview(error=error)),
        )

    def _on_target(self) -> None:
        """A target changes nothing that is written, so a Save that was waiting for the preview still stands."""
        was_asked = self.foot.is_asked
        self.replan()
        if was_asked:
            self.foot.ask()

    def _show(self, preview: Preview) -> None:
        is_new_plan = preview.plan is not self.preview.plan
        self.preview, plan, export, error = preview, preview.plan, preview.export, preview.error
        self.result.present(preview)
        self.fitting.present(preview.fit, preview.proposal)
        self.steps.mark(error)
        if is_new_plan:
            self.remapped = Document(self.document.model, plan and structs.replace(plan, nodes=()), preview.tensors)
            self.steps.present(preview.tensors)
            self._on_row()
        if isinstance(error, RecipeFailed):
            self.form.show_fields(error.fields, error.needed)
        elif plan:
            self.form.show_fields(plan.fields, None)
        if export:
            self.side_files.present(export.side_files)
            self.result.say(_brief(export.notes), "muted")
        elif error:
            self._show_errors([error])
        self.foot.present(preview)

    def _show_errors(self, errors: Sequence[TensorloupeError]) -> None:
        options = [option for error in errors for option in error.options]
        self.result.say("\n".join(map(self._wording, errors[:8])), "error", self.remedies.offer(options))

    def show_tab(self, tab: str) -> None:
        self.tabs.setCurrentIndex(TABS.index(tab))

    def _wording(self, error: TensorloupeError) -> str:
        """Return an error's message, without its place if that is the one model in view."""
        if error.where and (self.batch or error.where != str(self.checkpoint.path)):
            return str(error)
        return f"{error.cause[:1].upper()}{error.cause[1:]} {error.remedy}".rstrip()

    def _on_row(self) -> None:
        current, document = self.table.current(), self.remapped
        subject = (
            Subject(document, current.new) if document and document.checkpoint and current and current.new else None
        )
        self.detail.setVisible(subject is not None)
        self.detail.present(subject)

    def _row_menu(self) -> context_menus.Entries:
        def add(step: QAction) -> None:
            self.show_tab("Steps")
            step.trigger()

        return {"Copy the &Name": self.table.copy} | {s.text(): partial(add, s) for s in self.steps.menu.actions()}

    def save_recipe(self, whole: bool = True) -> Path | None:
        """`whole` puts the selection and the chosen recipe before the user's own steps."""
        commit_edits(self)
        request = self.request()
        try:
            text = request.as_recipe() if whole else request.steps_text
        except TensorloupeError as error:
            self._show_errors([error])
            return None
        path = saving.ask_and_save(
            self,
            self.host.worker,
            "my-recipe.toml",
            "Recipe (*.toml)",
            lambda _: [text.encode()],
            "Save the Steps as a Recipe",
        )
        if path:
            self.saved_steps = None  # this may be their file
        if path and whole and (left_out := request.left_out_of_recipe()):
            self.result.say(
                f"A recipe cannot hold {', '.join(left_out)}. Copy the command line to keep every choice.", "title"
            )
        return path

    def copy_command(self) -> None:
        """The user's own steps have to be in a file for that."""
        commit_edits(self)
        request = self.request()
        if mistake := self.metadata.mistake():
            return self.result.say(str(mistake), "error")
        if odd := next((key for key in request.conversion.metadata if "=" in key), None):
            return self.result.say(
                f"The command line cannot spell the metadata key {odd}, which has an = in it.", "error"
            )
        if request.has_steps and (not self.saved_steps or self.saved_steps[0] != request.steps_text):
            if not (path := self.save_recipe(whole=False)):
                return
            self.saved_steps = request.steps_text, path
        conversion = request.conversion
        if self.saved_steps and request.has_steps:
            conversion = structs.replace(conversion, steps=[*conversion.steps, self.saved_steps[1]])
        sources = self.batch or [self.checkpoint.path]
        copy_text(command_line(sources, request.destination, conversion, self._fitted_target()))
        self.host.status.tell("Copied the command line.")

    def _fitted_target(self) -> Path | None:
        """Return the target's file if the plan is known to fit it. The command would refuse another; Save does not."""
        if self.planner.busy or self.fitting.channel.busy:
            return None
        return self.fitting.path if self.preview.fit and self.preview.fit.is_exact else None
