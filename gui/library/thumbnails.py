"""Small pictures of models' previews, which are read and decoded on the worker."""

from collections import OrderedDict
from functools import partial

from PySide6.QtCore import QObject, QRect, QSize, Qt, Signal
from PySide6.QtGui import QImage, QPainter, QPainterPath

from tensorloupe.engine.api.core import Location
from tensorloupe.engine.api.library import picture_bytes
from tensorloupe.gui.files.tree import FileItem
from tensorloupe.gui.services.worker import Channel, Worker
from tensorloupe.gui.widgets import theme
from tensorloupe.gui.widgets.images import PictureReader

SIDE = 360  # The pixels along a thumbnail's side, which is enough for a card on a dense screen.
KEPT = 150
WAITING = 100  # Of more requests than this, the oldest have been scrolled out of view.

_Key = tuple[Location, int]  # A preview, and the identity of its model's entry, which is renewed when the file changes.


def decode(picture: Location) -> QImage:
    """Return the middle square of a preview, or a null image if it is too large, damaged or no plain picture."""
    reader = PictureReader(picture_bytes(picture))
    if not reader.is_usable():
        return QImage()
    size = reader.size()
    side = min(size.width(), size.height())
    reader.setClipRect(QRect((size.width() - side) // 2, (size.height() - side) // 2, side, side))
    reader.setScaledSize(QSize(SIDE, SIDE))
    return reader.read()


class Thumbnails(QObject):
    """Paints models' pictures, and fetches those that it does not have, the latest wanted first."""

    arrived = Signal()

    def __init__(self, worker: Worker, parent: QObject) -> None:
        super().__init__(parent)
        self.channel = Channel(worker, "layout", parent)
        self.images: OrderedDict[_Key, QImage] = OrderedDict()
        self.wanted: OrderedDict[_Key, None] = OrderedDict()

    def paint(self, painter: QPainter, area: QRect, item: FileItem) -> None:
        """Fill a square with a model's picture, or with the reason why there is none."""
        picture = item.entry.side.picture if item.entry else None
        image = self._image((picture, id(item.entry))) if picture else None
        outline = QPainterPath()
        outline.addRoundedRect(area, 6, 6)
        painter.save()
        painter.setRenderHints(QPainter.RenderHint.Antialiasing | QPainter.RenderHint.SmoothPixmapTransform)
        painter.fillPath(outline, theme.colour("hover"))
        if image is not None and not image.isNull():
            painter.setClipPath(outline, Qt.ClipOperation.IntersectClip)
            painter.drawImage(area, image)
        elif image is not None or not picture:
            painter.setPen(theme.colour("muted"))
            text = "Picture too large or damaged" if picture else "No picture"
            painter.drawText(area.adjusted(8, 0, -8, 0), Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextWordWrap, text)
        painter.restore()

    def _image(self, key: _Key) -> QImage | None:
        if key in self.images:
            self.images.move_to_end(key)
            return self.images[key]
        self.wanted[key] = None
        self.wanted.move_to_end(key)
        if len(self.wanted) > WAITING:
            self.wanted.popitem(last=False)
        self._fetch_next()
        return None

    def _fetch_next(self) -> None:
        if self.wanted and not self.channel.busy:
            key = next(reversed(self.wanted))
            self.channel.submit(partial(decode, key[0]), partial(self._keep, key), lambda _: self._keep(key, QImage()))

    def _keep(self, key: _Key, image: QImage) -> None:
        self.wanted.pop(key, None)
        self.images[key] = image
        if len(self.images) > KEPT:
            self.images.popitem(last=False)
        self.arrived.emit()
        self._fetch_next()
