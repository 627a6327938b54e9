"""The model card: how to use a model, how it was trained, its tags, and its hashes."""

from PySide6.QtCore import QBuffer, QByteArray, Qt
from PySide6.QtGui import QImage, QImageReader

from tensorloupe.engine.api.core import Checkpoint
from tensorloupe.engine.api.library import Card, read_card
from tensorloupe.engine.api.text import plural
from tensorloupe.gui.detail.page import PageView, styled
from tensorloupe.gui.detail.view import Subject
from tensorloupe.gui.services.worker import Worker

_IMAGE_KINDS = {b"\x89PNG": b"png", b"\xff\xd8\xff": b"jpeg", b"RIFF": b"webp"}  # never SVG, which can name other files


def _image(data: bytes | None) -> QImage | None:
    kind = next((kind for magic, kind in _IMAGE_KINDS.items() if data and data.startswith(magic)), None)
    if not (data and kind):
        return None
    buffer = QBuffer()
    buffer.setData(QByteArray(data))
    reader = QImageReader(buffer, kind)
    reader.setAutoDetectImageFormat(False)
    if not 0 < reader.size().width() * reader.size().height() <= 4096 * 4096 or (image := reader.read()).isNull():
        return None
    return image.scaled(400, 400, Qt.AspectRatioMode.KeepAspectRatio, Qt.TransformationMode.SmoothTransformation)


class CardView(PageView):
    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self.checkpoint: Checkpoint | None = None
        self.card: tuple[Card, QImage | None] | None = None

    def present(self, subject: Subject) -> None:
        checkpoint = subject.document.checkpoint
        assert checkpoint
        if checkpoint is not self.checkpoint:
            self.checkpoint, self.card = checkpoint, None
        self._redraw()
        if not self.card:
            self.channel.submit(
                lambda: (card := read_card(checkpoint), _image(card.thumbnail)), self._arrived, self.fail
            )

    def _arrived(self, card: tuple[Card, QImage | None]) -> None:
        self.card = card
        self._redraw()

    def _redraw(self) -> None:
        self.page.start()
        if self.card:
            self._write_card(*self.card)
        self.page.finish()

    def _write_card(self, card: Card, thumbnail: QImage | None) -> None:
        page = self.page
        if thumbnail:
            page.picture(thumbnail)
        if card.trigger_phrase:
            page.heading("Trigger phrase")
            page.paragraph(page.copyable(card.trigger_phrase))
        elif card.possible_triggers:
            page.heading("Possible triggers")
            page.paragraph(page.copyable(", ".join(card.possible_triggers)))
            page.paragraph(styled("A guess: the file declares none, but these were in every caption.", "muted"))
        parts = {part: plural(count, "module") for part, count in card.parts.items()}
        for title, entries in (("About", card.about), ("Trains", parts)):
            if entries:
                page.heading(title)
                page.facts(entries.items())
        if card.tags:
            page.heading("Tags in the captions")
            page.bars(card.tags[:20])
        if card.training:
            page.heading("Training")
            page.facts(card.training.items())
