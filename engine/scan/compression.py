"""Unpacking the start of a compressed file, so that the scan can look inside."""

import io

from msgspec import Struct

from tensorloupe.engine.readers.common.span import Span
from tensorloupe.engine.readers.containers import compressed
from tensorloupe.engine.support import jobs

MOST_UNPACKED = 16 << 20  # The scan unpacks this many bytes at most.
_PIECE = 1 << 10  # Loaders unpack more at a time, so they get nothing out of a damaged file that we do not.
# These mark LZ4, Zstandard and joblib's first container, which joblib or pandas load pickles from.
_NOT_UNPACKED = (b"\x04\x22\x4d\x18", b"\x28\xb5\x2f\xfd", b"ZF0x")


class Unpacked(Struct):
    """The first bytes that a compressed file unpacks to, and whether those are all."""

    data: bytes
    is_whole: bool


def is_opaque(head: bytes) -> bool:
    """Return whether bytes that start with `head` are compressed in a way that the scan cannot unpack."""
    return head.startswith(_NOT_UNPACKED)


def unpack_start(head: bytes, packed: Span) -> Unpacked | None:
    """Return the start of what a span unpacks to, or None if it is not compressed. `head` is its first bytes."""
    if not compressed.is_compressed(head):
        return None
    data = bytearray()
    is_whole = packed.size <= MOST_UNPACKED
    try:
        for piece in compressed.pieces(io.BytesIO(packed.head(MOST_UNPACKED)), _PIECE):
            jobs.breathe()
            data += piece
            if len(data) > MOST_UNPACKED:
                return Unpacked(bytes(data), False)
    except EOFError:
        pass
    except compressed.failures():
        if not data:
            return None
        is_whole = False  # A loader has run the start of a pickle before it meets the damage.
    return Unpacked(bytes(data), is_whole)
