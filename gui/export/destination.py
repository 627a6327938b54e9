"""The foot of the export workspace: where to save, the saving, and how it went."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFileDialog, QLineEdit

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

if TYPE_CHECKING:
    from tensorloupe.gui.shell.window import Window


class Destination(Panel):
    changed = Signal()
    saved = Signal()
    noted = Signal(list)  # The notes of a finished export, which may say more than its preview did.
    failed = Signal(list)

    def __init__(self, window: "Window") -> None:
        super().__init__("foot")
        self.host, self.writer = window, Channel(window.worker, "write")
        self.preview: Preview | None = None  # None while it is being worked out
        self.is_asked = False  # to save as soon as it is
        self.could_save = False  # by the latest preview that has arrived
        self.target, self.summary = QLineEdit(), ElidedLabel("muted")
        self.target.setAccessibleName("Save to")
        self.target.setToolTip("A .safetensors file, or else a folder, which also gets the config")
        self.target.textEdited.connect(self.changed)
        self.target.returnPressed.connect(self.ask)
        self.save = button("Save", self.ask, "primary")
        self.save.setToolTip("Ctrl+Enter")
        self.show_result = button("Open the result", lambda: window.open([Path(self.path() or "")]))
        label = Label("&Save to", "muted")
        label.setBuddy(self.target)
        where = row(label, self.target, button("Browse…", self._browse), self.show_result, self.save)
        self.setLayout(column(where, self.summary, margins=(16, 10, 16, 8), spacing=6))
        self.expect()

    def path(self) -> Path | None:
        return Path(os.path.expanduser(typed)) if (typed := self.target.text().strip()) else None

    def expect(self) -> None:
        """Wait for a new preview.

        Save stays enabled meanwhile: a click on it closes a cell editor, and that edit must not swallow the click.
        """
        self.preview, self.is_asked = None, False
        self.show_result.hide()
        self._enable()

    def present(self, preview: Preview) -> None:
        self.preview, self.could_save = preview, preview.export is not None
        self._say(_size_of(preview))
        self._enable()
        if self.is_asked:
            self.ask()

    def ask(self) -> None:
        """Save what the workspace shows, as soon as its preview is ready."""
        commit_edits(self.parentWidget() or self)
        self.is_asked = self.preview is None
        if self.preview and self.save.isEnabled():
            self._write(self.preview, force=False)

    def _enable(self) -> None:
        can_save = self.could_save and not self.writer.busy
        if self.save.hasFocus() and not can_save:  # or the focus would jump to Back
            self.target.setFocus()
        self.save.setEnabled(can_save)

    def _say(self, text: str, role: str = "muted") -> None:
        self.summary.setText(text)
        restyle(self.summary, role=role)

    def _browse(self) -> None:
        options = QFileDialog.Option.DontConfirmOverwrite  # Save asks, for a folder's files too
        if name := QFileDialog.getSaveFileName(self, "Save To", self.target.text(), "", options=options)[0]:
            self.target.setText(name)
            self.changed.emit()

    def _write(self, preview: Preview, force: bool) -> None:
        """All from the preview, since the form may have changed by the time that a replacement is confirmed."""
        request, host, page = preview.request, self.host, self.host.workspace()
        assert request and request.destination
        destination = request.destination

        def ended(results: Sequence[Export | TensorloupeError]) -> None:
            done = [each for each in results if isinstance(each, Export)]
            errors = [each for each in results if isinstance(each, TensorloupeError) and not isinstance(each, Stopped)]
            message = _outcome(results, done, destination, bool(request.batch))
            notes = _notes_of(done, bool(request.batch))
            is_current = host.workspace() is page and self.preview is preview and not errors
            if is_current and not request.batch:
                self.noted.emit(notes)
            elif unseen := [note for note in notes if not (preview.export and note in preview.export.notes)]:
                dialogs.inform(host, message, unseen)
            if host.workspace() is not page:  # an export goes on when its workspace is left
                return host.status.tell(str(errors[0]) if errors else message, "error" if errors else "success")
            self._say(message, "success" if done and not errors else "muted")
            self._enable()
            self.show_result.setVisible(bool(done) and self.preview is preview)
            if errors and not done and all(isinstance(error, AlreadyExists) for error in errors):
                dialogs.confirm_replacing(self, destination, lambda: self._write(preview, force=True))
            elif errors:
                self.failed.emit(errors)
            elif done and self.preview is preview:
                self.saved.emit()

        self.writer.submit(lambda: write_previewed(preview, force), ended, lambda error: ended([error]))
        self._say("Saving…")
        self._enable()


def _size_of(preview: Preview) -> str:
    if not (export := preview.export):
        return "Nothing can be saved yet."
    shards = sum(path.suffix == ".safetensors" for path in export.files)
    size = f"{plural(export.tensors, 'tensor')}, {size_text(export.bytes)}" + f", in {shards} shards" * (shards > 1)
    batch = preview.request.batch if preview.request else ()
    return f"{plural(len(batch), 'model')}. The one shown has {size}" if batch else size


def _notes_of(exports: Sequence[Export], is_batch: bool) -> list[str]:
    """Return the notes of some exports. In a batch, each starts with its model's name."""
    if is_batch:
        return [f"{export.target.name}: {note}" for export in exports for note in export.notes]
    return [note for export in exports for note in export.notes]


def _outcome(results: Sequence[object], done: Sequence[Export], destination: Path, is_batch: bool) -> str:
    if any(isinstance(result, Stopped) for result in results):
        return "Cancelled. " + ("The models that were finished are kept." if is_batch else "Nothing was written.")
    if not done:
        return "Nothing was written."
    what = f"{len(done)} of {len(results)} models" if is_batch else plural(done[0].tensors, "tensor")
    return f"Saved {what}, {size_text(sum(each.bytes for each in done))}, to {destination}"
