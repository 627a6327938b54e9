"""File ▸ Export: the choices on one side, and on the other the names that they would give."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtWidgets import QFileDialog, QLineEdit, QScrollArea

from tensorloupe.engine import roots, structure
from tensorloupe.engine.errors import AlreadyExists, TensorloupeError
from tensorloupe.engine.export.exporting import Export, export_checkpoint, suggested_target
from tensorloupe.engine.probes.identity import identify
from tensorloupe.engine.remap.applying import RecipeFailed
from tensorloupe.engine.remap.plan import NeedsRoot, remap_checkpoint
from tensorloupe.engine.remap.recipe import Recipe, available_recipes
from tensorloupe.engine.remap.remapped import Remapped
from tensorloupe.engine.tensor import Tensor
from tensorloupe.engine.text import plural, size_text
from tensorloupe.gui import dialogs
from tensorloupe.gui.document import Document
from tensorloupe.gui.export.form import ExportForm
from tensorloupe.gui.records import Column, RecordTable
from tensorloupe.gui.table.pane import columns_for
from tensorloupe.gui.widgets import IconButton, Label, Line, Panel, button, column, restyle, row, splitter
from tensorloupe.gui.worker import Channel, Stopped

if TYPE_CHECKING:
    from tensorloupe.gui.window import Window


@dataclass(frozen=True)
class Preview:
    plan: Remapped
    tensors: Sequence[Tensor]
    export: Export


class ExportWorkspace(Panel):
    def __init__(self, document: Document, window: "Window") -> None:
        super().__init__("workspace")
        assert document.checkpoint
        self.checkpoint, self.host = document.checkpoint, window
        self.planner, self.writer = Channel(window.worker, "long", self), Channel(window.worker, "write")
        self.preview: Preview | None = None
        self.form = ExportForm()
        self.table = RecordTable[Tensor]("Names after the export", columns_for(()), window.worker)
        self.notes, self.summary = Label(role="muted", wrap=True), Line("muted")
        self.target = QLineEdit()
        self.target.setAccessibleName("Save to")
        self.target.setToolTip("A .safetensors file, or else a folder, which also gets the config")
        self.save = button("Save", self.write, "primary")
        self.save.setEnabled(False)
        self.show_result = button("Open the result", lambda: window.open([self._target()]))
        self._lay_out(document.name)
        self.show_result.hide()
        self.form.changed.connect(self.replan)
        self.target.textEdited.connect(self.replan)
        self.target.returnPressed.connect(self.save.click)
        self.planner.submit(self._choices, self._offer, self._refuse)

    def _lay_out(self, name: str) -> None:
        title = Line("headline")
        title.setText(f"Export {name}")
        back = IconButton("back", "Back (Esc)", self.host.back)
        head = Panel("bar", row(back, title, margins=(10, 12, 14, 12), grow=title))
        side = QScrollArea(widgetResizable=True)
        side.setWidget(self.form)
        side.setMinimumWidth(330)
        result = Panel(layout=column(self.table, row(self.notes, margins=(12, 8, 12, 8)), grow=self.table))
        body = splitter("", (side, 440), (result, 960))
        body.setStretchFactor(1, 1)
        target = row(
            Label("Save to", "muted"), self.target, button("Browse…", self._browse), self.show_result, self.save
        )
        foot = Panel("foot", column(target, self.summary, margins=(16, 10, 16, 8), spacing=6))
        self.setLayout(column(head, body, foot, grow=body))

    def _choices(self) -> tuple[list[roots.Root], list[tuple[Recipe, bool]], Path]:
        recipes = available_recipes(identify(self.checkpoint))
        return roots.find_roots(self.checkpoint.tensors.values()), recipes, suggested_target(self.checkpoint)

    def _offer(self, choices: tuple[list[roots.Root], list[tuple[Recipe, bool]], Path]) -> None:
        self.form.offer(choices[0], choices[1], len(self.checkpoint.tensors), list(self.checkpoint.components))
        self.target.setText(str(choices[2]))
        self.replan()

    def _target(self) -> Path:
        return Path(os.path.expanduser(self.target.text().strip()))

    def replan(self) -> None:
        steps, options = self.form.steps(), self.form.options()
        target, shard_size, named = self._target(), self.form.max_shard_size(), bool(self.target.text().strip())

        def plan() -> Preview:
            plan = remap_checkpoint(self.checkpoint, *steps, **options)
            if not named:
                raise TensorloupeError("Say where to save it.")
            export = export_checkpoint(plan, target, max_shard_size=shard_size, force=True, dry_run=True)
            return Preview(plan, structure.in_reading_order(plan.tensors.values()), export)

        self.preview = None
        self.save.setEnabled(False)
        self.show_result.hide()
        self.planner.submit(plan, self._show, self._refuse)

    def _show(self, preview: Preview) -> None:
        self.preview, plan, export = preview, preview.plan, preview.export
        key, shape, dtype, _ = columns_for(preview.tensors)
        old = Column[Tensor]("From", lambda t: _sources_text(plan.origin(t.name).sources), colour=lambda _: "muted")
        self.table.present(preview.tensors)
        self.table.set_columns([replace(key, title="New name"), shape, dtype, old])
        self.form.show_fields(plan.fields, None)
        self._say(self.notes, "\n".join(export.notes), "muted")
        files = f" in {plural(len(export.files), 'file')}" if len(export.files) > 1 else ""
        self._say(self.summary, f"{plural(export.tensors, 'tensor')}, {size_text(export.bytes)}{files}", "muted")
        self.save.setEnabled(not self.writer.busy)
        if not self.focusWidget():
            self.save.setFocus()

    def _refuse(self, error: TensorloupeError) -> None:
        message = str(error).removeprefix(f"{self.checkpoint.path}: ")
        if isinstance(error, NeedsRoot):
            message = "This checkpoint holds more than one set of weights. Choose one under Weights."
        elif isinstance(error, RecipeFailed):
            self.form.show_fields(error.fields, error.needed)
            message = message.partition("Give it with")[0] + "Type it in under Config." if error.needed else message
        self.table.present(())
        self._say(self.notes, message[:1].upper() + message[1:], "error")
        self._say(self.summary, "Nothing can be saved yet.", "muted")

    @staticmethod
    def _say(label: Label, text: str, role: str) -> None:
        label.setText(text)
        label.setVisible(bool(text))
        restyle(label, role=role)

    def _browse(self) -> None:
        options = QFileDialog.Option.DontConfirmOverwrite  # Save asks, for a folder's files too
        name, _ = QFileDialog.getSaveFileName(self, "Save To", self.target.text(), "", options=options)
        if name:
            self.target.setText(name)
            self.replan()

    def write(self, force: bool = False) -> None:
        if not (preview := self.preview):
            return
        target, shard_size, host = self._target(), self.form.max_shard_size(), self.host

        # The export goes on if this workspace is left, and then only the status bar can tell how it went.
        def written(export: Export) -> None:
            message = f"Saved {plural(export.tensors, 'tensor')}, {size_text(export.bytes)}, to {target}"
            host.status.tell(message)
            if host.pages.currentWidget() is self:
                self._say(self.summary, message, "success")
                self.save.setEnabled(self.preview is not None)
                self.show_result.show()

        def failed(error: TensorloupeError) -> None:
            message = "Cancelled. Nothing was written." if isinstance(error, Stopped) else str(error)
            if host.pages.currentWidget() is not self:
                return host.status.tell(message, "error")
            self.save.setEnabled(self.preview is not None)
            self._say(self.summary, "Nothing was written.", "muted")
            if isinstance(error, AlreadyExists):
                dialogs.confirm_replacing(self, target, lambda: self.write(force=True))
            else:
                self._say(self.notes, message, "error")

        self.save.setEnabled(False)
        self._say(self.summary, "Saving…", "muted")
        self.writer.submit(
            lambda: export_checkpoint(preview.plan, target, max_shard_size=shard_size, force=force), written, failed
        )


def _sources_text(names: Sequence[str]) -> str:
    """`a.{q, k, v}.weight` for names that differ in one place."""
    if len(names) < 2:
        return "".join(names)
    parts = [name.split(".") for name in names]
    if len({len(part) for part in parts}) > 1:
        return " + ".join(names)
    options = (list(dict.fromkeys(segments)) for segments in zip(*parts, strict=True))
    return ".".join(each[0] if len(each) == 1 else f"{{{', '.join(each)}}}" for each in options)
