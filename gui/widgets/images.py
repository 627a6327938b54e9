"""Reading a picture that came with a model."""

from PySide6.QtCore import QBuffer, QByteArray
from PySide6.QtGui import QImageReader

MOST_PIXELS = 25_000_000
# Pictures are often misnamed. Qt is not left to choose, since it would also try SVG, which can name other files.
_FORMATS = {b"\x89PNG": b"png", b"\xff\xd8": b"jpeg", b"RIFF": b"webp"}


class PictureReader(QImageReader):
    """A reader of PNG, JPEG or WebP bytes. Read only if it `is_usable`."""

    def __init__(self, data: bytes) -> None:
        super().__init__()
        self._buffer = QBuffer()
        self._buffer.setData(QByteArray(data))
        self._format = next((name for start, name in _FORMATS.items() if data.startswith(start)), b"")
        self.setAutoDetectImageFormat(False)
        self.setAutoTransform(True)
        self.setFormat(self._format)
        self.setDevice(self._buffer)

    def is_usable(self) -> bool:
        """Return whether it has one of those formats, and is not too large."""
        return (
            bool(self._format)
            and not self.size().isEmpty()
            and self.size().width() * self.size().height() <= MOST_PIXELS
        )
