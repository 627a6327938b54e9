"""Unpacking the start of a compressed file, so that the scan can look inside."""

import io
from collections.abc import Iterator

from msgspec import Struct

from tensorloupe.engine.readers.common.span import Span
from tensorloupe.engine.support import jobs

LOOK = 16 << 20  # The scan unpacks this many bytes at most.
_PIECE = 1 << 10  # Loaders unpack more at a time, so they get nothing out of a damaged file that we do not.
_GZIP = b"\x1f\x8b"
_BZIP2 = b"BZh"
_LZMA = (b"\xfd7zXZ", b"]\0")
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
    if not (head.startswith((_GZIP, _BZIP2, *_LZMA)) or _is_zlib(head)):
        return None
    import lzma
    import zlib

    data = bytearray()
    is_whole = packed.size <= LOOK
    try:
        for piece in _pieces(packed.head(LOOK)):
            jobs.breathe()
            data += piece
            if len(data) > LOOK:
                return Unpacked(bytes(data), False)
    except EOFError:
        pass
    except (OSError, MemoryError, lzma.LZMAError, zlib.error):
        if not data:
            return None
        is_whole = False  # A loader has run the start of a pickle before it meets the damage.
    return Unpacked(bytes(data), is_whole)


def _is_zlib(head: bytes) -> bool:
    return head.startswith(b"\x78") and int.from_bytes(head[:2]) % 31 == 0


def _pieces(packed: bytes) -> Iterator[bytes]:
    """Unpack with the classes that loaders use, which read on from one member or stream into the next."""
    import bz2
    import gzip
    import lzma

    stream: io.BufferedIOBase
    if _is_zlib(packed):
        yield from _zlib_pieces(packed)
        return
    if packed.startswith(_GZIP):
        stream = gzip.GzipFile(fileobj=io.BytesIO(packed))
    elif packed.startswith(_BZIP2):
        stream = bz2.BZ2File(io.BytesIO(packed))
    else:
        stream = lzma.LZMAFile(io.BytesIO(packed))  # noqa: SIM115
    with stream:
        while piece := stream.read1(_PIECE):
            yield piece


def _zlib_pieces(packed: bytes) -> Iterator[bytes]:
    import zlib

    unpacker = zlib.decompressobj()
    for at in range(0, len(packed), _PIECE):
        yield unpacker.decompress(packed[at : at + _PIECE])
        if unpacker.eof:
            return
