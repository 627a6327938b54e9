"""A range of a source's bytes, such as a file that is embedded in another."""

from msgspec import Struct

from tensorloupe.engine.core.sources.base import Source


class Span(Struct, frozen=True, gc=False):
    """The bytes of `source` from `start` up to `end`."""

    source: Source
    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start

    def head(self, length: int) -> bytes:
        """Return the first `length` bytes, or all of them if there are fewer."""
        return bytes(self.source.read(self.start, min(length, self.size)))
