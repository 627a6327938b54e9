"""The foot of the export workspace: where to save, the saving, and how it went."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFileDialog, QLineEdit
from shiboken6 import isValid

from tensorloupe.engine.api.core import AlreadyExists, TensorloupeError
from tensorloupe.engine.api.export import Export, Preview, write_previewed
from tensorloupe.engine.api.text import plural, size_text
from tensorloupe.gui.export.editing import commit_edits
from tensorloupe.gui.services.worker import Channel, Stopped
from tensorloupe.gui.widgets import dialogs
from tensorloupe.gui.widgets.controls import button
from tensorloupe.gui.widgets.labels import ElidedLabel, Label
from tensorloupe.gui.widgets.layouts import Panel, column, row
from tensorloupe.gui.widgets.styling import restyle
from tensorloupe.gui.workspace import Shell

EXISTING_NAMED = 8


class Destination(Panel):
    """The path to save to, the Save button, and a line on the export's size or outcome."""

    changed = Signal()
    saved = Signal()
    noted = Signal(list)  # The notes of a finished export, which may say more than its preview did.
    failed = Signal(list)  # The errors of an export.

    def __init__(self, shell: Shell, require_unchanged: Callable[[], None]) -> None:
        """`require_unchanged` runs on the worker before each export, and raises to refuse it."""
        super().__init__("foot")
        self.require_unchanged = require_unchanged
        self.shell = shell
        self.writer = Channel(shell.worker, "write")  # It has no owner, so an export outlives its workspace.
        self.preview: Preview | None = None  # This is None while a new one is being worked out.
        self.is_asked = False  # Whether to save as soon as that preview arrives.
        self.could_save = False  # Whether the last preview to arrive could be saved.
        self.summary = ElidedLabel("muted")
        self.target = QLineEdit()
        self.target.setAccessibleName("Save to")
        self.target.setToolTip("A .safetensors file, or else a folder, which also gets the config")
        self.target.textEdited.connect(self.changed)
        self.target.returnPressed.connect(self.ask)
        self.save = button("Save", self.ask, "primary")
        self.save.setToolTip("Ctrl+Enter")
        self.show_result = button("Open the result", lambda: shell.open([Path(self.path() or "")]))
        label = Label("&Save to", "muted")
        label.setBuddy(self.target)
        controls = row(label, self.target, button("Browse…", self._browse), self.show_result, self.save)
        self.setLayout(column(controls, self.summary, margins=(16, 10, 16, 8), spacing=6))
        self.expect()

    def path(self) -> Path | None:
        typed = self.target.text().strip()
        return Path(os.path.expanduser(typed)) if typed else None

    def expect(self) -> None:
        """Wait for a new preview.

        Save stays enabled meanwhile: a click on it closes a cell editor, and that edit must not swallow the click.
        """
        self.preview = None
        self.is_asked = False
        self.show_result.hide()
        self._update_save_button()

    def present(self, preview: Preview) -> None:
        """Take a new preview, and save it if that was asked for meanwhile."""
        self.preview = preview
        self.could_save = preview.export is not None
        self.say(_size_text(preview))
        self._update_save_button()
        if self.is_asked:
            self.ask()

    def ask(self) -> None:
        """Save what the workspace shows, as soon as its preview is ready."""
        commit_edits(self.parentWidget() or self)
        self.is_asked = self.preview is None
        if self.preview and self.save.isEnabled():
            self._write(self.preview, force=False)

    def _update_save_button(self) -> None:
        can_save = self.could_save and not self.writer.busy
        if self.save.hasFocus() and not can_save:  # Otherwise the focus would jump to the top.
            self.target.setFocus()
        self.save.setEnabled(can_save)

    def say(self, text: str, role: str = "muted") -> None:
        self.summary.setText(text)
        restyle(self.summary, role=role)

    def _browse(self) -> None:
        options = QFileDialog.Option.DontConfirmOverwrite  # Save asks that, and about a folder's files too.
        name, _ = QFileDialog.getSaveFileName(self, "Save To", self.target.text(), "", options=options)
        if name:
            self.target.setText(name)
            self.changed.emit()

    def _write(self, preview: Preview, force: bool) -> None:
        """Write what a preview describes. The tabs are not read, since they may change before Replace is confirmed."""
        shell, window = self.shell, self.window()

        def on_done(results: Sequence[Export | TensorloupeError]) -> None:
            outcome = _Outcome(preview, results)
            exists = isValid(self)  # Another export may have taken the workspace's place meanwhile.
            is_in_view = exists and self.isVisible()
            if is_in_view and self.preview is preview and not (outcome.errors or outcome.is_batch):
                self.noted.emit(outcome.notes())
            elif new_notes := outcome.new_notes():
                dialogs.inform(window, outcome.message(), new_notes)
            if exists:
                self._show_outcome(outcome)
            if not is_in_view and outcome.errors:
                shell.status.tell(str(outcome.errors[0]), "error")
            elif not is_in_view:
                shell.status.tell(outcome.message())

        def write() -> Sequence[Export | TensorloupeError]:
            self.require_unchanged()
            return write_previewed(preview, force)

        self.writer.submit(write, on_done, lambda error: on_done([error]))
        self.say("Saving…")
        self._update_save_button()

    def _show_outcome(self, outcome: "_Outcome") -> None:
        """Say how an export went. If existing files stood in its way, offer to replace them."""
        errors, preview = outcome.errors, outcome.preview
        existing = [error for error in errors if isinstance(error, AlreadyExists)]
        saved_what_is_shown = bool(outcome.exports) and self.preview is preview
        self.say(outcome.message(), "success" if outcome.exports and not errors else "muted")
        self._update_save_button()
        self.show_result.setVisible(saved_what_is_shown)
        replace = partial(self._write, preview, force=True)
        if existing and not outcome.is_batch:
            dialogs.confirm_replacing(self, outcome.destination, replace)
        elif errors:
            self.failed.emit(errors)
            if existing:
                causes = [error.cause for error in existing[:EXISTING_NAMED]]
                question = f"Replace the earlier results of {plural(len(existing), 'model')}?"
                dialogs.confirm(self, "\n\n".join([question, "\n".join(causes)]), "Replace", replace)
        elif saved_what_is_shown:
            if outcome.is_batch and preview.export:  # These take the place of an earlier attempt's errors.
                self.noted.emit(list(preview.export.notes))
            self.saved.emit()


class _Outcome:
    """What became of writing a preview: an export or an error for each model."""

    def __init__(self, preview: Preview, results: Sequence[Export | TensorloupeError]) -> None:
        assert preview.request and preview.request.destination
        self.preview = preview
        self.destination = preview.request.destination
        self.is_batch = bool(preview.request.batch)
        self.models = len(results)
        self.exports = [result for result in results if isinstance(result, Export)]
        self.errors = [result for result in results if not isinstance(result, Export | Stopped)]
        self.was_cancelled = any(isinstance(result, Stopped) for result in results)

    def message(self) -> str:
        if self.was_cancelled and self.is_batch:
            return "Cancelled. The models that were finished are kept."
        if self.was_cancelled:
            return "Cancelled. Nothing was written."
        if not self.exports:
            return "Nothing was written."
        if self.is_batch:
            saved = f"{len(self.exports)} of {self.models} models"
        else:
            saved = plural(self.exports[0].tensors, "tensor")
        return f"Saved {saved}, {size_text(sum(export.bytes for export in self.exports))}, to {self.destination}"

    def notes(self) -> list[str]:
        """Return the exports' notes. In a batch, each starts with its model's name."""
        if self.is_batch:
            return [f"{export.target.name}: {note}" for export in self.exports for note in export.notes]
        return [note for export in self.exports for note in export.notes]

    def new_notes(self) -> list[str]:
        """Return the notes that the preview did not have."""
        previewed = self.preview.export.notes if self.preview.export else ()
        return [note for note in self.notes() if note not in previewed]


def _size_text(preview: Preview) -> str:
    """Return how much a preview would write."""
    export = preview.export
    if export is None:
        return "Nothing can be saved yet."
    size = f"{plural(export.tensors, 'tensor')}, {size_text(export.bytes)}"
    shards = [path for path in export.files if path.suffix == ".safetensors"]
    if len(shards) > 1:
        size += f", in {len(shards)} shards"
    if preview.request and preview.request.batch:
        return f"{plural(len(preview.request.batch), 'model')}. The one shown has {size}"
    return size
