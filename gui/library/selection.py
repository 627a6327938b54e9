"""The strip under the library that describes the current model, says what fits it, and has the buttons to act on it."""

from collections.abc import Sequence
from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtGui import QPainter, QPaintEvent
from PySide6.QtWidgets import QListWidget, QListWidgetItem, QWidget

from tensorloupe.engine.api.browsing import LocatedModel
from tensorloupe.engine.api.core import jobs
from tensorloupe.engine.api.keeping import Fits, find_fits
from tensorloupe.engine.api.text import plural
from tensorloupe.gui.files.tree import FileItem
from tensorloupe.gui.library.actions import Actions
from tensorloupe.gui.library.thumbnails import Thumbnails
from tensorloupe.gui.services.worker import Channel
from tensorloupe.gui.widgets.controls import button
from tensorloupe.gui.widgets.labels import ElidedLabel, cell_text, tooltip
from tensorloupe.gui.widgets.layouts import STRETCH, Panel, column, row

HEIGHT = 104
FITS_LISTED = 500


class _Picture(QWidget):
    def __init__(self, thumbnails: Thumbnails) -> None:
        super().__init__()
        self.thumbnails = thumbnails
        self.item: FileItem | None = None
        self.setFixedSize(HEIGHT, HEIGHT)
        thumbnails.arrived.connect(self.update)

    def paintEvent(self, event: QPaintEvent) -> None:
        if self.item:
            with QPainter(self) as painter:
                self.thumbnails.paint(painter, self.rect(), self.item)


class SelectionStrip(Panel):
    """Shows the selected models. It is hidden while there are none."""

    fit_chosen = Signal(object)  # The `Location` of a model in the list of what fits.

    def __init__(self, actions: Actions, thumbnails: Thumbnails) -> None:
        super().__init__("notes")
        self.channel = Channel(actions.shell.worker, "measure", self)
        self.items: Sequence[FileItem] = ()
        self.fits = Fits([], 0)
        self.picture = _Picture(thumbnails)
        self.title, self.facts, self.triggers = ElidedLabel("headline"), ElidedLabel("muted"), ElidedLabel()
        self.copy = button("Copy the triggers", lambda: actions.copy_triggers(self.items[0]))
        self.rename = button("Rename…", lambda: actions.rename(self._models()[0]))
        move = button("Move…", lambda: actions.move(self._models()))
        trash = button("Trash…", lambda: actions.trash(self._models()))
        self.fits_caption = ElidedLabel("muted")
        self.fit_list = QListWidget()
        self.fit_list.setAccessibleName("What fits")
        self.fit_list.setFrameShape(QListWidget.Shape.NoFrame)
        self.fit_list.activated.connect(lambda index: self.fit_chosen.emit(self.fits.found[index.row()][0].path))
        self.fits_panel = Panel(layout=column(self.fits_caption, self.fit_list, spacing=4))
        self.fits_panel.setFixedSize(320, HEIGHT)
        buttons = row(self.copy, self.rename, move, trash, STRETCH)
        texts = column(self.title, self.facts, self.triggers, STRETCH, buttons, spacing=2)
        self.setLayout(row(self.picture, texts, self.fits_panel, margins=(14, 10, 12, 10), spacing=14, grow=texts))
        self.hide()

    def present(self, items: Sequence[FileItem], library: Sequence[FileItem]) -> None:
        """Describe the selected items and, if there is one, look among the library's for what fits it."""
        self.items = items
        self.channel.drop()
        self.setVisible(bool(items))
        item = items[0] if len(items) == 1 else None
        entry = item.entry if item else None
        self.picture.item = item
        self.picture.setVisible(bool(entry and entry.side.picture))
        self.picture.update()
        self.rename.setVisible(bool(item))
        self.copy.setVisible(bool(entry and entry.trigger_phrase))
        self.fits_panel.setVisible(bool(entry and entry.format))
        self.triggers.setText(entry.trigger_phrase or "" if entry else "")
        if not (item and item.model and entry):
            self.title.setText(item.text(0) if item else plural(len(items), "model"))
            self.facts.setText("")
            return
        side = entry.side
        self.title.setText(side.name or entry.name)
        facts = [entry.identity.title, side.base and f"made for {side.base}, by its side file"]
        facts += [f"{name} could not be read" for name in side.unread]
        facts += [f"revision {revision}" for revision in entry.revisions]
        self.facts.setText("  ·  ".join(filter(None, facts)))
        if entry.format:
            subject, noun = (item.model, entry), "model" if entry.identity.kind == "adapter" else "adapter"

            def find() -> Fits:
                known = [(other.model, other.entry) for other in jobs.paced(library) if other.model and other.entry]
                fits = find_fits(subject, known)
                return Fits(fits.found, fits.unchecked + len(library) - len(known))

            self.fit_list.clear()
            self.fits_caption.setText("Trying what fits…")
            self.channel.submit(
                find, partial(self._show_fits, noun), lambda error: self.fits_caption.setText(error.cause)
            )

    def _models(self) -> list[LocatedModel]:
        return [item.model for item in self.items if item.model]

    def _show_fits(self, noun: str, fits: Fits) -> None:
        self.fits = fits
        count = plural(len(fits.found), noun) if fits.found else f"no {noun}"
        unchecked = f"; {fits.unchecked:,} not checked" if fits.unchecked else ""
        self.fits_caption.setText(f"By its shapes, it {'fits' if noun == 'model' else 'takes'} {count} here{unchecked}")
        for model, summary in fits.found[:FITS_LISTED]:
            line = QListWidgetItem(cell_text(model.name), self.fit_list)
            line.setToolTip(tooltip(f"{model.path}\n{summary}"))
