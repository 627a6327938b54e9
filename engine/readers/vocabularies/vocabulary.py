"""A vocabulary: each token's spelling in its file, and the text that it stands for."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Literal

from msgspec import Struct

from tensorloupe.engine.support import jobs

# Byte-level tokens have a character for each byte, pieces have ▁ for a space, and plain ones are their text.
Spelling = Literal["byte-level", "pieces", "plain"]

# GPT-2 spells a byte as its Latin-1 character if that is visible, and otherwise as the next character from 256 on.
_INVISIBLE_BYTES = [*range(33), *range(127, 161), 173]
_TO_LATIN_1 = {256 + number: byte for number, byte in enumerate(_INVISIBLE_BYTES)}


class Vocabulary(Struct, frozen=True, eq=False, dict=True):
    """The tokens of one tokenizer.

    Attributes:
        source: The name of the file that they come from.
        tokens: The spelling of each token, by id. An id that has no token has None.
        added: The tokens that were added to those, by id, which are always spelt plainly.
    """

    source: str
    tokens: Sequence[str | None]
    spelling: Spelling = "plain"
    added: Mapping[int, str] = {}

    @cached_property
    def size(self) -> int:
        """One more than the highest id."""
        return max(len(self.tokens), max(self.added, default=-1) + 1)

    @cached_property
    def texts(self) -> list[str | None]:
        """The text of every id."""
        return [self.text(number) for number in jobs.paced(range(self.size))]

    def text(self, number: int) -> str | None:
        """Return the text that an id stands for, or None if it has no token. Part of a character becomes `\\xe2`."""
        if number in self.added:
            return self.added[number]
        token = self.tokens[number] if number < len(self.tokens) else None
        if token is None or self.spelling == "plain":
            return token
        if self.spelling == "pieces":
            return token.replace("▁", " ")
        try:
            return text_of_bytes(token.translate(_TO_LATIN_1).encode("latin-1"))
        except UnicodeEncodeError:  # A special token may be spelt plainly among the others.
            return token


def text_of_bytes(data: bytes) -> str:
    """Return a token's bytes as text, with escapes for those that are only part of a character."""
    return data.decode(errors="backslashreplace")
