"""The Card tab: how to use a model, how it was trained, and the tags of its captions."""

from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtGui import QImage

from tensorloupe.engine.api.core import Checkpoint
from tensorloupe.engine.api.library import Card, read_card
from tensorloupe.engine.api.text import plural
from tensorloupe.gui.detail.page import PageView, styled
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets.images import PictureReader

TAGS_SHOWN = 20


def _decode_thumbnail(data: bytes) -> QImage | None:
    """Return a picture scaled for the card, or None if it is too large, damaged or in another format."""
    reader = PictureReader(data)
    image = reader.read() if reader.is_usable() else QImage()
    if image.isNull():
        return None
    return image.scaled(400, 400, Qt.AspectRatioMode.KeepAspectRatio, Qt.TransformationMode.SmoothTransformation)


def _read(checkpoint: Checkpoint) -> tuple[Card, QImage | None]:
    card = read_card(checkpoint)
    return card, _decode_thumbnail(card.thumbnail or b"")


class CardView(PageView[Checkpoint]):
    """Reads a checkpoint's card once, and shows it."""

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self.card: Card | None = None
        self.thumbnail: QImage | None = None

    def present(self, subject: Checkpoint) -> None:
        if subject is not self.subject:
            self.card = None
        super().present(subject)
        if self.card is None:
            self.channel.submit(partial(_read, subject), self._on_read, self.fail)

    def _on_read(self, result: tuple[Card, QImage | None]) -> None:
        self.card, self.thumbnail = result
        self.rewrite()

    def write(self, subject: Checkpoint) -> None:
        page, card = self.page, self.card
        if card is None:
            return
        if self.thumbnail:
            page.picture(self.thumbnail)
        if card.trigger_phrase:
            page.heading("Trigger phrase")
            page.paragraph(page.copyable(card.trigger_phrase))
        elif card.possible_triggers:
            page.heading("Possible triggers")
            page.paragraph(page.copyable(", ".join(card.possible_triggers)))
            page.paragraph(styled("A guess: the file declares none, but these were in every caption.", "muted"))
        if card.about:
            page.heading("About")
            page.facts(card.about.items())
        if card.parts:
            page.heading("Trains")
            page.facts((part, plural(count, "module")) for part, count in card.parts.items())
        if card.tags:
            page.heading("Tags in the captions")
            page.bars(card.tags[:TAGS_SHOWN])
        if card.training:
            page.heading("Training")
            page.facts(card.training.items())
