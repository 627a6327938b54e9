"""A look inside a compressed file."""

import io
from collections.abc import Iterator

from msgspec import Struct

from tensorloupe.engine.core.sources.base import Source
from tensorloupe.engine.support import jobs

LOOK = 16 << 20
_PIECE = 1 << 10  # Loaders unpack more at a time, so they get nothing out of a damaged file that we do not.
_GZIP, _BZIP2, _LZMA = b"\x1f\x8b", b"BZh", (b"\xfd7zXZ", b"]\0")
# LZ4, Zstandard and joblib's first container, which joblib or pandas load pickles from.
_NOT_UNPACKED = (b"\x04\x22\x4d\x18", b"\x28\xb5\x2f\xfd", b"ZF0x")


class Unpacked(Struct):
    data: bytes
    is_whole: bool


def is_opaque(head: bytes) -> bool:
    """Return whether bytes that start with `head` are compressed in a way that the scan cannot unpack."""
    return head.startswith(_NOT_UNPACKED)


def unpack_start(head: bytes, source: Source, start: int, end: int) -> Unpacked | None:
    """Return what the bytes from `start` to `end`, which begin with `head`, first unpack to; None if to nothing."""
    if not (head.startswith((_GZIP, _BZIP2, *_LZMA)) or _is_zlib(head)):
        return None
    import lzma
    import zlib

    data, is_whole = bytearray(), end - start <= LOOK
    try:
        for piece in _pieces(bytes(source.read(start, min(LOOK, end - start)))):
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
