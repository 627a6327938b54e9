"""File ▸ Export: the steps on one side, and on the other what they would give."""

import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs
from PySide6.QtCore import Qt
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QFileDialog, QLineEdit, QScrollArea, QStackedWidget

from tensorloupe.engine import roots
from tensorloupe.engine.errors import AlreadyExists, TensorloupeError
from tensorloupe.engine.export.batch import export_each
from tensorloupe.engine.export.choices import STEPS, Choices, command_line
from tensorloupe.engine.export.exporting import Export, export_checkpoint, suggested_target
from tensorloupe.engine.export.preview import Preview, work_out
from tensorloupe.engine.probes.identity import identify
from tensorloupe.engine.readers.opening import open_checkpoint
from tensorloupe.engine.remap.applying import RecipeFailed
from tensorloupe.engine.remap.choosing import NeedsRoot
from tensorloupe.engine.remap.loading import available_recipes
from tensorloupe.engine.remap.plan import remap_checkpoint
from tensorloupe.engine.remap.recipe import Recipe
from tensorloupe.engine.remap.remapped import Remapped
from tensorloupe.engine.text import plural, size_text
from tensorloupe.gui import context_menus, dialogs, saving
from tensorloupe.gui.detail.pane import DetailPane
from tensorloupe.gui.detail.tab_bar import TabBar
from tensorloupe.gui.detail.view import Subject
from tensorloupe.gui.document import Document
from tensorloupe.gui.export.form import ExportForm
from tensorloupe.gui.export.metadata import MetadataPane
from tensorloupe.gui.export.steps import Steps
from tensorloupe.gui.export.table import PreviewPane
from tensorloupe.gui.export.target import TargetPane
from tensorloupe.gui.widgets import IconButton, Label, Line, Panel, button, column, copy_text, restyle, row, splitter
from tensorloupe.gui.worker import Channel, Stopped
from tensorloupe.gui.workspace import Workspace

if TYPE_CHECKING:
    from tensorloupe.gui.window import Window

Offer = tuple[list[roots.Root], list[tuple[Recipe, bool]], Path]
TABS = ["Options", "Steps", "Target", "Metadata"]


class ExportWorkspace(Workspace):
    def __init__(self, document: Document, window: "Window", batch: Sequence[Path], tab: str) -> None:
        """With a `batch`, the same steps export each of those, and `document` is the one that is previewed."""
        super().__init__("workspace")
        assert document.checkpoint
        self.document, self.checkpoint, self.host, self.batch = document, document.checkpoint, window, batch
        self.planner, self.writer = Channel(window.worker, "long", self), Channel(window.worker, "write")
        self.preview = Preview()
        self.remapped: Document | None = None  # the plan, for the detail pane
        self.saved_steps: tuple[str, Path] | None = None
        self.form, self.result = ExportForm(), PreviewPane(window.worker)
        self.steps = Steps(window.worker, self.result.selected_names, self.save_recipe)
        self.fitting, self.metadata = TargetPane(self.checkpoint, window.worker), MetadataPane(self.checkpoint.metadata)
        self.table, self.detail = self.result.table, DetailPane(window.worker)
        self.target, self.summary = QLineEdit(), Line("muted")
        self.target.setAccessibleName("Save to")
        self.target.setToolTip("A .safetensors file, or else a folder, which also gets the config")
        self.save = button("Save", self.write, "primary")
        self.show_result = button("Open the result", lambda: window.open([Path(self.choices().destination or "")]))
        self._lay_out(
            f"Export {plural(len(batch), 'model')}, previewing {document.name}" if batch else f"Export {document.name}"
        )
        for hidden in (self.show_result, self.detail):
            hidden.hide()
        self.save.setEnabled(False)
        for changed in (
            self.form.changed,
            self.steps.changed,
            self.fitting.changed,
            self.metadata.changed,
            self.target.textEdited,
        ):
            changed.connect(self.replan)
        self.target.returnPressed.connect(self.save.click)
        self.steps.refused.connect(lambda message: self.result.say(message, "error"))
        self.fitting.accepted.connect(lambda proposal: self.steps.add(proposal.steps))
        self.table.selectionModel().currentRowChanged.connect(self._on_row)
        context_menus.attach(self.table, self._row_menu)
        self.detail.left_tensor.connect(self.table.selectionModel().clear)
        self.tabs.setCurrentIndex(TABS.index(tab))
        self.setEnabled(False)
        window.status.show_count("")
        self.planner.submit(self._offer, self._take_offer)

    def _lay_out(self, heading: str) -> None:
        title = Line("headline")
        title.setText(heading)
        command = button("Copy the command line", self.copy_command, "link")
        head = Panel(
            "bar",
            row(IconButton("back", "Back (Esc)", self.host.back), title, command, margins=(10, 12, 14, 12), grow=title),
        )
        options, self.tabs, self.pages = QScrollArea(widgetResizable=True), TabBar(), QStackedWidget()
        options.setWidget(self.form)
        options.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        for page in (options, self.steps, self.fitting, self.metadata):
            self.pages.addWidget(page)
        self.tabs.present(TABS, 0)
        self.tabs.chosen.connect(self.pages.setCurrentIndex)
        side = Panel(layout=column(Panel("bar", row(self.tabs, margins=(8, 8, 8, 1))), self.pages, grow=self.pages))
        body = splitter("", (side, 400), (self.result, 1000), (self.detail, 400))
        body.setStretchFactor(1, 1)
        where = row(
            Label("Save to", "muted"), self.target, button("Browse…", self._browse), self.show_result, self.save
        )
        foot = Panel("foot", column(where, self.summary, margins=(16, 10, 16, 8), spacing=6))
        self.setLayout(column(head, body, foot, grow=body))

    def _offer(self) -> Offer:
        checkpoint = self.checkpoint
        place = checkpoint.path.parent / "exported" if self.batch else suggested_target(checkpoint)
        return roots.find_roots(checkpoint.tensors.values()), available_recipes(identify(checkpoint), checkpoint), place

    def _take_offer(self, offer: Offer) -> None:
        self.form.offer(offer[0], offer[1], len(self.checkpoint.tensors), list(self.checkpoint.components))
        self.target.setText(str(offer[2]))
        self.setEnabled(True)
        (self.fitting.pasted if self.fitting.isVisible() else self.target).setFocus()  # where Enter saves
        self.replan()

    def take(self, paths: Sequence[Path]) -> bool:
        """What is dropped on the Target tab is the target."""
        if wanted := bool(paths) and self.fitting.isVisible():
            self.fitting.use_file(paths[0])
        return wanted

    def filter_box(self) -> QLineEdit:
        return self.result.filter

    def tab_bar(self) -> TabBar:
        return self.detail.bar if self.detail.isVisible() and self.table.hasFocus() else self.tabs

    def choices(self) -> Choices:
        typed = self.target.text().strip()
        options = self.form.options() | self.metadata.options()
        destination = Path(os.path.expanduser(typed)) if typed else None
        return Choices(
            self.form.steps(), self.steps.editor.toPlainText(), options, destination, self.form.max_shard_size()
        )

    def replan(self) -> None:
        choices, target, previous = self.choices(), self.fitting.target, self.preview
        self.save.setEnabled(False)
        self.show_result.hide()
        self.planner.submit(
            lambda: work_out(self.checkpoint, choices, target, previous),
            self._show,
            lambda error: self._show(Preview(error=error)),
        )

    def _show(self, preview: Preview) -> None:
        is_new_plan = preview.plan is not self.preview.plan
        self.preview, plan, export, error = preview, preview.plan, preview.export, preview.error
        self.result.present(preview)
        self.fitting.present(preview.fit, preview.proposal)
        self.steps.mark(str(error) if error and STEPS in str(error) else None)
        if is_new_plan:
            self.remapped = Document(self.document.model, plan and structs.replace(plan, nodes=()), preview.tensors)
            self.steps.present(preview.tensors)
            self._on_row()
        if isinstance(error, RecipeFailed):
            self.form.show_fields(error.fields, error.needed)
        elif plan:
            self.form.show_fields(plan.fields, None)
        if not export:
            self.result.say(self._in_window_terms(error), "error")
            return self._summarise("Nothing can be saved yet.")
        self.result.say("\n".join(export.notes), "muted")
        shards = sum(path.suffix == ".safetensors" for path in export.files)
        self._summarise(
            f"{plural(export.tensors, 'tensor')}, {size_text(export.bytes)}" + f", in {shards} shards" * (shards > 1)
        )
        self.save.setEnabled(not self.writer.busy)

    def _in_window_terms(self, error: TensorloupeError | None) -> str:
        message = str(error).removeprefix(f"{self.checkpoint.path}: " * (not self.batch))
        message = message.replace(f"the recipe {STEPS}", STEPS)
        if isinstance(error, NeedsRoot) and error is self.preview.error:
            return "This checkpoint holds more than one set of weights. Choose one under Weights."
        if isinstance(error, RecipeFailed) and error.needed:
            message = message.partition("Give it with")[0] + "Type it in under Config."
        message = re.sub(r" \(--[^()]*\)\.$", ".", message)  # the command line's way to do it
        return message[:1].upper() + message[1:]

    def _summarise(self, text: str, role: str = "muted") -> None:
        self.summary.setText(text)
        restyle(self.summary, role=role)

    def _on_row(self) -> None:
        current, document = self.table.current(), self.remapped
        subject = (
            Subject(document, current.new) if document and document.checkpoint and current and current.new else None
        )
        self.detail.setVisible(subject is not None)
        self.detail.present(subject)

    def _row_menu(self) -> context_menus.Entries:
        def add(step: QAction) -> None:
            self.tabs.setCurrentIndex(TABS.index("Steps"))
            step.trigger()

        return {"Copy the &Name": self.table.copy} | {s.text(): partial(add, s) for s in self.steps.menu.actions()}

    def _browse(self) -> None:
        options = QFileDialog.Option.DontConfirmOverwrite  # Save asks, for a folder's files too
        if name := QFileDialog.getSaveFileName(self, "Save To", self.target.text(), "", options=options)[0]:
            self.target.setText(name)
            self.replan()

    def save_recipe(self, whole: bool = True) -> Path | None:
        """`whole` puts the selection and the chosen recipe before the user's own steps."""
        choices = self.choices()
        try:
            text = choices.as_recipe() if whole else choices.steps_text
        except TensorloupeError as error:
            self.result.say(str(error), "error")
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
        return path

    def copy_command(self) -> None:
        """The user's own steps have to be in a file for that."""
        choices = self.choices()
        if odd := next((key for key in choices.options["metadata"] if "=" in key), None):
            return self.result.say(
                f"The command line cannot spell the metadata key {odd}, which has an = in it.", "error"
            )
        if choices.has_steps and (not self.saved_steps or self.saved_steps[0] != choices.steps_text):
            if not (path := self.save_recipe(whole=False)):
                return
            self.saved_steps = choices.steps_text, path
        steps_file = self.saved_steps[1] if self.saved_steps and choices.has_steps else None
        like = self.fitting.path if self.preview.fit and self.preview.fit.is_exact else None  # Save would write anyway
        copy_text(command_line(self.batch or [self.checkpoint.path], choices, steps_file, like))
        self.host.status.tell("Copied the command line.")

    def _work(self, plan: Remapped, choices: Choices, force: bool) -> Callable[[], list[Export | TensorloupeError]]:
        assert choices.destination
        destination, shard_size = choices.destination, choices.max_shard_size
        if not self.batch:
            return lambda: [export_checkpoint(plan, destination, max_shard_size=shard_size, force=force)]

        def planned(path: Path) -> Remapped:
            return remap_checkpoint(open_checkpoint(path), *choices.steps(), **choices.options)

        return lambda: [
            result
            for _, result in export_each(self.batch, destination, planned, max_shard_size=shard_size, force=force)
        ]

    def write(self, force: bool = False) -> None:
        choices, host = self.choices(), self.host
        if not (self.preview.plan and choices.destination):
            return
        destination = choices.destination

        # The export goes on if this workspace is left, and then only the status bar can tell how it went.
        def ended(results: Sequence[Export | TensorloupeError]) -> None:
            done, errors = (
                [each for each in results if isinstance(each, Export)],
                [each for each in results if isinstance(each, TensorloupeError)],
            )
            what = (
                f"{len(done)} of {len(results)} models"
                if self.batch
                else plural(sum(each.tensors for each in done), "tensor")
            )
            message = (
                f"Saved {what}, {size_text(sum(each.bytes for each in done))}, to {destination}"
                if done
                else "Nothing was written."
            )
            if any(isinstance(error, Stopped) for error in errors):
                message, errors = (
                    "Cancelled. " + ("The models that were finished are kept." if self.batch else message),
                    [],
                )
            if host.pages.currentWidget() is not self:
                return host.status.tell(str(errors[0]) if errors else message, "error" if errors else "success")
            self._summarise(message, "success" if done and not errors else "muted")
            self.save.setEnabled(not self.planner.busy and self.preview.export is not None)
            self.show_result.setVisible(bool(done))
            if errors and not done and all(isinstance(error, AlreadyExists) for error in errors):
                dialogs.confirm_replacing(self, destination, lambda: self.write(force=True))
            elif errors:
                self.result.say("\n".join(map(self._in_window_terms, errors[:8])), "error")

        self.target.setFocus()  # or it would jump from the button to Back
        self.save.setEnabled(False)
        self._summarise("Saving…")
        self.writer.submit(self._work(self.preview.plan, choices, force), ended, lambda error: ended([error]))
